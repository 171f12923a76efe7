/* ChatEncoding, the result of encode_chat_full: the ids, the assistant mask and the token range of each message. */
#include "python/chat/call.h"

/* Each field is a bytes object: of uint32 ids, of one flag per id, and of one Span per message. */
typedef struct {
    PyObject_HEAD
    TokenizerObject *tokenizer;
    PyObject *ids, *mask, *spans;
} ChatEncoding;

typedef struct {
    const uint32_t *ids;
    const Span *offsets;
    size_t count;
} AlignedTokens;

/* The text is one segment, so its tokens are one partition of the calling thread's workspace. */
static const Span *copy_token_offsets(ChatCall *call, const uint32_t *ids, size_t count) {
    const EncodeCall *encode_call = &call->encoding.encode_call;
    const Scratch *scratch = &encode_call->workspaces[0]->scratch;
    const Tokenizer *tokenizer = &call->tokenizer->engine;
    /* A generation block is compared with the offsets that transformers reports, which may exclude spaces. */
    bool trims = tokenizer->overlay->trim_count && call->renderer.program->header->has_generation_blocks;
    Span *offsets = ALLOCATE(&call->renderer, Span, count);
    for (size_t index = 0; index < count; index++) {
        const TokenAlignment *alignment =
            scratch->output.alignments.data + get_partition(encode_call, 0)->first_id + index;
        offsets[index] =
            trims ? trim_token_span(tokenizer, ids[index], alignment, scratch->output.token_texts.data, !index)
                  : alignment->span;
    }
    return offsets;
}

/* Returns the index of the first token whose start, or else whose end minus one, is at least `position`. */
static size_t search_tokens(AlignedTokens tokens, size_t position, bool compares_start) {
    size_t low = 0, high = tokens.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compares_start ? tokens.offsets[middle].start >= position : tokens.offsets[middle].end > position)
            high = middle;
        else low = middle + 1;
    }
    return low;
}

static Interval find_overlapping_tokens(AlignedTokens tokens, Interval text) {
    if (text.start >= text.end) return (Interval){0, 0};
    size_t start = search_tokens(tokens, text.start, false), end = search_tokens(tokens, text.end, true);
    return (Interval){start, Py_MAX(start, end)};
}

/* The same single pass as in transformers, so that even overlapping blocks give the same mask. */
static void mask_generation_blocks(const Renderer *renderer, AlignedTokens tokens, char *mask) {
    for (size_t index = 0, block = 0; index < tokens.count; index++) {
        while (block < renderer->generation_blocks.count &&
               tokens.offsets[index].start >= renderer->generation_blocks.items[block].end)
            block++;
        mask[index] = block < renderer->generation_blocks.count &&
                      tokens.offsets[index].end > renderer->generation_blocks.items[block].start;
    }
}

static bool is_stop_id(const Overlay *overlay, uint32_t id) {
    const uint32_t *stop_ids = get_overlay_data(overlay, overlay->stop_ids_offset);
    for (size_t index = 0; index < overlay->stop_id_count; index++)
        if (stop_ids[index] == id) return true;
    return false;
}

/* Generation ends with the first stop token after the content. */
static void mask_generated_text(const Overlay *overlay, AlignedTokens tokens, const MessageLayout *layout, char *mask) {
    if (!layout->generated.end) return;
    size_t start = search_tokens(tokens, layout->generated.start, false),
           end = search_tokens(tokens, layout->generated.end, true);
    size_t limit = Py_MIN(end + layout->lacks_terminator, tokens.count),
           index = search_tokens(tokens, layout->content_end, true);
    while (index < limit && !is_stop_id(overlay, tokens.ids[index])) index++;
    if (index < limit) end = index + 1;
    if (start < end) memset(mask + start, 1, end - start);
}

/* A template may render a tool's result in the middle of an assistant's turn. The model did not generate that. */
static void unmask_other_messages(Renderer *renderer, AlignedTokens tokens, const String *text, char *mask) {
    size_t offset = 0;
    for (const TextRun *run = text->runs; run < text->runs + text->run_count; offset += run++->length) {
        ptrdiff_t index = get_message_index(run->origin);
        if (index < 0 || run->origin & ORIGIN_ROLE || has_role(renderer, renderer->messages.items[index], "assistant"))
            continue;
        Interval range = find_overlapping_tokens(tokens, (Interval){offset, offset + run->length});
        memset(mask + range.start, 0, range.end - range.start);
    }
}

static PyObject *create_zeroed_bytes(Renderer *renderer, size_t size) {
    PyObject *bytes = own_reference(renderer, PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size));
    memset(PyBytes_AS_STRING(bytes), 0, size);
    return bytes;
}

static PyObject *wrap_chat_fields(TokenizerObject *tokenizer, PyObject *ids, PyObject *mask, PyObject *spans) {
    ChatEncoding *encoding = PyObject_New(ChatEncoding, &ChatEncodingType);
    if (!encoding) return NULL;
    encoding->tokenizer = (TokenizerObject *)Py_NewRef(tokenizer);
    encoding->ids = Py_NewRef(ids), encoding->mask = Py_NewRef(mask), encoding->spans = Py_NewRef(spans);
    return (PyObject *)encoding;
}

PyObject *create_chat_encoding(ChatCall *call, Value text) {
    Renderer *renderer = &call->renderer;
    release_segments(call);
    PUSH(renderer, call->segments,
         (Segment){.key = {.runs = text.string->runs, .run_count = text.string->run_count},
                   .length = get_string_length(text)});
    encode_pending_segments(call, true);
    size_t count = get_row_length(&call->encoding.encode_call, 0);
    PyObject *ids = create_zeroed_bytes(renderer, count * sizeof(uint32_t)),
             *mask = create_zeroed_bytes(renderer, count);
    PyObject *spans = create_zeroed_bytes(renderer, renderer->messages.count * sizeof(Span));
    uint32_t *id_data = (uint32_t *)PyBytes_AS_STRING(ids);
    write_row_ids(&call->encoding.encode_call, 0, id_data);
    AlignedTokens tokens = {id_data, copy_token_offsets(call, id_data, count), count};
    end_encoding(call);

    const MessageLayout *layouts = locate_messages(renderer, &call->request, text);
    for (size_t index = 0; index < renderer->messages.count; index++) {
        Interval range = find_overlapping_tokens(tokens, layouts[index].text);
        ((Span *)PyBytes_AS_STRING(spans))[index] = (Span){(uint32_t)range.start, (uint32_t)range.end};
        mask_generated_text(call->tokenizer->engine.overlay, tokens, layouts + index, PyBytes_AS_STRING(mask));
    }
    if (renderer->program->header->has_generation_blocks)
        mask_generation_blocks(renderer, tokens, PyBytes_AS_STRING(mask));
    else unmask_other_messages(renderer, tokens, text.string, PyBytes_AS_STRING(mask));

    return wrap_chat_fields(call->tokenizer, ids, mask, spans);
}

/* A pickle holds the three fields. Every supported target is little-endian. */
static PyObject *reduce_chat_encoding(ChatEncoding *self, PyObject *Py_UNUSED(unused)) {
    PyObject *args = Py_BuildValue("sOOO", "_restore_chat_encoding", self->ids, self->mask, self->spans);
    if (args) Py_SETREF(args, call_package_function(self->tokenizer, "pickling", "reduce_result", args, NULL));
    return args;
}

PyObject *tokenizer_restore_chat_encoding(TokenizerObject *self, PyObject *args) {
    PyObject *ids, *mask, *spans;
    if (!PyArg_ParseTuple(args, "SSS", &ids, &mask, &spans)) return NULL;
    if (PyBytes_GET_SIZE(ids) != PyBytes_GET_SIZE(mask) * (Py_ssize_t)sizeof(uint32_t))
        return PyErr_Format(PyExc_ValueError, "the pickled ChatEncoding is corrupt: its mask does not match its ids");
    return wrap_chat_fields(self, ids, mask, spans);
}

static void free_chat_encoding(ChatEncoding *self) {
    Py_DECREF(self->tokenizer);
    Py_DECREF(self->ids);
    Py_DECREF(self->mask);
    Py_DECREF(self->spans);
    PyObject_Free(self);
}

static Py_ssize_t count_chat_ids(ChatEncoding *self) { return PyBytes_GET_SIZE(self->mask); }

static PyObject *get_chat_ids(ChatEncoding *self, void *Py_UNUSED(closure)) {
    return create_id_list((const uint32_t *)PyBytes_AS_STRING(self->ids), (size_t)count_chat_ids(self));
}

static PyObject *get_assistant_mask(ChatEncoding *self, void *Py_UNUSED(closure)) {
    return PySequence_List(self->mask);
}
static PyObject *get_mask_buffer(ChatEncoding *self, void *Py_UNUSED(closure)) {
    return PyMemoryView_FromObject(self->mask);
}

static PyObject *get_ids_buffer(ChatEncoding *self, void *Py_UNUSED(closure)) {
    PyObject *bytes_view = PyMemoryView_FromObject(self->ids);
    PyObject *view = bytes_view ? PyObject_CallMethod(bytes_view, "cast", "s", "I") : NULL;
    Py_XDECREF(bytes_view);
    return view;
}

static PyObject *get_message_spans(ChatEncoding *self, void *Py_UNUSED(closure)) {
    const Span *spans = (const Span *)PyBytes_AS_STRING(self->spans);
    PyObject *list = PyList_New(PyBytes_GET_SIZE(self->spans) / (Py_ssize_t)sizeof *spans);
    for (Py_ssize_t index = 0; list && index < PyList_GET_SIZE(list); index++) {
        PyObject *span = spans[index].start < spans[index].end
                             ? Py_BuildValue("II", spans[index].start, spans[index].end)
                             : Py_NewRef(Py_None);
        if (span) PyList_SET_ITEM(list, index, span);
        else Py_CLEAR(list);
    }
    return list;
}

static PyObject *format_chat_encoding(ChatEncoding *self) {
    return PyUnicode_FromFormat("<ChatEncoding: %zd ids, %zd messages>", count_chat_ids(self),
                                PyBytes_GET_SIZE(self->spans) / (Py_ssize_t)sizeof(Span));
}

PyTypeObject ChatEncodingType = {
    TYPE_HEAD,
    .tp_name = "tokc.ChatEncoding",
    .tp_doc = "The ids of a conversation, with its assistant mask and the token range of each message.",
    .tp_basicsize = sizeof(ChatEncoding),
    .tp_dealloc = (destructor)free_chat_encoding,
    .tp_repr = (reprfunc)format_chat_encoding,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)count_chat_ids},
    .tp_methods = (PyMethodDef[]){{"__reduce__", AS_METHOD(reduce_chat_encoding), METH_NOARGS, NULL}, {0}},
    .tp_getset = (PyGetSetDef[]){{"ids", (getter)get_chat_ids, NULL, "The ids, as a new list.", NULL},
                                 {"assistant_mask", (getter)get_assistant_mask, NULL,
                                  "1 for each id that the assistant generates, else 0.", NULL},
                                 {"message_spans", (getter)get_message_spans, NULL,
                                  "(start, end) in ids for each message; None if it was not rendered.", NULL},
                                 {"ids_buffer", (getter)get_ids_buffer, NULL,
                                  "The ids, as a read-only memoryview of uint32.", NULL},
                                 {"assistant_mask_buffer", (getter)get_mask_buffer, NULL,
                                  "The mask, as a read-only memoryview of bytes.", NULL},
                                 {0}},
};
