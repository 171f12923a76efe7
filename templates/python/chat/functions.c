/* The global functions of a template, and the binding of arguments to a built-in's parameters. */
#include "python/chat/renderer.h"

void bind_arguments(Renderer *renderer, CallArguments arguments, const char *names, size_t required_count,
                    Value *parameters) {
    size_t count = 0, keyword_count = 0;
    for (const char *name = names, *end; *name; name = end + (*end == ' '), count++) {
        for (end = name; *end && *end != ' ';) end++;
        bool is_positional_only = *name == '/';
        parameters[count] = count < arguments.count ? arguments.positional[count] : ABSENT_VALUE;
        if (count >= arguments.count && arguments.keywords && !is_positional_only) {
            String key = {{name, (uint32_t)(end - name), ORIGIN_TEMPLATE, 1}, &key.flat, 1};
            Value *value = find_entry(renderer, arguments.keywords, wrap_string(&key));
            if (value) parameters[count] = *value, keyword_count++;
        }
        if (count < required_count && parameters[count].type == VALUE_ABSENT)
            raise_error(renderer, PyExc_TypeError, "the argument '%.*s' is missing",
                        (int)(end - name) - is_positional_only, name + is_positional_only);
    }
    if (arguments.count > count)
        raise_error(renderer, PyExc_TypeError, "expected at most %zu arguments, got %zu", count, arguments.count);
    if (arguments.keywords && arguments.keywords->count > keyword_count)
        raise_error(renderer, PyExc_TypeError, "a keyword argument is unexpected or repeated; the parameters are (%s)",
                    names);
}

static Value call_raise_exception(Renderer *renderer, CallArguments arguments) {
    Value message;
    bind_arguments(renderer, arguments, "message", 1, &message);
    raise_error(renderer, PyExc_ValueError, "%U", export_scalar(renderer, convert_to_string(renderer, message)));
}

static Value call_strftime_now(Renderer *renderer, CallArguments arguments) {
    Value format;
    bind_arguments(renderer, arguments, "format", 1, &format);
    /* strftime's buffer grows to 256 times the length of the format. */
    check_length(renderer, 256 * get_string_length(require_string(renderer, format)));
    return call_python_function(renderer, get_runtime_function(renderer, "format_current_time"), format, NO_ARGUMENTS);
}

static Value call_range(Renderer *renderer, CallArguments arguments) {
    Value parameters[3];
    bind_arguments(renderer, arguments, "/start /stop /step", 1, parameters);
    return make_range(renderer, (Range){arguments.count > 1 ? require_integer(renderer, parameters[0]) : 0,
                                        require_integer(renderer, parameters[arguments.count > 1]),
                                        arguments.count > 2 ? require_integer(renderer, parameters[2]) : 1});
}

static void copy_entries(Renderer *renderer, Dict *destination, const Dict *source) {
    charge_steps(renderer, 4 * (size_t)source->count);
    for (size_t index = 0; index < source->count; index++)
        set_entry(renderer, destination, source->entries[index].key, source->entries[index].value);
}

static Value call_dict(Renderer *renderer, CallArguments arguments) {
    Value source, pair;
    bind_arguments(renderer, (CallArguments){arguments.positional, arguments.count, NULL}, "/source", 0, &source);
    Dict *dict = make_dict(renderer, arguments.keywords ? arguments.keywords->count : 0);
    if (source.type == VALUE_UNDEFINED) raise_undefined(renderer, source);
    if (source.type == VALUE_DICT) copy_entries(renderer, dict, source.dict);
    else if (arguments.count)
        for (Iterator iterator = make_iterator(renderer, source); advance_iterator(renderer, &iterator, &pair);) {
            if ((pair = collect_items(renderer, pair)).count != 2)
                raise_error(renderer, PyExc_ValueError, "dict() expects pairs, not %u items", pair.count);
            set_entry(renderer, dict, pair.items[0], pair.items[1]);
        }
    if (arguments.keywords) copy_entries(renderer, dict, arguments.keywords);
    return wrap_dict(dict);
}

void check_namespace_key(Renderer *renderer, Value key) {
    if (key.type == VALUE_STRING && get_string_length(key) && get_char(key.string->runs[0], 0) == '_')
        raise_error(renderer, PyExc_ValueError, "the namespace attribute %R must not start with an underscore",
                    export_scalar(renderer, key));
}

static Value call_namespace(Renderer *renderer, CallArguments arguments) {
    Value namespace = call_dict(renderer, arguments);
    for (size_t index = 0; index < namespace.dict->count; index++)
        check_namespace_key(renderer, namespace.dict->entries[index].key);
    namespace.type = VALUE_NAMESPACE;
    return namespace;
}

/* Its `items` are a call count, followed by the arguments. */
static Value make_cycler_or_joiner(Renderer *renderer, ValueType type, const Value *items, size_t count) {
    Value object = make_array(renderer, type, count + 1);
    object.items[0] = make_integer(0), object.count--;
    memcpy(object.items + 1, items, count * sizeof *items);
    return object;
}

static Value call_cycler(Renderer *renderer, CallArguments arguments) {
    if (!arguments.count || arguments.keywords)
        raise_error(renderer, PyExc_TypeError, "cycler() takes one or more positional arguments");
    return make_cycler_or_joiner(renderer, VALUE_CYCLER, arguments.positional, arguments.count);
}

static Value call_joiner(Renderer *renderer, CallArguments arguments) {
    Value separator;
    bind_arguments(renderer, arguments, "sep", 0, &separator);
    if (separator.type == VALUE_ABSENT) separator = make_ascii_string(renderer, ", ");
    return make_cycler_or_joiner(renderer, VALUE_JOINER, &separator, 1);
}

static const struct {
    const char *name;
    Value (*call)(Renderer *renderer, CallArguments arguments);
} functions[] = {{"raise_exception", call_raise_exception},
                 {"strftime_now", call_strftime_now},
                 {"range", call_range},
                 {"dict", call_dict},
                 {"namespace", call_namespace},
                 {"cycler", call_cycler},
                 {"joiner", call_joiner}};

Value find_function(Renderer *renderer, Value name) {
    for (uint32_t index = 0; index < Py_ARRAY_LENGTH(functions); index++)
        if (equals_ascii(renderer, name, functions[index].name)) return (Value){.type = VALUE_FUNCTION, .count = index};
    return ABSENT_VALUE;
}

Value call_function(Renderer *renderer, Value function, CallArguments arguments) {
    if (function.type == VALUE_FUNCTION) return functions[function.count].call(renderer, arguments);
    if (function.type != VALUE_JOINER) raise_wrong_type(renderer, "expected a macro or a function", function);
    require_no_arguments(renderer, arguments);
    return function.items[0].integer++ ? function.items[1] : make_ascii_string(renderer, "");
}
