/* Python's str() and repr(), and markupsafe's escape(). */
#include "python/chat/renderer.h"

void emit_number(Renderer *renderer, Value value, Origin origin) {
    if (value.type == VALUE_BIG_INTEGER) {
        emit_string(renderer, import_result(renderer, PyObject_Str(value.big_integer), origin));
        return;
    }
    char buffer[32], *text = buffer + sizeof buffer - 1;
    if (value.type == VALUE_FLOAT) {
        char *digits = PyOS_double_to_string(value.float_value, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
        if (!digits) propagate_error(renderer);
        text = strcpy(buffer, digits);
        PyMem_Free(digits);
        charge_steps(renderer, 64);
    } else {
        uint64_t magnitude = value.integer < 0 ? -(uint64_t)value.integer : (uint64_t)value.integer;
        *text = 0;
        do *--text = (char)('0' + magnitude % 10);
        while (magnitude /= 10);
        if (value.integer < 0) *--text = '-';
    }
    emit_ascii(renderer, text, origin);
}

/* Writes the escape sequence for a character to `buffer`, or returns false if the character needs none. */
typedef bool EscapeFunction(uint32_t character, uint32_t quote, char buffer[12]);

static void emit_escaped(Renderer *renderer, Value value, EscapeFunction *escape, uint32_t quote) {
    charge_steps(renderer, get_string_length(value));
    for (size_t run_index = 0; run_index < value.string->run_count; run_index++) {
        TextRun run = value.string->runs[run_index];
        String string = {run, &string.flat, 1};
        size_t start = 0;
        char buffer[12];
        for (size_t index = 0; index < run.length; index++) {
            if (!escape(get_char(run, index), quote, buffer)) continue;
            emit_slice(renderer, wrap_string(&string), start, index);
            emit_ascii(renderer, buffer, run.origin);
            start = index + 1;
        }
        emit_slice(renderer, wrap_string(&string), start, run.length);
    }
}

static bool escape_repr_char(uint32_t character, uint32_t quote, char buffer[12]) {
    if (character == quote || character == '\\') return snprintf(buffer, 12, "\\%c", (int)character);
    if (Py_UNICODE_ISPRINTABLE(character)) return false;
    const char *short_form = character == '\n' ? "\\n" : character == '\r' ? "\\r" : character == '\t' ? "\\t" : NULL;
    if (short_form) return strcpy(buffer, short_form);
    return snprintf(buffer, 12, character < 0x100 ? "\\x%02x" : character < 0x10000 ? "\\u%04x" : "\\U%08x", character);
}

static bool escape_html_char(uint32_t character, uint32_t Py_UNUSED(quote), char buffer[12]) {
    switch (character) {
    case '&': return strcpy(buffer, "&amp;");
    case '<': return strcpy(buffer, "&lt;");
    case '>': return strcpy(buffer, "&gt;");
    case '\'': return strcpy(buffer, "&#39;");
    case '"': return strcpy(buffer, "&#34;");
    default: return false;
    }
}

static void emit_string_repr(Renderer *renderer, Value value) {
    TextRun text = flatten_string(renderer, value);
    bool uses_double_quotes = find_text(renderer, text, make_ascii_run("'", 0), 0) >= 0 &&
                              find_text(renderer, text, make_ascii_run("\"", 0), 0) < 0;
    const char *quote = uses_double_quotes ? "\"" : "'";
    if (value.is_markup) emit_ascii(renderer, "Markup(", text.origin);
    emit_ascii(renderer, quote, text.origin);
    emit_escaped(renderer, value, escape_repr_char, (uint32_t)*quote);
    emit_ascii(renderer, quote, text.origin);
    if (value.is_markup) emit_ascii(renderer, ")", text.origin);
}

static void emit_items(Renderer *renderer, Value value, const char *opening, const char *closing) {
    bool is_mapping = value.type == VALUE_DICT || value.type == VALUE_NAMESPACE;
    size_t count = is_mapping ? value.dict->count : (size_t)get_length(renderer, value);
    enter_nesting(renderer);
    charge_steps(renderer, 8 * count);
    emit_ascii(renderer, opening, value.origin);
    for (size_t index = 0; index < count; index++) {
        if (index) emit_ascii(renderer, ", ", value.origin);
        emit_repr(renderer, is_mapping ? value.dict->entries[index].key : get_nth_item(renderer, value, index));
        if (!is_mapping) continue;
        emit_ascii(renderer, ": ", value.origin);
        emit_repr(renderer, value.dict->entries[index].value);
    }
    emit_ascii(renderer, closing, value.origin);
    leave_nesting(renderer);
}

void emit_repr(Renderer *renderer, Value value) {
    char buffer[96];
    const char *text = buffer;
    switch (value.type) {
    case VALUE_INTEGER:
    case VALUE_BIG_INTEGER:
    case VALUE_FLOAT: emit_number(renderer, value, value.origin); return;
    case VALUE_STRING: emit_string_repr(renderer, value); return;
    case VALUE_LIST: emit_items(renderer, value, "[", "]"); return;
    case VALUE_TUPLE: emit_items(renderer, value, "(", value.count == 1 ? ",)" : ")"); return;
    case VALUE_DICT: emit_items(renderer, value, "{", "}"); return;
    case VALUE_DICT_KEYS: emit_items(renderer, value, "dict_keys([", "])"); return;
    case VALUE_DICT_VALUES: emit_items(renderer, value, "dict_values([", "])"); return;
    case VALUE_DICT_ITEMS: emit_items(renderer, value, "dict_items([", "])"); return;
    case VALUE_NAMESPACE: emit_items(renderer, value, "<Namespace {", "}>"); return;
    case VALUE_UNDEFINED: text = "Undefined"; break;
    case VALUE_NONE: text = "None"; break;
    case VALUE_BOOLEAN: text = value.integer ? "True" : "False"; break;
    case VALUE_RANGE:
        snprintf(buffer, sizeof buffer, value.range->step == 1 ? "range(%lld, %lld)" : "range(%lld, %lld, %lld)",
                 (long long)value.range->start, (long long)value.range->stop, (long long)value.range->step);
        break;
    case VALUE_LOOP:
        snprintf(buffer, sizeof buffer, "<LoopContext %lld/%lld>", (long long)value.loop->index + 1,
                 (long long)get_loop_length(renderer, value.loop));
        break;
    case VALUE_MACRO: {
        Value name = renderer->program->constants[value.closure->node[MACRO_NAME]];
        emit_ascii(renderer, name.type == VALUE_STRING ? "<Macro " : "<Macro anonymous", ORIGIN_TEMPLATE);
        if (name.type == VALUE_STRING) emit_repr(renderer, name);
        text = ">";
        break;
    }
    /* Python prints the memory address of the remaining types, so no text could equal it. */
    default: snprintf(buffer, sizeof buffer, "<%s>", get_type_name(value));
    }
    emit_ascii(renderer, text, value.origin);
}

void emit_value(Renderer *renderer, Value value) {
    if (value.type == VALUE_STRING) emit_string(renderer, value);
    else if (value.type != VALUE_UNDEFINED) emit_repr(renderer, value);
}

/* As Jinja's soft_str, it keeps a Markup string. */
Value convert_to_string(Renderer *renderer, Value value) {
    if (value.type == VALUE_STRING) return value;
    return value.type == VALUE_UNDEFINED ? make_ascii_string(renderer, "") : convert_to_repr(renderer, value);
}

Value convert_to_repr(Renderer *renderer, Value value) {
    Capture capture = begin_capture(renderer);
    emit_repr(renderer, value);
    return end_capture(renderer, capture);
}

Value escape_html(Renderer *renderer, Value value) {
    if (value.is_markup) return value;
    value = convert_to_string(renderer, value);
    Capture capture = begin_capture(renderer);
    emit_escaped(renderer, value, escape_html_char, 0);
    return copy_with_markup(end_capture(renderer, capture), true);
}
