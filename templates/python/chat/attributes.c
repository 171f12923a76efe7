/* Attributes, subscripts, slices and methods, with the lookup order of Jinja's immutable sandbox.
 * The table below is everything that a template can reach on a value. */
#include "python/chat/renderer.h"

/* ON(type) is the bit of a type that has the attribute. */
#define ON TYPE_BIT
#define ON_ARRAY (ON(LIST) | ON(TUPLE) | ON(RANGE))
#define ON_INTEGER (ON(BOOLEAN) | ON(INTEGER) | ON(BIG_INTEGER))
#define ON_NUMBER (ON_INTEGER | ON(FLOAT))

/* clang-format off */
#define ATTRIBUTES(X) \
    X(get, ON(DICT)) X(items, ON(DICT) | ON(CYCLER)) X(keys, ON(DICT)) X(values, ON(DICT)) X(fromkeys, ON(DICT) | ON(FUNCTION)) \
    X(copy, ON(DICT) | ON(LIST)) X(index, ON(STRING) | ON_ARRAY | ON(LOOP)) X(count, ON(STRING) | ON_ARRAY) \
    X(index0, ON(LOOP)) X(revindex, ON(LOOP)) X(revindex0, ON(LOOP)) X(first, ON(LOOP)) X(last, ON(LOOP)) \
    X(length, ON(LOOP)) X(depth, ON(LOOP)) X(depth0, ON(LOOP)) X(previtem, ON(LOOP)) X(nextitem, ON(LOOP)) \
    X(cycle, ON(LOOP)) X(changed, ON(LOOP)) X(current, ON(CYCLER)) X(next, ON(CYCLER)) X(reset, ON(CYCLER)) \
    X(grouper, 0) X(list, 0) X(name, ON(MACRO)) X(start, ON(RANGE)) X(stop, ON(RANGE)) X(step, ON(RANGE)) \
    X(startswith, ON(STRING)) X(endswith, ON(STRING)) X(removeprefix, ON(STRING)) X(removesuffix, ON(STRING)) \
    X(strip, ON(STRING)) X(lstrip, ON(STRING)) X(rstrip, ON(STRING)) X(split, ON(STRING)) X(rsplit, ON(STRING)) \
    X(splitlines, ON(STRING)) X(partition, ON(STRING)) X(rpartition, ON(STRING)) X(replace, ON(STRING)) \
    X(join, ON(STRING)) X(format, ON(STRING)) X(format_map, ON(STRING)) \
    /* Python computes these. */ \
    X(find, ON(STRING)) X(rfind, ON(STRING)) X(rindex, ON(STRING)) X(upper, ON(STRING)) X(lower, ON(STRING)) \
    X(title, ON(STRING)) X(capitalize, ON(STRING)) X(casefold, ON(STRING)) X(swapcase, ON(STRING)) \
    X(isalnum, ON(STRING)) X(isalpha, ON(STRING)) X(isascii, ON(STRING)) X(isdecimal, ON(STRING)) \
    X(isdigit, ON(STRING)) X(isidentifier, ON(STRING)) X(islower, ON(STRING)) X(isnumeric, ON(STRING)) \
    X(isprintable, ON(STRING)) X(isspace, ON(STRING)) X(istitle, ON(STRING)) X(isupper, ON(STRING)) \
    X(center, ON(STRING)) X(ljust, ON(STRING)) X(rjust, ON(STRING)) X(zfill, ON(STRING)) X(expandtabs, ON(STRING)) \
    /* These methods exist in Python, and calling one is an error here. */ \
    X(encode, ON(STRING)) X(translate, ON(STRING)) X(maketrans, ON(STRING)) X(bit_length, ON_INTEGER) \
    X(bit_count, ON_INTEGER) X(to_bytes, ON_INTEGER) X(from_bytes, ON_INTEGER) X(is_integer, ON_NUMBER) \
    X(conjugate, ON_NUMBER) X(as_integer_ratio, ON_NUMBER) X(hex, ON(FLOAT)) X(fromhex, ON(FLOAT)) \
    X(from_number, ON(FLOAT)) X(isdisjoint, ON(DICT_KEYS) | ON(DICT_ITEMS)) \
    /* These fields exist in Python, and reading one is an error here. */ \
    X(real, ON_NUMBER) X(imag, ON_NUMBER) X(numerator, ON_INTEGER) X(denominator, ON_INTEGER) \
    X(mapping, ON(DICT_KEYS) | ON(DICT_VALUES) | ON(DICT_ITEMS)) X(pos, ON(CYCLER)) X(sep, ON(JOINER)) \
    X(used, ON(JOINER)) X(arguments, ON(MACRO)) X(catch_kwargs, ON(MACRO)) X(catch_varargs, ON(MACRO)) \
    X(caller, ON(MACRO)) X(explicit_caller, ON(MACRO)) \
    /* The sandbox makes these undefined, even if the dict has such a key. */ \
    X(clear, ON(DICT)) X(pop, ON(DICT)) X(popitem, ON(DICT)) X(setdefault, ON(DICT)) X(update, ON(DICT))
/* clang-format on */

#define AS_ATTRIBUTE_ID(name, owners) ATTRIBUTE_##name,
#define AS_ATTRIBUTE_ENTRY(name, owners) {#name, owners},
typedef enum { NO_ATTRIBUTE, ATTRIBUTES(AS_ATTRIBUTE_ID) ATTRIBUTE_COUNT } Attribute;

static const struct {
    const char *name;
    uint32_t owner_types;
} attributes[] = {{"", 0}, ATTRIBUTES(AS_ATTRIBUTE_ENTRY)};

uint8_t find_attribute(Renderer *renderer, Value name) {
    charge_steps(renderer, ATTRIBUTE_COUNT);
    for (uint8_t attribute = 1; attribute < ATTRIBUTE_COUNT; attribute++)
        if (equals_ascii(renderer, name, attributes[attribute].name)) return attribute;
    return NO_ATTRIBUTE;
}

static Value make_undefined(Value object, Value key) {
    return (Value){
        .type = VALUE_UNDEFINED, .origin = object.origin, .string = key.type == VALUE_STRING ? key.string : NULL};
}

static Value bind_method(Renderer *renderer, Value object, Attribute attribute) {
    Value method = {.type = VALUE_METHOD, .count = attribute, .items = ALLOCATE(renderer, Value, 1)};
    *method.items = object;
    return method;
}

static Value get_loop_attribute(Renderer *renderer, Value object, Value name, Attribute attribute) {
    Loop *loop = object.loop;
    switch (attribute) {
    case ATTRIBUTE_index0: return make_integer(loop->index);
    case ATTRIBUTE_index: return make_integer(loop->index + 1);
    case ATTRIBUTE_revindex0: return make_integer(get_loop_length(renderer, loop) - loop->index - 1);
    case ATTRIBUTE_revindex: return make_integer(get_loop_length(renderer, loop) - loop->index);
    case ATTRIBUTE_first: return make_boolean(!loop->index);
    case ATTRIBUTE_last: return make_boolean(!peek_loop(renderer, loop));
    case ATTRIBUTE_length: return make_integer(get_loop_length(renderer, loop));
    case ATTRIBUTE_depth0: return make_integer(loop->depth);
    case ATTRIBUTE_depth: return make_integer(loop->depth + 1);
    case ATTRIBUTE_previtem: return loop->index ? loop->previous : make_undefined(object, name);
    case ATTRIBUTE_nextitem: return peek_loop(renderer, loop) ? loop->next : make_undefined(object, name);
    default: return bind_method(renderer, object, attribute);
    }
}

static Value get_cycler_item(Value cycler) { return cycler.items[1 + cycler.items[0].integer % cycler.count]; }

/* `object` has the attribute. */
static Value get_builtin_attribute(Renderer *renderer, Value object, Value name, Attribute attribute) {
    if (object.type == VALUE_LOOP) return get_loop_attribute(renderer, object, name, attribute);
    if (attribute >= ATTRIBUTE_clear) return make_undefined(NONE_VALUE, name);
    if (attribute >= ATTRIBUTE_real)
        raise_error(renderer, PyExc_ValueError, "the attribute '%s' of %s is not supported", attributes[attribute].name,
                    get_type_name(object));
    if (attribute == ATTRIBUTE_items && object.type == VALUE_CYCLER)
        return copy_array(renderer, VALUE_TUPLE, object.items + 1, object.count);
    switch (attribute) {
    case ATTRIBUTE_current: return get_cycler_item(object);
    case ATTRIBUTE_name: return renderer->program->constants[object.closure->node[MACRO_NAME]];
    case ATTRIBUTE_start: return make_integer(object.range->start);
    case ATTRIBUTE_stop: return make_integer(object.range->stop);
    case ATTRIBUTE_step: return make_integer(object.range->step);
    default: return bind_method(renderer, object, attribute);
    }
}

Value get_attribute(Renderer *renderer, Value object, Value name, uint8_t attribute) {
    if (attributes[attribute].owner_types >> object.type & 1)
        return get_builtin_attribute(renderer, object, name, attribute);
    if (object.type == VALUE_DICT || object.type == VALUE_NAMESPACE) {
        Value *field = find_entry(renderer, object.dict, name);
        if (field) return *field;
    }
    if (object.type == VALUE_UNDEFINED) raise_undefined(renderer, object);
    if (object.is_group && (attribute == ATTRIBUTE_grouper || attribute == ATTRIBUTE_list))
        return object.items[attribute == ATTRIBUTE_list];
    return make_undefined(object, name);
}

static bool is_indexable(Value value) { return value.type >= VALUE_STRING && value.type <= VALUE_RANGE; }

Value get_item(Renderer *renderer, Value object, Value key) {
    if (object.type == VALUE_UNDEFINED) raise_undefined(renderer, object);
    if (is_indexable(object) && is_small_integer(key)) {
        int64_t length = get_length(renderer, object), index = key.integer < 0 ? key.integer + length : key.integer;
        if (index < 0 || index >= length) return UNDEFINED_VALUE;
        Value item = get_nth_item(renderer, object, (size_t)index);
        return object.is_markup ? copy_with_markup(item, true) : item;
    }
    if (object.type == VALUE_DICT && is_hashable(renderer, key)) {
        Value *field = find_entry(renderer, object.dict, key);
        if (field) return *field;
    }
    return key.type == VALUE_STRING ? get_attribute(renderer, object, key, find_attribute(renderer, key))
                                    : UNDEFINED_VALUE;
}

static Py_ssize_t read_slice_index(Renderer *renderer, Value index, Py_ssize_t default_index) {
    if (index.type == VALUE_BIG_INTEGER)
        return compare_values(renderer, OPERATOR_LESS, index, make_integer(0)) ? -PY_SSIZE_T_MAX : PY_SSIZE_T_MAX;
    return is_omitted(index) ? default_index : Py_MAX((Py_ssize_t)require_integer(renderer, index), -PY_SSIZE_T_MAX);
}

Value get_slice(Renderer *renderer, Value object, Value start_index, Value stop_index, Value step_size) {
    if (!is_indexable(object)) raise_wrong_type(renderer, "only a string or a list can be sliced", object);
    Py_ssize_t step = read_slice_index(renderer, step_size, 1);
    if (!step) raise_error(renderer, PyExc_ValueError, "the step of a slice must not be zero");
    Py_ssize_t start = read_slice_index(renderer, start_index, step < 0 ? PY_SSIZE_T_MAX : 0);
    Py_ssize_t stop = read_slice_index(renderer, stop_index, step < 0 ? -PY_SSIZE_T_MAX : PY_SSIZE_T_MAX);
    Py_ssize_t count = PySlice_AdjustIndices((Py_ssize_t)get_length(renderer, object), &start, &stop, step);
    if (object.type == VALUE_RANGE) {
        Value range_step =
            apply_operator(renderer, OPERATOR_MULTIPLY, make_integer(step), make_integer(object.range->step));
        return make_range(renderer, (Range){get_nth_item(renderer, object, (size_t)start).integer,
                                            get_nth_item(renderer, object, (size_t)stop).integer,
                                            require_integer(renderer, range_step)});
    }
    if (object.type == VALUE_STRING) {
        if (step == 1) return slice_string(renderer, object, (size_t)start, (size_t)(start + count));
        Capture capture = begin_capture(renderer);
        charge_steps(renderer, (size_t)count);
        for (Py_ssize_t index = 0; index < count; index++)
            emit_slice(renderer, object, (size_t)(start + index * step), (size_t)(start + index * step + 1));
        return copy_with_markup(end_capture(renderer, capture), object.is_markup);
    }
    if (step == 1) return (Value){.type = object.type, .count = (uint32_t)count, .items = object.items + start};
    Value result = make_array(renderer, object.type, (size_t)count);
    for (Py_ssize_t index = 0; index < count; index++) result.items[index] = object.items[start + index * step];
    return result;
}

static Value call_affix_method(Renderer *renderer, Value value, CallArguments arguments, Side side) {
    Value parameters[3];
    bind_arguments(renderer, arguments, "/affix /start /end", 1, parameters);
    if (arguments.count > 1) {
        /* Python finds not even an empty affix in a range that starts after its end. */
        Py_ssize_t length = (Py_ssize_t)get_string_length(value), start = read_slice_index(renderer, parameters[1], 0);
        Py_ssize_t end = read_slice_index(renderer, parameters[2], length);
        bool is_past_end = start > length;
        PySlice_AdjustIndices(length, &start, &end, 1);
        if (is_past_end || start > end) return make_boolean(false);
        value = slice_string(renderer, value, (size_t)start, (size_t)end);
    }
    Value affixes = parameters[0];
    if (affixes.type != VALUE_TUPLE) return make_boolean(has_affix(renderer, value, affixes, side));
    for (size_t index = 0; index < affixes.count; index++) {
        charge_steps(renderer, 4);
        if (has_affix(renderer, value, affixes.items[index], side)) return make_boolean(true);
    }
    return make_boolean(false);
}

/* Python's padding methods have no length limit, so the length of the result is checked first. */
static void check_padding(Renderer *renderer, Value value, Attribute attribute, CallArguments arguments) {
    Value parameters[2];
    bind_arguments(renderer, arguments, attribute == ATTRIBUTE_expandtabs ? "tabsize" : "/width /fillchar", 0,
                   parameters);
    int64_t width =
        parameters[0].type == VALUE_ABSENT ? 8 : Py_MAX(require_integer(renderer, parameters[0]), (int64_t)0);
    check_length(renderer, (size_t)width);
    if (attribute == ATTRIBUTE_expandtabs) check_length(renderer, (size_t)width * get_string_length(value));
}

static Value call_string_method(Renderer *renderer, Value value, Attribute attribute, CallArguments arguments) {
    Value parameters[3];
    switch (attribute) {
    case ATTRIBUTE_startswith: return call_affix_method(renderer, value, arguments, SIDE_LEFT);
    case ATTRIBUTE_endswith: return call_affix_method(renderer, value, arguments, SIDE_RIGHT);
    case ATTRIBUTE_removeprefix:
    case ATTRIBUTE_removesuffix: {
        bind_arguments(renderer, arguments, "/affix", 1, parameters);
        bool is_prefix = attribute == ATTRIBUTE_removeprefix;
        if (!has_affix(renderer, value, parameters[0], is_prefix ? SIDE_LEFT : SIDE_RIGHT)) return value;
        size_t affix_length = get_string_length(parameters[0]), start = is_prefix ? affix_length : 0;
        return slice_string(renderer, value, start, start + get_string_length(value) - affix_length);
    }
    case ATTRIBUTE_strip:
    case ATTRIBUTE_lstrip:
    case ATTRIBUTE_rstrip:
        bind_arguments(renderer, arguments, "/chars", 0, parameters);
        return strip_string(renderer, value, parameters[0],
                            attribute == ATTRIBUTE_strip    ? SIDE_BOTH
                            : attribute == ATTRIBUTE_lstrip ? SIDE_LEFT
                                                            : SIDE_RIGHT);
    case ATTRIBUTE_split: return split_string(renderer, value, arguments, SIDE_LEFT);
    case ATTRIBUTE_rsplit: return split_string(renderer, value, arguments, SIDE_RIGHT);
    case ATTRIBUTE_splitlines:
        bind_arguments(renderer, arguments, "keepends", 0, parameters);
        return split_lines(renderer, value, is_truthy(renderer, parameters[0]));
    case ATTRIBUTE_partition:
    case ATTRIBUTE_rpartition:
        bind_arguments(renderer, arguments, "/sep", 1, parameters);
        return partition_string(renderer, value, parameters[0],
                                attribute == ATTRIBUTE_partition ? SIDE_LEFT : SIDE_RIGHT);
    case ATTRIBUTE_replace: {
        bind_arguments(renderer, arguments, "/old /new count", 2, parameters);
        Value new_text =
            value.is_markup ? escape_html(renderer, parameters[1]) : require_string(renderer, parameters[1]);
        int64_t max_count = parameters[2].type == VALUE_ABSENT ? -1 : require_integer(renderer, parameters[2]);
        return copy_with_markup(
            replace_text(renderer, value, require_string(renderer, parameters[0]), new_text, max_count),
            value.is_markup);
    }
    case ATTRIBUTE_join:
        bind_arguments(renderer, arguments, "/iterable", 1, parameters);
        return join_strings(renderer, value, parameters[0]);
    case ATTRIBUTE_format: return format_with_braces(renderer, value, arguments);
    case ATTRIBUTE_format_map:
        bind_arguments(renderer, arguments, "/mapping", 1, parameters);
        return format_with_braces(
            renderer, value, (CallArguments){.keywords = parameters[0].type == VALUE_DICT ? parameters[0].dict : NULL});
    default:
        if (attribute >= ATTRIBUTE_center) check_padding(renderer, value, attribute, arguments);
        return call_python_method(renderer, value, attributes[attribute].name, arguments);
    }
}

/* list.index and list.count. */
static Value search_sequence(Renderer *renderer, Value sequence, Attribute attribute, CallArguments arguments) {
    Value parameters[3] = {0};
    bind_arguments(renderer, arguments, attribute == ATTRIBUTE_index ? "/value /start /stop" : "/value", 1, parameters);
    Py_ssize_t start = read_slice_index(renderer, parameters[1], 0), match_count = 0;
    Py_ssize_t stop = read_slice_index(renderer, parameters[2], PY_SSIZE_T_MAX);
    charge_steps(renderer, (size_t)PySlice_AdjustIndices(sequence.count, &start, &stop, 1));
    for (Py_ssize_t index = start; index < stop; index++) {
        match_count += are_equal(renderer, get_nth_item(renderer, sequence, (size_t)index), parameters[0]);
        if (match_count && attribute == ATTRIBUTE_index) return make_integer(index);
    }
    if (attribute == ATTRIBUTE_index) raise_error(renderer, PyExc_ValueError, "index() did not find the value");
    return make_integer(match_count);
}

Value call_method(Renderer *renderer, Value method, CallArguments arguments) {
    Attribute attribute = method.count;
    Value object = *method.items, parameters[2];
    if (attribute >= ATTRIBUTE_encode)
        raise_error(renderer, PyExc_ValueError, "the method %s() is not supported", attributes[attribute].name);
    if (object.type == VALUE_STRING) return call_string_method(renderer, object, attribute, arguments);
    switch (attribute) {
    case ATTRIBUTE_get: {
        bind_arguments(renderer, arguments, "/key /default", 1, parameters);
        Value *field = find_entry(renderer, object.dict, parameters[0]);
        return field ? *field : parameters[1].type == VALUE_ABSENT ? NONE_VALUE : parameters[1];
    }
    case ATTRIBUTE_fromkeys: {
        bind_arguments(renderer, arguments, "/iterable /value", 1, parameters);
        Value keys = collect_items(renderer, parameters[0]);
        Dict *dict = make_dict(renderer, keys.count);
        for (size_t index = 0; index < keys.count; index++)
            set_entry(renderer, dict, keys.items[index], is_omitted(parameters[1]) ? NONE_VALUE : parameters[1]);
        return wrap_dict(dict);
    }
    case ATTRIBUTE_index:
    case ATTRIBUTE_count: return search_sequence(renderer, object, attribute, arguments);
    case ATTRIBUTE_cycle:
        if (!arguments.count) raise_error(renderer, PyExc_TypeError, "loop.cycle() needs at least one item");
        return arguments.positional[(size_t)object.loop->index % arguments.count];
    case ATTRIBUTE_changed: {
        Value previous = object.loop->last_changed;
        object.loop->last_changed = copy_array(renderer, VALUE_TUPLE, arguments.positional, arguments.count);
        return make_boolean(!are_equal(renderer, previous, object.loop->last_changed));
    }
    default: require_no_arguments(renderer, arguments);
    }
    switch (attribute) {
    case ATTRIBUTE_items: object.type = VALUE_DICT_ITEMS; return object;
    case ATTRIBUTE_keys: object.type = VALUE_DICT_KEYS; return object;
    case ATTRIBUTE_values: object.type = VALUE_DICT_VALUES; return object;
    case ATTRIBUTE_next: {
        Value item = get_cycler_item(object);
        object.items[0].integer++;
        return item;
    }
    case ATTRIBUTE_reset: object.items[0].integer = 0; return NONE_VALUE;
    default: return object; /* copy(), of an immutable value */
    }
}
