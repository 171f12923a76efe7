/* Creates, concatenates, slices and searches strings, keeping the origin of every character. */
#include "python/chat/renderer.h"

/* Scanning or copying this many characters costs one step. */
enum { CHARS_PER_STEP = 16 };

Value make_string(Renderer *renderer, TextRun run) {
    String *string = ALLOCATE(renderer, String, 1);
    *string = (String){run, &string->flat, run.length > 0};
    return wrap_string(string);
}

Value make_ascii_string(Renderer *renderer, const char *text) {
    return make_string(renderer, make_ascii_run(text, ORIGIN_TEMPLATE));
}

#define CONVERT_CHARS(Source, Destination) \
    do { \
        const Source *restrict from = run.data; \
        Destination *restrict to = destination; \
        size_t index = 0; \
        /* A constant trip count lets the compiler vectorize at -O2. */ \
        for (; index + 16 <= run.length; index += 16) \
            for (size_t lane = 0; lane < 16; lane++) to[index + lane] = (Destination)from[index + lane]; \
        for (; index < run.length; index++) to[index] = (Destination)from[index]; \
    } while (0)

/* Every character of `run` must fit in `width` bytes. */
void copy_chars(void *restrict destination, size_t width, TextRun run) {
    if (width == run.width) memcpy(destination, run.data, run.length * width);
    else if (run.width == 1 && width == 2) CONVERT_CHARS(uint8_t, uint16_t);
    else if (run.width == 1) CONVERT_CHARS(uint8_t, uint32_t);
    else if (run.width == 2 && width == 4) CONVERT_CHARS(uint16_t, uint32_t);
    else
        for (size_t index = 0; index < run.length; index++)
            PyUnicode_WRITE((int)width, destination, index, get_char(run, index));
}

TextRun copy_flat_text(Renderer *renderer, String *string) {
    size_t width = 1;
    for (size_t index = 0; index < string->run_count; index++) width = Py_MAX(width, (size_t)string->runs[index].width);
    char *data = allocate_bytes(renderer, string->flat.length * width), *cursor = data;
    for (size_t index = 0; index < string->run_count; cursor += string->runs[index++].length * width)
        copy_chars(cursor, width, string->runs[index]);
    return string->flat = (TextRun){data, string->flat.length, get_string_origin(string), (uint32_t)width};
}

/* The least trusted origin of any character. */
Origin get_string_origin(const String *string) {
    if (string->flat.data) return string->flat.origin;
    Origin origin = ORIGIN_TEMPLATE;
    for (size_t index = 0; index < string->run_count; index++)
        origin = get_least_trusted(origin, string->runs[index].origin);
    return origin;
}

Value slice_string(Renderer *renderer, Value value, size_t start, size_t end) {
    if (end - start == get_string_length(value)) return value;
    if (value.string->run_count == 1)
        return copy_with_markup(make_string(renderer, slice_run(value.string->runs[0], start, end)), value.is_markup);
    Capture capture = begin_capture(renderer);
    emit_slice(renderer, value, start, end);
    return copy_with_markup(end_capture(renderer, capture), value.is_markup);
}

/* If the first operand ends where its array's spare capacity begins, the other runs are appended in place. No existing
 * string changes, since each reads only its own `run_count` runs. This makes `ns.text = ns.text + more` linear. */
Value concatenate_strings(Renderer *renderer, const Value *operands, size_t count) {
    const String *first = operands[0].string;
    size_t length = 0, run_count = 0;
    for (size_t index = 0; index < count; index++)
        length += get_string_length(operands[index]), run_count += operands[index].string->run_count;
    check_length(renderer, length);
    if (run_count <= 1) {
        while (count > 1 && !operands[count - 1].string->run_count) count--;
        return wrap_string(operands[count - 1].string);
    }
    TextRun *runs = first->runs, *cursor = runs + first->run_count;
    size_t capacity = first->run_count > 1 && !cursor->data ? first->run_count + cursor->length : 0;
    bool is_in_place = capacity >= run_count;
    if (!is_in_place) {
        capacity = run_count + (first->run_count > 4 ? first->run_count : 0);
        cursor = runs = ALLOCATE(renderer, TextRun, capacity + 1);
    }
    for (size_t index = is_in_place; index < count; index++) {
        const String *operand = operands[index].string;
        for (size_t run_index = 0; run_index < operand->run_count; run_index++) *cursor++ = operand->runs[run_index];
    }
    *cursor = (TextRun){.length = (uint32_t)(capacity - run_count)};
    String *string = ALLOCATE(renderer, String, 1);
    *string = (String){{.length = (uint32_t)length}, runs, run_count};
    return wrap_string(string);
}

bool matches_at(TextRun text, size_t offset, TextRun pattern) {
    if (offset > text.length || pattern.length > text.length - offset) return false;
    if (text.width == pattern.width)
        return !memcmp((const char *)text.data + offset * text.width, pattern.data,
                       (size_t)pattern.length * text.width);
    for (size_t index = 0; index < pattern.length; index++)
        if (get_char(text, offset + index) != get_char(pattern, index)) return false;
    return true;
}

bool equals_ascii(Renderer *renderer, Value value, const char *text) {
    TextRun pattern = make_ascii_run(text, ORIGIN_TEMPLATE);
    return value.type == VALUE_STRING && get_string_length(value) == pattern.length &&
           matches_at(flatten_string(renderer, value), 0, pattern);
}

ptrdiff_t find_text(Renderer *renderer, TextRun text, TextRun pattern, size_t start) {
    if (start > text.length || pattern.length > text.length - start) return -1;
    if (!pattern.length) return (ptrdiff_t)start;
    /* At any width, a match contains the low byte of the pattern's first character, which memchr finds quickly. */
    const char *data = text.data, *end = data + (size_t)(text.length - pattern.length + 1) * text.width;
    int low_byte = (int)(get_char(pattern, 0) & 0xFF), shift = (int)text.width >> 1;
    for (size_t offset = start;; offset++) {
        const char *cursor = data + (offset << shift), *candidate = memchr(cursor, low_byte, (size_t)(end - cursor));
        charge_steps(renderer,
                     1 + (size_t)((candidate ? candidate : end) - cursor) / 64 + pattern.length / CHARS_PER_STEP);
        if (!candidate) return -1;
        offset = (size_t)(candidate - data) >> shift;
        if (matches_at(text, offset, pattern)) return (ptrdiff_t)offset;
    }
}

ptrdiff_t find_last_text(Renderer *renderer, TextRun text, TextRun pattern, size_t end) {
    ptrdiff_t offset = (ptrdiff_t)end - (ptrdiff_t)pattern.length;
    for (; offset >= 0 && !matches_at(text, (size_t)offset, pattern); offset--)
        charge_steps(renderer, 1 + pattern.length / CHARS_PER_STEP);
    return offset < 0 ? -1 : offset;
}
