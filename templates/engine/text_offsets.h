/* Offsets in input text, as the Python binding and the C library both need them. */
#pragma once
#include "engine/encode_call.h"
#include "engine/utf8.h"

/* A position in UTF-8 text. */
typedef struct {
    uint32_t char_offset, byte_offset;
} ByteCursor;

/* `text` must be valid. The cost is the distance moved, which is small for spans in order. */
INLINE ByteCursor seek_char_offset(const uint8_t *text, size_t length, ByteCursor cursor, uint32_t char_offset) {
    for (; cursor.char_offset < char_offset && cursor.byte_offset < length; cursor.char_offset++) do
            cursor.byte_offset++;
        while (cursor.byte_offset < length && is_utf8_continuation(text[cursor.byte_offset]));
    for (; cursor.char_offset > char_offset; cursor.char_offset--) do
            cursor.byte_offset--;
        while (is_utf8_continuation(text[cursor.byte_offset]));
    return cursor;
}

/* Adds the characters [start, end), and returns the new count. Adjacent ranges merge, so a token may span them. */
INLINE size_t append_trusted_range(TrustedRange *ranges, size_t count, size_t start, size_t end) {
    if (start == end) return count;
    if (count && ranges[count - 1].end == start) ranges[count - 1].end = (uint32_t)end;
    else ranges[count++] = (TrustedRange){(uint32_t)start, (uint32_t)end, TRUST_ALL};
    return count;
}

/* A text that is trusted throughout needs no ranges, and so can take the fast path. */
INLINE void set_trusted_ranges(EncodeOptions *options, const TrustedRange *ranges, size_t count, size_t char_count) {
    if (count == 1 && ranges[0].end - ranges[0].start == char_count) options->special = SPECIAL_MATCH;
    else options->trusted = ranges, options->trusted_count = count;
}
