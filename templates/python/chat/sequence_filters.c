/* The filters that iterate. Those that are generators in Jinja are lazy here too. */
#include "python/chat/filters.h"

/* Jinja's make_attrgetter: parses an `attribute` argument such as "function.name" or "0" into a list of keys. */
static Value parse_attribute_path(Renderer *renderer, Value attribute) {
    if (attribute.type != VALUE_STRING) return copy_array(renderer, VALUE_LIST, &attribute, !is_omitted(attribute));
    Value dot = make_ascii_string(renderer, ".");
    Value path = split_string(renderer, attribute, (CallArguments){&dot, 1, NULL}, SIDE_LEFT);
    for (Value *key = path.items; key < path.items + path.count; key++) {
        TextRun text = flatten_string(renderer, *key);
        size_t index = 0;
        while (index < text.length && Py_UNICODE_ISDIGIT(get_char(text, index))) index++;
        if (index && index == text.length)
            *key =
                import_result(renderer, PyLong_FromUnicodeObject(export_scalar(renderer, *key), 10), ORIGIN_TEMPLATE);
    }
    return path;
}

static Value get_item_at_path(Renderer *renderer, Value item, Value path, Value fallback) {
    charge_steps(renderer, 4 * (size_t)path.count);
    for (size_t index = 0; index < path.count; index++) {
        item = get_item(renderer, item, path.items[index]);
        if (item.type == VALUE_UNDEFINED && !is_omitted(fallback)) item = fallback;
    }
    return item;
}

static Value fold_case(Renderer *renderer, Value key, Value is_case_sensitive) {
    if (key.type != VALUE_STRING || is_truthy(renderer, is_case_sensitive)) return key;
    return call_python_method(renderer, key, "lower", NO_ARGUMENTS);
}

static CallArguments drop_arguments(CallArguments arguments, size_t count) {
    return (CallArguments){arguments.positional + count, arguments.count - count, arguments.keywords};
}

static bool advance_input(Renderer *renderer, Generator *generator, Value *item) {
    if (!generator->iterator.source.type) generator->iterator = make_iterator(renderer, generator->input);
    return advance_iterator(renderer, &generator->iterator, item);
}

static bool advance_items(Renderer *renderer, Generator *generator, Value *item) {
    if (generator->input.type == VALUE_UNDEFINED) return false;
    if (!generator->is_started) {
        if (generator->input.type != VALUE_DICT) raise_wrong_type(renderer, "items expects a dict", generator->input);
        generator->input.type = VALUE_DICT_ITEMS;
    }
    return advance_input(renderer, generator, item);
}

FILTER(items) {
    require_no_arguments(renderer, arguments);
    return make_generator(renderer, advance_items, input, arguments);
}

/* `state` is the attribute path, or the filter's index. */
static bool advance_map(Renderer *renderer, Generator *generator, Value *item) {
    CallArguments arguments = generator->arguments;
    if (!generator->is_started && !is_truthy(renderer, generator->input)) return false;
    if (arguments.count) {
        if (!generator->is_started) generator->state = make_integer(find_filter(renderer, arguments.positional[0]));
        if (!advance_input(renderer, generator, item)) return false;
        *item = apply_filter(renderer, (uint8_t)generator->state.integer, arguments.positional[0], *item,
                             drop_arguments(arguments, 1));
        return true;
    }
    Value parameters[2];
    bind_arguments(renderer, arguments, "attribute default", 1, parameters);
    if (!generator->is_started) generator->state = parse_attribute_path(renderer, parameters[0]);
    if (!advance_input(renderer, generator, item)) return false;
    *item = get_item_at_path(renderer, *item, generator->state, parameters[1]);
    return true;
}

FILTER(map) { return make_generator(renderer, advance_map, input, arguments); }

/* `state` is the pair (attribute path, index of the test). */
static bool advance_selection(Renderer *renderer, Generator *generator, Value *item, bool has_attribute,
                              bool keeps_matches) {
    CallArguments arguments = generator->arguments;
    bool has_test = arguments.count > has_attribute;
    if (!generator->is_started) {
        if (!is_truthy(renderer, generator->input)) return false;
        if (arguments.count < has_attribute) raise_error(renderer, PyExc_TypeError, "the attribute's name is missing");
        Value state[] = {parse_attribute_path(renderer, has_attribute ? arguments.positional[0] : NONE_VALUE),
                         make_integer(has_test ? find_test(renderer, arguments.positional[has_attribute]) : 0)};
        generator->state = copy_array(renderer, VALUE_TUPLE, state, 2);
    }
    while (advance_input(renderer, generator, item)) {
        Value key = get_item_at_path(renderer, *item, generator->state.items[0], NONE_VALUE);
        bool matches = has_test ? apply_test(renderer, (uint8_t)generator->state.items[1].integer,
                                             arguments.positional[has_attribute], key,
                                             drop_arguments(arguments, 1 + (size_t)has_attribute))
                                : is_truthy(renderer, key);
        if (matches == keeps_matches) return true;
    }
    return false;
}

#define DEFINE_SELECTION_FILTER(name, has_attribute, keeps_matches) \
    static bool advance_##name(Renderer *renderer, Generator *generator, Value *item) { \
        return advance_selection(renderer, generator, item, has_attribute, keeps_matches); \
    } \
    FILTER(name) { return make_generator(renderer, advance_##name, input, arguments); }
DEFINE_SELECTION_FILTER(select, false, true)
DEFINE_SELECTION_FILTER(reject, false, false)
DEFINE_SELECTION_FILTER(selectattr, true, true)
DEFINE_SELECTION_FILTER(rejectattr, true, false)

/* Binds the arguments eagerly, as calling a generator function does. The generator gets them by position. */
static Value make_bound_generator(Renderer *renderer, bool (*advance)(Renderer *, Generator *, Value *), Value input,
                                  CallArguments arguments, const char *names, size_t required_count) {
    Value parameters[2];
    bind_arguments(renderer, arguments, names, required_count, parameters);
    return make_generator(renderer, advance, input, (CallArguments){parameters, 2, NULL});
}

/* `state` is a dict of the keys seen so far. */
static bool advance_unique(Renderer *renderer, Generator *generator, Value *item) {
    const Value *parameters = generator->arguments.positional;
    Value path = parse_attribute_path(renderer, parameters[1]);
    if (!generator->is_started) generator->state = wrap_dict(make_dict(renderer, 0));
    while (advance_input(renderer, generator, item)) {
        size_t seen_count = generator->state.dict->count;
        Value key = fold_case(renderer, get_item_at_path(renderer, *item, path, NONE_VALUE), parameters[0]);
        set_entry(renderer, generator->state.dict, key, NONE_VALUE);
        if (generator->state.dict->count > seen_count) return true;
    }
    return false;
}

FILTER(unique) {
    return make_bound_generator(renderer, advance_unique, input, arguments, "case_sensitive attribute", 0);
}

/* `state` is the first item of the next batch, since Jinja reads one item ahead. */
static bool advance_batch(Renderer *renderer, Generator *generator, Value *batch) {
    Value size = generator->arguments.positional[0], fill_value = generator->arguments.positional[1];
    ValueVector items = {0};
    if (generator->state.type != VALUE_ABSENT) PUSH(renderer, items, generator->state);
    generator->state = ABSENT_VALUE;
    for (Value item; generator->state.type == VALUE_ABSENT && advance_input(renderer, generator, &item);) {
        if (are_equal(renderer, make_integer((int64_t)items.count), size)) generator->state = item;
        else PUSH(renderer, items, item);
    }
    if (!items.count && generator->state.type == VALUE_ABSENT) return false;
    while (!is_omitted(fill_value) && (int64_t)items.count < require_integer(renderer, size))
        PUSH(renderer, items, fill_value);
    *batch = copy_array(renderer, VALUE_LIST, items.items, items.count);
    return true;
}

FILTER(batch) { return make_bound_generator(renderer, advance_batch, input, arguments, "linecount fill_with", 1); }

/* `iterator.index` is the index of the next column. */
static bool advance_slice(Renderer *renderer, Generator *generator, Value *column) {
    Value items = generator->input = collect_items(renderer, generator->input),
          fill_value = generator->arguments.positional[1];
    int64_t column_count = require_integer(renderer, generator->arguments.positional[0]);
    int64_t index = (int64_t)generator->iterator.index++;
    if (!column_count) raise_error(renderer, PyExc_ValueError, "slice needs at least one column");
    if (index >= column_count) return false;
    int64_t size = items.count / column_count, remainder = items.count % column_count;
    *column = copy_array(renderer, VALUE_LIST, items.items + index * size + Py_MIN(index, remainder),
                         (size_t)size + (index < remainder));
    if (!is_omitted(fill_value) && index >= remainder)
        *column = concatenate_arrays(renderer, *column, copy_array(renderer, VALUE_LIST, &fill_value, 1));
    return true;
}

FILTER(slice) { return make_bound_generator(renderer, advance_slice, input, arguments, "slices fill_with", 1); }

FILTER(first) {
    require_no_arguments(renderer, arguments);
    Iterator iterator = make_iterator(renderer, input);
    Value item;
    return advance_iterator(renderer, &iterator, &item) ? item : UNDEFINED_VALUE;
}

FILTER(last) {
    require_no_arguments(renderer, arguments);
    if (!is_iterable(input) || input.type == VALUE_GENERATOR)
        raise_wrong_type(renderer, "last expects a sequence", input);
    int64_t length = get_length(renderer, input);
    if (!length) return UNDEFINED_VALUE;
    return input.type == VALUE_STRING ? get_item(renderer, input, make_integer(-1))
                                      : get_nth_item(renderer, input, (size_t)length - 1);
}

FILTER(reverse) {
    require_no_arguments(renderer, arguments);
    bool is_string = input.type == VALUE_STRING;
    Value reversed = get_slice(renderer, is_string ? input : collect_items(renderer, input), NONE_VALUE, NONE_VALUE,
                               make_integer(-1));
    return is_string || input.type == VALUE_GENERATOR ? reversed
                                                      : make_generator(renderer, advance_input, reversed, arguments);
}

FILTER(join) {
    Value parameters[2];
    bind_arguments(renderer, arguments, "d attribute", 0, parameters);
    Value path = parse_attribute_path(renderer, parameters[1]), item;
    Iterator iterator = make_iterator(renderer, input);
    Capture capture = begin_capture(renderer);
    for (bool is_first = true; advance_iterator(renderer, &iterator, &item); is_first = false) {
        if (!is_first && parameters[0].type != VALUE_ABSENT) emit_value(renderer, parameters[0]);
        emit_value(renderer, get_item_at_path(renderer, item, path, NONE_VALUE));
    }
    return end_capture(renderer, capture);
}

FILTER(sum) {
    Value parameters[2];
    bind_arguments(renderer, arguments, "attribute start", 0, parameters);
    Value path = parse_attribute_path(renderer, parameters[0]), items = collect_items(renderer, input);
    Value total = parameters[1].type == VALUE_ABSENT ? make_integer(0) : parameters[1];
    if (total.type == VALUE_STRING) raise_wrong_type(renderer, "sum expects a number or a list as start", total);
    /* Python's own sum() adds floats with compensation, so it gets all the numbers at once. */
    PyObject *numbers = is_number(total) ? own_reference(renderer, PyList_New(0)) : NULL;
    charge_steps(renderer, items.count);
    for (size_t index = 0; index < items.count; index++) {
        Value item = get_item_at_path(renderer, items.items[index], path, NONE_VALUE);
        if (!numbers) total = apply_operator(renderer, OPERATOR_ADD, total, item);
        else if (PyList_Append(numbers, export_scalar(renderer, item)) < 0) propagate_error(renderer);
    }
    if (!numbers) return total;
    PyObject *sum = get_runtime_function(renderer, "sum_numbers");
    return import_result(renderer, PyObject_CallFunctionObjArgs(sum, numbers, export_scalar(renderer, total), NULL),
                         ORIGIN_TEMPLATE);
}

static Value find_min_or_max(Renderer *renderer, Value input, CallArguments arguments, Operator comparison) {
    Value parameters[2];
    bind_arguments(renderer, arguments, "case_sensitive attribute", 0, parameters);
    Value path = parse_attribute_path(renderer, parameters[1]), item;
    DictEntry best = {ABSENT_VALUE, UNDEFINED_VALUE};
    for (Iterator iterator = make_iterator(renderer, input); advance_iterator(renderer, &iterator, &item);) {
        Value key = fold_case(renderer, get_item_at_path(renderer, item, path, NONE_VALUE), parameters[0]);
        if (best.key.type == VALUE_ABSENT || compare_values(renderer, comparison, key, best.key))
            best = (DictEntry){key, item};
    }
    return best.value;
}

FILTER(min) { return find_min_or_max(renderer, input, arguments, OPERATOR_LESS); }
FILTER(max) { return find_min_or_max(renderer, input, arguments, OPERATOR_GREATER); }

static Value copy_entry_values(Renderer *renderer, const DictEntry *entries, size_t count) {
    Value list = make_array(renderer, VALUE_LIST, count);
    for (size_t index = 0; index < count; index++) list.items[index] = entries[index].value;
    return list;
}

FILTER(sort) {
    Value parameters[3], comma = make_ascii_string(renderer, ",");
    bind_arguments(renderer, arguments, "reverse case_sensitive attribute", 0, parameters);
    Value paths = parameters[2].type == VALUE_STRING
                      ? split_string(renderer, parameters[2], (CallArguments){&comma, 1, NULL}, SIDE_LEFT)
                      : copy_array(renderer, VALUE_LIST, parameters + 2, 1);
    for (size_t index = 0; index < paths.count; index++)
        paths.items[index] = parse_attribute_path(renderer, paths.items[index]);
    Value items = collect_items(renderer, input);
    DictEntry *entries = ALLOCATE(renderer, DictEntry, items.count);
    for (size_t index = 0; index < items.count; index++) {
        entries[index] = (DictEntry){make_array(renderer, VALUE_LIST, paths.count), items.items[index]};
        for (size_t column = 0; column < paths.count; column++)
            entries[index].key.items[column] =
                fold_case(renderer, get_item_at_path(renderer, items.items[index], paths.items[column], NONE_VALUE),
                          parameters[1]);
    }
    sort_entries(renderer, entries, items.count, is_truthy(renderer, parameters[0]));
    return copy_entry_values(renderer, entries, items.count);
}

FILTER(dictsort) {
    Value parameters[3];
    bind_arguments(renderer, arguments, "case_sensitive by reverse", 0, parameters);
    bool is_by_value = equals_ascii(renderer, parameters[1], "value");
    if (!is_by_value && parameters[1].type != VALUE_ABSENT && !equals_ascii(renderer, parameters[1], "key"))
        raise_error(renderer, PyExc_ValueError, "dictsort's `by` must be 'key' or 'value'");
    if (input.type != VALUE_DICT) raise_wrong_type(renderer, "dictsort expects a dict", input);
    input.type = VALUE_DICT_ITEMS;
    DictEntry *entries = ALLOCATE(renderer, DictEntry, input.dict->count);
    for (size_t index = 0; index < input.dict->count; index++) {
        Value pair = get_nth_item(renderer, input, index);
        entries[index] = (DictEntry){fold_case(renderer, pair.items[is_by_value], parameters[0]), pair};
    }
    sort_entries(renderer, entries, input.dict->count, is_truthy(renderer, parameters[2]));
    return copy_entry_values(renderer, entries, input.dict->count);
}

FILTER(groupby) {
    Value parameters[3];
    bind_arguments(renderer, arguments, "attribute default case_sensitive", 1, parameters);
    Value path = parse_attribute_path(renderer, parameters[0]), items = collect_items(renderer, input);
    DictEntry *entries = ALLOCATE(renderer, DictEntry, items.count);
    for (size_t index = 0; index < items.count; index++) {
        Value key = get_item_at_path(renderer, items.items[index], path, parameters[1]);
        entries[index] = (DictEntry){fold_case(renderer, key, parameters[2]), items.items[index]};
    }
    sort_entries(renderer, entries, items.count, false);
    ValueVector groups = {0};
    for (size_t start = 0, end; start < items.count; start = end) {
        for (end = start + 1; end < items.count && are_equal(renderer, entries[start].key, entries[end].key);) end++;
        Value fields[] = {get_item_at_path(renderer, entries[start].value, path, parameters[1]),
                          copy_entry_values(renderer, entries + start, end - start)};
        Value group = copy_array(renderer, VALUE_TUPLE, fields, 2);
        group.is_group = true;
        PUSH(renderer, groups, group);
    }
    return copy_array(renderer, VALUE_LIST, groups.items, groups.count);
}
