/* The table of filters, and the filters for strings and numbers. */
#include "python/chat/filters.h"

#define DEFINE_UNARY_FILTER(name, result) \
    static FILTER(name) { \
        require_no_arguments(renderer, arguments); \
        return result; \
    }
#define DEFINE_METHOD_FILTER(name) \
    DEFINE_UNARY_FILTER(name, call_python_method(renderer, convert_to_string(renderer, input), #name, NO_ARGUMENTS))

DEFINE_UNARY_FILTER(string, convert_to_string(renderer, input))
DEFINE_UNARY_FILTER(safe, copy_with_markup(convert_to_string(renderer, input), true))
DEFINE_UNARY_FILTER(escape, escape_html(renderer, input))
DEFINE_UNARY_FILTER(forceescape, escape_html(renderer, copy_with_markup(input, false)))
DEFINE_UNARY_FILTER(list, collect_items(renderer, input))
DEFINE_METHOD_FILTER(upper)
DEFINE_METHOD_FILTER(lower)
DEFINE_METHOD_FILTER(capitalize)

static FILTER(length) {
    require_no_arguments(renderer, arguments);
    int64_t length = get_length(renderer, input);
    if (length < 0) raise_wrong_type(renderer, "length expects a string, a list or a dict", input);
    return make_integer(length);
}

static FILTER(default) {
    Value parameters[2];
    bind_arguments(renderer, arguments, "default_value boolean", 0, parameters);
    if (input.type != VALUE_UNDEFINED && (!is_truthy(renderer, parameters[1]) || is_truthy(renderer, input)))
        return input;
    return parameters[0].type == VALUE_ABSENT ? make_ascii_string(renderer, "") : parameters[0];
}

static FILTER(trim) {
    Value characters;
    bind_arguments(renderer, arguments, "chars", 0, &characters);
    return strip_string(renderer, convert_to_string(renderer, input), characters, SIDE_BOTH);
}

static FILTER(replace) {
    Value parameters[3];
    bind_arguments(renderer, arguments, "old new count", 2, parameters);
    return replace_text(renderer, convert_to_string(renderer, input), convert_to_string(renderer, parameters[0]),
                        convert_to_string(renderer, parameters[1]),
                        is_omitted(parameters[2]) ? -1 : require_integer(renderer, parameters[2]));
}

static FILTER(format) {
    if (arguments.count && arguments.keywords)
        raise_error(renderer, PyExc_TypeError, "format takes positional or keyword arguments, not both");
    Value operand = arguments.keywords ? wrap_dict(arguments.keywords)
                                       : copy_array(renderer, VALUE_TUPLE, arguments.positional, arguments.count);
    return format_with_percent(renderer, convert_to_string(renderer, input), operand);
}

static FILTER(attr) {
    Value name;
    bind_arguments(renderer, arguments, "name", 1, &name);
    Value value = get_attribute(renderer, input, name, find_attribute(renderer, require_string(renderer, name)));
    return input.type == VALUE_DICT && value.type != VALUE_METHOD ? UNDEFINED_VALUE : value;
}

static FILTER(center) {
    Value width, name = make_ascii_string(renderer, "center");
    bind_arguments(renderer, arguments, "width", 0, &width);
    if (width.type == VALUE_ABSENT) width = make_integer(80);
    return call_method(renderer, get_item(renderer, convert_to_string(renderer, input), name),
                       (CallArguments){&width, 1, NULL});
}

static FILTER(indent) {
    Value parameters[3], newline = make_ascii_string(renderer, "\n");
    bind_arguments(renderer, arguments, "width first blank", 0, parameters);
    Value indent = parameters[0].type == VALUE_ABSENT ? make_integer(4) : parameters[0];
    if (indent.type != VALUE_STRING)
        indent = apply_operator(renderer, OPERATOR_MULTIPLY, make_ascii_string(renderer, " "), indent);
    Value lines = split_lines(
        renderer, concatenate_strings(renderer, (Value[]){require_string(renderer, input), newline}, 2), false);
    Capture capture = begin_capture(renderer);
    for (size_t index = 0; index < lines.count; index++) {
        if (index) emit_string(renderer, newline);
        if (index ? is_truthy(renderer, parameters[2]) || get_string_length(lines.items[index])
                  : is_truthy(renderer, parameters[1]))
            emit_string(renderer, indent);
        emit_string(renderer, lines.items[index]);
    }
    return copy_with_markup(end_capture(renderer, capture), input.is_markup);
}

static Value call_runtime_function(Renderer *renderer, const char *name, Value input, CallArguments arguments) {
    return call_python_function(renderer, get_runtime_function(renderer, name), input, arguments);
}

/* `int` and `float` return their default for any input that is not a number or a numeric string. */
static Value convert_number(Renderer *renderer, const char *function, const char *names, Value fallback, Value input,
                            CallArguments arguments) {
    Value parameters[2] = {0};
    bind_arguments(renderer, arguments, names, 0, parameters);
    if (input.type == fallback.type) return input;
    if (input.type <= VALUE_STRING) {
        CallArguments base = {parameters + 1, parameters[1].type != VALUE_ABSENT, NULL};
        Value number = call_runtime_function(renderer, function, input, base);
        if (number.type != VALUE_NONE) return number;
    }
    return parameters[0].type == VALUE_ABSENT ? fallback : parameters[0];
}

static FILTER(int) {
    return convert_number(renderer, "convert_to_int", "default base", make_integer(0), input, arguments);
}
static FILTER(float) {
    return convert_number(renderer, "convert_to_float", "default", make_float(0), input, arguments);
}
static FILTER(round) { return call_runtime_function(renderer, "round_number", input, arguments); }

static FILTER(abs) {
    require_no_arguments(renderer, arguments);
    return import_result(renderer, PyNumber_Absolute(export_scalar(renderer, input)), input.origin);
}

DEFINE_UNARY_FILTER(title, call_runtime_function(renderer, "capitalize_words", convert_to_string(renderer, input),
                                                 NO_ARGUMENTS))
DEFINE_UNARY_FILTER(wordcount,
                    call_runtime_function(renderer, "count_words", convert_to_string(renderer, input), NO_ARGUMENTS))

static FILTER(truncate) {
    Value parameters[4];
    bind_arguments(renderer, arguments, "length killwords end leeway", 0, parameters);
    int64_t length = parameters[0].type == VALUE_ABSENT ? 255 : require_integer(renderer, parameters[0]);
    int64_t leeway = is_omitted(parameters[3]) ? 5 : require_integer(renderer, parameters[3]);
    Value end = parameters[2].type == VALUE_ABSENT ? make_ascii_string(renderer, "...")
                                                   : require_string(renderer, parameters[2]);
    if (length < (int64_t)get_string_length(end) || leeway < 0)
        raise_error(renderer, PyExc_ValueError, "truncate needs length >= len(end) and leeway >= 0");
    if (apply_length_filter(renderer, input, NO_ARGUMENTS).integer - length <= leeway) return input;
    size_t kept_length = (size_t)length - get_string_length(end);
    TextRun text = flatten_string(renderer, require_string(renderer, input));
    ptrdiff_t space =
        is_truthy(renderer, parameters[1]) ? -1 : find_last_text(renderer, text, make_ascii_run(" ", 0), kept_length);
    return apply_operator(renderer, OPERATOR_ADD,
                          slice_string(renderer, input, 0, space < 0 ? kept_length : (size_t)space), end);
}

static FILTER(wordwrap) {
    Value parameters[4];
    bind_arguments(renderer, arguments, "width break_long_words wrapstring break_on_hyphens", 0, parameters);
    Value options[] = {parameters[0].type == VALUE_ABSENT ? make_integer(79) : parameters[0],
                       make_boolean(parameters[1].type == VALUE_ABSENT || is_truthy(renderer, parameters[1])),
                       make_boolean(parameters[3].type == VALUE_ABSENT || is_truthy(renderer, parameters[3]))};
    /* textwrap copies the rest of a long word for each line. */
    size_t length = get_string_length(require_string(renderer, input));
    charge_steps(renderer, 64 * length + length * length / 256 /
                                             (size_t)Py_MAX(require_integer(renderer, options[0]), (int64_t)1));
    Value lines = call_runtime_function(renderer, "wrap_lines", input, (CallArguments){options, 3, NULL});
    return join_strings(
        renderer,
        is_omitted(parameters[2]) ? make_ascii_string(renderer, "\n") : require_string(renderer, parameters[2]), lines);
}

#define FILTER_ENTRY(name) \
    { #name, apply_##name##_filter }

/* compiled_package/chat/expressions.py refuses the rest of Jinja's filters. */
static const struct {
    const char *name;
    Value (*apply)(Renderer *renderer, Value input, CallArguments arguments);
} filters[] = {
    FILTER_ENTRY(abs),           FILTER_ENTRY(attr),          FILTER_ENTRY(batch),
    FILTER_ENTRY(capitalize),    FILTER_ENTRY(center),        {"count", apply_length_filter},
    {"d", apply_default_filter}, FILTER_ENTRY(default),       FILTER_ENTRY(dictsort),
    {"e", apply_escape_filter},  FILTER_ENTRY(escape),        FILTER_ENTRY(first),
    FILTER_ENTRY(float),         FILTER_ENTRY(forceescape),   FILTER_ENTRY(format),
    FILTER_ENTRY(groupby),       FILTER_ENTRY(indent),        FILTER_ENTRY(int),
    FILTER_ENTRY(items),         FILTER_ENTRY(join),          FILTER_ENTRY(last),
    FILTER_ENTRY(length),        FILTER_ENTRY(list),          FILTER_ENTRY(lower),
    FILTER_ENTRY(map),           FILTER_ENTRY(max),           FILTER_ENTRY(min),
    FILTER_ENTRY(reject),        FILTER_ENTRY(rejectattr),    FILTER_ENTRY(replace),
    FILTER_ENTRY(reverse),       FILTER_ENTRY(round),         FILTER_ENTRY(safe),
    FILTER_ENTRY(select),        FILTER_ENTRY(selectattr),    FILTER_ENTRY(slice),
    FILTER_ENTRY(sort),          FILTER_ENTRY(string),        FILTER_ENTRY(sum),
    FILTER_ENTRY(title),         {"tojson", convert_to_json}, FILTER_ENTRY(trim),
    FILTER_ENTRY(truncate),      FILTER_ENTRY(unique),        FILTER_ENTRY(upper),
    FILTER_ENTRY(wordcount),     FILTER_ENTRY(wordwrap),
};

uint8_t find_filter(Renderer *renderer, Value name) {
    charge_steps(renderer, Py_ARRAY_LENGTH(filters));
    for (uint8_t index = 0; index < Py_ARRAY_LENGTH(filters); index++)
        if (equals_ascii(renderer, name, filters[index].name)) return index + 1;
    return 0;
}

Value apply_filter(Renderer *renderer, uint8_t filter, Value name, Value input, CallArguments arguments) {
    if (!filter) raise_error(renderer, PyExc_ValueError, "there is no filter named %R", export_scalar(renderer, name));
    return filters[filter - 1].apply(renderer, input, arguments);
}
