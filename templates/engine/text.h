/* The caller's text, and text as code points. */
#pragma once
#include "engine/memory.h"

/* The longest run of text with no partition point, in characters, before or after normalization. */
enum { MAX_UNPARTITIONED_CHARS = 1 << 28 };

/* Except for UTF-8, the value is the size of a code unit, which is also CPython's `kind` of a str. */
typedef enum { TEXT_UTF8, TEXT_LATIN1, TEXT_UCS2, TEXT_UCS4 = 4 } TextEncoding;
typedef struct {
    const void *data;
    size_t length; /* in code units */
    TextEncoding encoding;
} InputText;

INLINE size_t get_unit_size(InputText input) { return max_size(input.encoding, 1); }

INLINE InputText slice_input(InputText input, size_t start, size_t end) {
    return (InputText){(const uint8_t *)input.data + start * get_unit_size(input), end - start, input.encoding};
}

/* What is at one end of a range of text: the end of the text, or one of two kinds of partition point. */
typedef enum { EDGE_OF_TEXT, EDGE_BETWEEN_PRE_TOKENS, EDGE_INSIDE_PRE_TOKEN } Edge;

/* Code points, and the input range that each came from. `spans` is null unless offsets, trust or a prefix
 * at the start of the text need it. */
typedef struct {
    const uint32_t *chars;
    const Span *spans;
    size_t length;
} Text;

typedef struct {
    U32List chars;
    LIST(Span) spans;
} TextBuffer;

INLINE Text slice_text(Text text, size_t start, size_t end) {
    return (Text){text.chars + start, text.spans ? text.spans + start : NULL, end - start};
}

INLINE Text view_text_buffer(const TextBuffer *buffer, bool with_spans) {
    return (Text){buffer->chars.data, with_spans ? buffer->spans.data : NULL, buffer->chars.count};
}
