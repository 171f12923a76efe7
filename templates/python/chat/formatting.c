/* `format % values` and `format.format(...)`. Only single fields are formatted by Python, so the literal text and each
 * argument keep their own origins. */
#include "python/chat/renderer.h"

/* Python allocates the padding that a width or precision specifies, so those must be small. */
enum { MAX_WIDTH_DIGITS = 5 };

static bool is_one_of(uint32_t character, const char *choices) {
    return character && character < 0x80 && strchr(choices, (int)character);
}

/* Returns the index of the first character from `start` on that is one of `choices`, or the text's length. */
static size_t find_one_of(TextRun text, size_t start, const char *choices) {
    while (start < text.length && !is_one_of(get_char(text, start), choices)) start++;
    return start;
}

static PyObject *export_specification(Renderer *renderer, TextRun specification) {
    for (size_t index = 0, digit_count = 0; index < specification.length; index++) {
        digit_count = Py_UNICODE_ISDECIMAL(get_char(specification, index)) ? digit_count + 1 : 0;
        if (digit_count > MAX_WIDTH_DIGITS)
            raise_error(renderer, PyExc_ValueError, "a format's width exceeds %d digits", MAX_WIDTH_DIGITS);
    }
    return export_scalar(renderer, make_string(renderer, specification));
}

static Value apply_conversion(Renderer *renderer, Value value, uint32_t conversion) {
    if (conversion == 's') return copy_with_markup(convert_to_string(renderer, value), false);
    if (conversion != 'r')
        raise_error(renderer, PyExc_ValueError, "the conversion '%c' is not supported", (int)conversion);
    return convert_to_repr(renderer, value);
}

/* `specification` is what follows "%" and any mapping key, up to and including the conversion. */
static Value format_percent_field(Renderer *renderer, TextRun specification, Value value, bool is_markup) {
    uint32_t conversion = get_char(specification, specification.length - 1);
    if (is_one_of(conversion, "sra")) {
        bool is_escaped = value.is_markup && conversion == 's';
        value = apply_conversion(renderer, value, conversion);
        if (is_markup && !is_escaped) value = escape_html(renderer, value);
        if (specification.length == 1) return value;
        specification.length--;
    }
    PyObject *format = PyUnicode_FromFormat(is_one_of(conversion, "sr") ? "%%%Us" : "%%%U",
                                            export_specification(renderer, specification));
    own_reference(renderer, format);
    return import_result(renderer, PyUnicode_Format(format, export_scalar(renderer, value)),
                         get_least_trusted(get_value_origin(value), specification.origin));
}

Value format_with_percent(Renderer *renderer, Value format, Value operand) {
    TextRun text = flatten_string(renderer, format);
    const Value *values = operand.type == VALUE_TUPLE ? operand.items : &operand;
    size_t value_count = operand.type == VALUE_TUPLE ? operand.count : 1, used_count = 0;
    charge_steps(renderer, text.length);
    Capture capture = begin_capture(renderer);
    for (size_t start = 0; start < text.length;) {
        size_t index = find_one_of(text, start, "%");
        bool is_literal = matches_at(text, index, make_ascii_run("%%", 0));
        emit_slice(renderer, format, start, index + is_literal);
        if (index == text.length) break;
        start = index + 1 + is_literal;
        if (is_literal) continue;
        const Value *value = used_count < value_count ? values + used_count : NULL;
        used_count++;
        if (matches_at(text, start, make_ascii_run("(", 0))) {
            if (operand.type != VALUE_DICT) raise_wrong_type(renderer, "this format requires a dict", operand);
            index = find_one_of(text, start, ")");
            value = find_entry(renderer, operand.dict, slice_string(renderer, format, start + 1, index));
            start = index + 1;
        }
        for (index = start; index < text.length && is_one_of(get_char(text, index), "#0- +123456789.hlL");) index++;
        if (index >= text.length) raise_error(renderer, PyExc_ValueError, "the format string is incomplete");
        if (!value)
            raise_error(renderer, PyExc_TypeError, "the format string has no argument for field %zu", used_count);
        emit_string(renderer,
                    format_percent_field(renderer, slice_run(text, start, index + 1), *value, format.is_markup));
        start = index + 1;
    }
    /* Python accepts an unused operand if it supports subscripts and is neither a tuple nor a string. */
    bool is_subscriptable = operand.type == VALUE_DICT || operand.type == VALUE_LIST || operand.type == VALUE_RANGE ||
                            operand.type == VALUE_UNDEFINED;
    if (used_count < value_count && !is_subscriptable)
        raise_error(renderer, PyExc_TypeError, "the format string has %zu fields for %zu arguments", used_count,
                    value_count);
    return copy_with_markup(end_capture(renderer, capture), format.is_markup);
}

/* A decimal name becomes an integer. */
static Value parse_field_key(Renderer *renderer, TextRun name) {
    int64_t number = 0;
    for (size_t index = 0; index < name.length; index++) {
        if (index > 9 || !is_one_of(get_char(name, index), "0123456789")) return make_string(renderer, name);
        number = 10 * number + get_char(name, index) - '0';
    }
    return make_integer(number);
}

/* `next_index` is that of the next automatically numbered field, or -1 once a field has an explicit number. */
static Value find_field(Renderer *renderer, TextRun name, CallArguments arguments, int64_t *next_index) {
    size_t end = find_one_of(name, 0, ".[");
    Value key = end ? parse_field_key(renderer, slice_run(name, 0, end)) : make_integer(*next_index);
    const Value *found = NULL;
    if (key.type == VALUE_INTEGER) {
        if (end ? *next_index > 0 : *next_index < 0)
            raise_error(renderer, PyExc_ValueError, "a format string mixes automatic and explicit field numbers");
        *next_index = end ? -1 : *next_index + 1;
        if ((size_t)key.integer < arguments.count) found = arguments.positional + key.integer;
    } else if (arguments.keywords) {
        found = find_entry(renderer, arguments.keywords, key);
    }
    if (!found) raise_error(renderer, PyExc_ValueError, "format() has no argument %R", export_scalar(renderer, key));
    Value value = *found;
    for (size_t start = end; start < name.length; start = end) {
        bool is_item = get_char(name, start) == '[';
        end = find_one_of(name, start + 1, is_item ? "]" : ".[");
        if (end == start + 1 || (is_item ? end == name.length : get_char(name, start) != '.'))
            raise_error(renderer, PyExc_ValueError, "a format string has an invalid field name");
        TextRun part = slice_run(name, start + 1, end);
        key = is_item ? parse_field_key(renderer, part) : make_string(renderer, part);
        value = is_item ? get_item(renderer, value, key)
                        : get_attribute(renderer, value, key, find_attribute(renderer, key));
        end += is_item;
    }
    return value;
}

/* `field` is the text between the braces. */
static Value format_brace_field(Renderer *renderer, TextRun field, CallArguments arguments, int64_t *next_index) {
    size_t name_end = find_one_of(field, 0, "!:"), colon = find_one_of(field, name_end, ":");
    Value value = find_field(renderer, slice_run(field, 0, name_end), arguments, next_index);
    if (name_end < colon)
        value = apply_conversion(renderer, value, name_end + 2 == colon ? get_char(field, colon - 1) : '!');
    if (colon + 1 >= field.length) return convert_to_string(renderer, value);
    PyObject *specification = export_specification(renderer, slice_run(field, colon + 1, field.length));
    return import_result(renderer, PyObject_Format(export_scalar(renderer, value), specification),
                         get_least_trusted(get_value_origin(value), field.origin));
}

Value format_with_braces(Renderer *renderer, Value format, CallArguments arguments) {
    TextRun text = flatten_string(renderer, format);
    int64_t next_index = 0;
    charge_steps(renderer, text.length);
    Capture capture = begin_capture(renderer);
    for (size_t start = 0; start < text.length;) {
        size_t index = find_one_of(text, start, "{}");
        bool is_literal = index + 1 < text.length && get_char(text, index + 1) == get_char(text, index);
        emit_slice(renderer, format, start, index + is_literal);
        if (index == text.length) break;
        size_t end = is_literal ? index + 1 : find_one_of(text, index + 1, "{}");
        start = end + 1;
        if (is_literal) continue;
        if (get_char(text, index) != '{' || end == text.length || get_char(text, end) != '}')
            raise_error(renderer, PyExc_ValueError, "a format string has an unmatched or nested brace at index %zu",
                        index);
        Value field = format_brace_field(renderer, slice_run(text, index + 1, end), arguments, &next_index);
        emit_string(renderer, format.is_markup ? escape_html(renderer, field) : field);
    }
    return copy_with_markup(end_capture(renderer, capture), format.is_markup);
}
