/* Links a tokenizer's chat templates on first use, and selects the one that a call renders. */
#include "python/chat/call.h"

static Value import_overlay_text(Renderer *renderer, const Overlay *overlay, OverlayText text) {
    return import_result(renderer, byte_slice_to_str(get_overlay_text(overlay, text)), ORIGIN_TEMPLATE);
}

static void fill_state(ChatState *state, const Overlay *overlay) {
    Renderer *renderer = &state->arena;
    const OverlayText *texts = get_overlay_data(overlay, overlay->chat_variables_offset);
    Dict *special_tokens = make_dict(renderer, overlay->chat_variable_count);
    for (size_t index = 0; index < overlay->chat_variable_count; index++)
        set_entry(renderer, special_tokens, import_overlay_text(renderer, overlay, texts[2 * index]),
                  import_overlay_text(renderer, overlay, texts[2 * index + 1]));

    state->programs = ALLOCATE(renderer, Program, overlay->chat_program_count);
    const uint32_t *words = get_overlay_data(overlay, overlay->chat_programs_offset);
    for (size_t index = 0; index < overlay->chat_program_count; index++) {
        link_program(renderer, state->programs + index, (const ProgramHeader *)words, special_tokens);
        words += state->programs[index].header->word_count;
    }

    const MatcherEdge *edges = get_overlay_data(overlay, overlay->raw.edges_offset);
    for (size_t slot = 0; has_tokens(&overlay->raw) && slot >> overlay->raw.edge_bits == 0; slot++)
        if (edges[slot].child && !edges[slot].parent) state->starts_added_token[edges[slot].c & 0xFF] = true;
}

void free_chat_state(ChatState *state) {
    if (!state) return;
    free_memo(&state->memo);
    PyMem_RawFree(state->slab_cache.slab);
    release_renderer(&state->arena);
    PyMem_RawFree(state);
}

static NO_INLINE bool try_fill_state(ChatState *state, const Overlay *overlay) {
    jmp_buf handler;
    state->arena.error_handler = &handler;
    bool is_filled = false;
    if (!SET_JUMP(handler)) fill_state(state, overlay), is_filled = true;
    state->arena.error_handler = NULL;
    return is_filled;
}

ChatState *get_chat_state(TokenizerObject *tokenizer) {
    ChatState *published = tokenizer->chat_state;
    if (LIKELY(published)) return published;
    ChatState *state = PyMem_RawCalloc(1, sizeof *state);
    if (!state) return (ChatState *)PyErr_NoMemory();
    state->slab_cache.max_size = tokenizer->engine.pool->cache_bytes / 4;
    init_renderer(&state->arena, tokenizer->package, NULL, state->buffer, sizeof state->buffer);
    if (!init_memo(&state->memo, tokenizer->engine.pool->cache_bytes)) PyErr_NoMemory();
    else if (try_fill_state(state, tokenizer->engine.overlay) &&
             atomic_compare_exchange_strong(&tokenizer->chat_state, &published, state))
        return state;
    free_chat_state(state);
    return published;
}

static const Program *find_program(ChatCall *call, Value name) {
    const Program *program = call->state->programs,
                  *end = program + call->tokenizer->engine.overlay->chat_program_count;
    while (program < end && !are_equal(&call->renderer, program->constants[program->header->name], name)) program++;
    return program < end ? program : NULL;
}

/* As in transformers, a request with tools gets the template named "tool_use" if there is one. */
const Program *select_program(ChatCall *call, PyObject *name, bool has_tools) {
    Renderer *renderer = &call->renderer;
    if (!call->tokenizer->engine.overlay->chat_program_count)
        raise_error(renderer, PyExc_ValueError,
                    "the tokenizer %R has no chat template: compile it with --chat-template FILE, or call "
                    "derive(chat_template=...)",
                    call->tokenizer->name);
    const Program *program = name ? find_program(call, import_value(renderer, name, ORIGIN_UNTRUSTED)) : NULL;
    if (!name && has_tools) program = find_program(call, make_ascii_string(renderer, "tool_use"));
    if (!name && !program) program = find_program(call, make_ascii_string(renderer, "default"));
    if (!program) {
        PyObject *templates =
            own_reference(renderer, PyObject_GetAttrString((PyObject *)call->tokenizer, "chat_templates"));
        raise_error(renderer, PyExc_ValueError,
                    "chat_template must be one of the names %R; derive(chat_template=...) sets a new template",
                    own_reference(renderer, PyDict_Keys(templates)));
    }
    Value refusal = program->constants[program->header->refusal];
    if (refusal.type == VALUE_STRING) raise_error(renderer, PyExc_ValueError, "%U", export_scalar(renderer, refusal));
    return program;
}
