/* Prepares a stored program for the interpreter: builds its constants, and resolves its names once. */
#include "python/chat/renderer.h"

/* No built-in has a longer name. */
enum { MAX_SYMBOL_LENGTH = 16 };

static Value load_constant(Renderer *renderer, const ProgramHeader *header, StoredConstant stored) {
    const char *payload = (const char *)((const uint32_t *)header + stored.offset);
    switch (stored.type) {
    case CONSTANT_BOOLEAN: return make_boolean(*payload == '1');
    case CONSTANT_INTEGER: return import_result(renderer, PyLong_FromString(payload, NULL, 16), ORIGIN_TEMPLATE);
    case CONSTANT_FLOAT: return make_float(PyOS_string_to_double(payload, NULL, NULL));
    case CONSTANT_STRING:
        return make_string(renderer, (TextRun){payload, stored.length, ORIGIN_TEMPLATE, stored.width});
    default: return NONE_VALUE;
    }
}

void link_program(Renderer *renderer, Program *program, const ProgramHeader *header, Dict *special_tokens) {
    const uint32_t *words = (const uint32_t *)header;
    const StoredConstant *stored = (const StoredConstant *)(words + header->constants_offset);
    *program = (Program){.header = header,
                         .constants = ALLOCATE(renderer, Value, header->constant_count),
                         .symbols = ALLOCATE(renderer, Symbol, header->constant_count),
                         .defaults = ALLOCATE(renderer, Value, header->variable_count)};
    for (size_t index = 0; index < header->constant_count; index++) {
        Value value = program->constants[index] = load_constant(renderer, header, stored[index]);
        bool is_name = value.type == VALUE_STRING && get_string_length(value) <= MAX_SYMBOL_LENGTH;
        program->symbols[index] = is_name ? (Symbol){find_attribute(renderer, value), find_filter(renderer, value),
                                                     find_test(renderer, value)}
                                          : (Symbol){0};
    }
    for (size_t index = 0; index < header->variable_count; index++) {
        Value name = program->constants[words[header->variables_offset + index]];
        Value *token = find_entry(renderer, special_tokens, name),
              value = token ? *token : find_function(renderer, name);
        program->defaults[index] =
            value.type != VALUE_ABSENT ? value : (Value){.type = VALUE_UNDEFINED, .string = name.string};
        set_entry(renderer, &program->variables, name, make_integer((int64_t)index));
    }
    /* A search completes the dict's hash index, so that later searches, from any thread, only read. */
    find_entry(renderer, &program->variables, NONE_VALUE);
}
