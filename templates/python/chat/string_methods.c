/* The string operations that keep the origin of each character. A Markup string gives Markup results. */
#include "python/chat/renderer.h"

Value require_string(Renderer *renderer, Value value) {
    if (value.type != VALUE_STRING) raise_wrong_type(renderer, "expected a string", value);
    return value;
}

/* With a null `set.data`, the set is Unicode white space. */
static bool is_in_set(Renderer *renderer, TextRun set, uint32_t character) {
    charge_steps(renderer, 1 + set.length / 4);
    if (!set.data) return Py_UNICODE_ISSPACE(character);
    for (size_t index = 0; index < set.length; index++)
        if (get_char(set, index) == character) return true;
    return false;
}

/* Counts the characters in `set` at one end of a string, run by run, so that the string is not flattened. */
static size_t count_strippable(Renderer *renderer, const String *string, TextRun set, Side side) {
    size_t count = 0;
    for (size_t run_index = 0; run_index < string->run_count; run_index++) {
        TextRun run = string->runs[side == SIDE_LEFT ? run_index : string->run_count - 1 - run_index];
        for (size_t index = 0; index < run.length; index++, count++)
            if (!is_in_set(renderer, set, get_char(run, side == SIDE_LEFT ? index : run.length - 1 - index)))
                return count;
    }
    return count;
}

Value strip_string(Renderer *renderer, Value value, Value characters, Side side) {
    TextRun set =
        is_omitted(characters) ? (TextRun){0} : flatten_string(renderer, require_string(renderer, characters));
    size_t start = side & SIDE_LEFT ? count_strippable(renderer, value.string, set, SIDE_LEFT) : 0;
    size_t end = get_string_length(value);
    if (side & SIDE_RIGHT && start < end) end -= count_strippable(renderer, value.string, set, SIDE_RIGHT);
    return slice_string(renderer, value, start, end);
}

static TextRun flatten_separator(Renderer *renderer, Value separator) {
    TextRun pattern = flatten_string(renderer, require_string(renderer, separator));
    if (!pattern.length) raise_error(renderer, PyExc_ValueError, "the separator is empty");
    return pattern;
}

/* Moves one end of `rest` inward while the character there is, or is not, white space. */
static void skip_chars(TextRun text, Interval *rest, Side side, bool is_space) {
    while (rest->start < rest->end &&
           !Py_UNICODE_ISSPACE(get_char(text, side == SIDE_LEFT ? rest->start : rest->end - 1)) == !is_space) {
        if (side == SIDE_LEFT) rest->start++;
        else rest->end--;
    }
}

/* str.split for SIDE_LEFT, and str.rsplit for SIDE_RIGHT. */
Value split_string(Renderer *renderer, Value value, CallArguments arguments, Side side) {
    Value parameters[2];
    bind_arguments(renderer, arguments, "sep maxsplit", 0, parameters);
    int64_t remaining_count = parameters[1].type == VALUE_ABSENT ? -1 : require_integer(renderer, parameters[1]);
    bool splits_at_space = is_omitted(parameters[0]), is_forward = side == SIDE_LEFT;
    TextRun text = flatten_string(renderer, value);
    TextRun pattern = splits_at_space ? (TextRun){0} : flatten_separator(renderer, parameters[0]);
    ValueVector parts = {0};
    Interval rest = {0, text.length};
    if (splits_at_space) charge_steps(renderer, text.length);
    for (remaining_count = Py_MAX(remaining_count, (int64_t)-1);; remaining_count--) {
        if (splits_at_space) skip_chars(text, &rest, side, true);
        if (!remaining_count || rest.start == rest.end) break;
        Interval part = rest;
        if (splits_at_space) {
            skip_chars(text, &rest, side, false);
            part = is_forward ? (Interval){part.start, rest.start} : (Interval){rest.end, part.end};
        } else {
            ptrdiff_t match = is_forward ? find_text(renderer, text, pattern, rest.start)
                                         : find_last_text(renderer, text, pattern, rest.end);
            if (match < 0) break;
            if (is_forward) part.end = (size_t)match, rest.start = (size_t)match + pattern.length;
            else rest.end = (size_t)match, part.start = (size_t)match + pattern.length;
        }
        PUSH(renderer, parts, slice_string(renderer, value, part.start, part.end));
    }
    if (!splits_at_space || rest.start < rest.end)
        PUSH(renderer, parts, slice_string(renderer, value, rest.start, rest.end));
    Value list = make_array(renderer, VALUE_LIST, parts.count);
    for (size_t index = 0; index < parts.count; index++)
        list.items[index] = parts.items[is_forward ? index : parts.count - 1 - index];
    return list;
}

Value split_lines(Renderer *renderer, Value value, bool keeps_ends) {
    TextRun text = flatten_string(renderer, value);
    ValueVector lines = {0};
    charge_steps(renderer, text.length);
    for (size_t start = 0, next; start < text.length; start = next) {
        size_t end = start;
        while (end < text.length && !Py_UNICODE_ISLINEBREAK(get_char(text, end))) end++;
        next = end + (end < text.length) + matches_at(text, end, make_ascii_run("\r\n", 0));
        PUSH(renderer, lines, slice_string(renderer, value, start, keeps_ends ? next : end));
    }
    return copy_array(renderer, VALUE_LIST, lines.items, lines.count);
}

Value partition_string(Renderer *renderer, Value value, Value separator, Side side) {
    TextRun text = flatten_string(renderer, value), pattern = flatten_separator(renderer, separator);
    ptrdiff_t match = side == SIDE_LEFT ? find_text(renderer, text, pattern, 0)
                                        : find_last_text(renderer, text, pattern, text.length);
    size_t start = match >= 0 ? (size_t)match : side == SIDE_LEFT ? text.length : 0;
    size_t bounds[] = {0, start, match >= 0 ? start + pattern.length : start, text.length};
    Value parts = make_array(renderer, VALUE_TUPLE, 3);
    for (size_t index = 0; index < 3; index++)
        parts.items[index] = slice_string(renderer, value, bounds[index], bounds[index + 1]);
    return parts;
}

/* A negative `max_count` replaces every occurrence. The result is not Markup. */
Value replace_text(Renderer *renderer, Value value, Value old_text, Value new_text, int64_t max_count) {
    TextRun text = flatten_string(renderer, value), pattern = flatten_string(renderer, old_text);
    Capture capture = begin_capture(renderer);
    size_t start = 0, search_start = 0;
    for (int64_t count = 0; count != max_count; count++) {
        ptrdiff_t match = find_text(renderer, text, pattern, search_start);
        if (match < 0) break;
        emit_slice(renderer, value, start, (size_t)match);
        emit_string(renderer, new_text);
        start = (size_t)match + pattern.length, search_start = start + !pattern.length;
    }
    emit_slice(renderer, value, start, text.length);
    return end_capture(renderer, capture);
}

Value join_strings(Renderer *renderer, Value separator, Value items) {
    items = collect_items(renderer, items);
    Capture capture = begin_capture(renderer);
    charge_steps(renderer, items.count);
    for (size_t index = 0; index < items.count; index++) {
        if (index) emit_string(renderer, separator);
        emit_string(renderer, separator.is_markup ? escape_html(renderer, items.items[index])
                                                  : require_string(renderer, items.items[index]));
    }
    return copy_with_markup(end_capture(renderer, capture), separator.is_markup);
}

/* str.startswith for SIDE_LEFT, and str.endswith for SIDE_RIGHT. */
bool has_affix(Renderer *renderer, Value value, Value affix, Side side) {
    size_t length = get_string_length(value), affix_length = get_string_length(require_string(renderer, affix));
    if (affix_length > length) return false;
    size_t start = side == SIDE_LEFT ? 0 : length - affix_length;
    return are_equal(renderer, slice_string(renderer, value, start, start + affix_length), affix);
}

/* Calls a method of str that returns no part of its receiver verbatim. If a method without arguments keeps the length,
 * it is a case mapping of each character, and each character keeps its origin. */
Value call_python_method(Renderer *renderer, Value value, const char *name, CallArguments arguments) {
    PyObject *method = own_reference(renderer, PyObject_GetAttrString((PyObject *)&PyUnicode_Type, name));
    Value result = call_python_function(renderer, method, value, arguments);
    if (result.type != VALUE_STRING) return result;
    if (value.string->run_count > 1 && !arguments.count && get_string_length(result) == get_string_length(value)) {
        Capture capture = begin_capture(renderer);
        for (size_t index = 0, start = 0; index < value.string->run_count;
             start += value.string->runs[index++].length) {
            TextRun run = slice_run(result.string->flat, start, start + value.string->runs[index].length);
            run.origin = value.string->runs[index].origin;
            emit_string(renderer, make_string(renderer, run));
        }
        result = end_capture(renderer, capture);
    }
    return copy_with_markup(result, value.is_markup);
}
