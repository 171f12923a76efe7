/* Turns ranges of a fragment into offsets in the caller's text. */
#pragma once
#include <stdlib.h>

#include "kernel/input/transcode.h"
#include "kernel/models/tokens.h"

INLINE Span join_spans(const Span *spans, size_t start, size_t end) {
    return (Span){spans[start].start, start == end ? spans[start].start : spans[end - 1].end};
}

/* Gives character `index` the span [first + index, first + index + 1). */
INLINE const Span *fill_identity_spans(Workspace *workspace, TextBuffer *buffer, size_t first, size_t count) {
    Span *spans = CLEAR_AND_RESERVE(&workspace->memory, buffer->spans, count);
    uint64_t span = (uint64_t)(first + 1) << 32 | first;
    for (size_t index = 0; index < count; index += 8)
        for (size_t lane = 0; lane < 8; lane++, span += 0x100000001) memcpy(spans + index + lane, &span, sizeof span);
    return spans;
}

INLINE void store_token_text(Workspace *workspace, TokenAlignment *alignment, const uint32_t *chars, size_t length) {
    alignment->text_offset = (uint32_t)workspace->scratch.output.token_texts.count;
    alignment->text_length = (uint32_t)length;
    SCRATCH_EXTEND(output.token_texts, chars, length);
}

/* One position in a text, in three units. */
typedef struct {
    size_t code_units, chars, utf8_bytes;
} InputCursor;

/* Returns the index of the character that holds a byte of the input's UTF-8 form, or SIZE_MAX. */
static size_t find_char_at_byte(InputText input, InputCursor *cursor, size_t byte_offset) {
    if (byte_offset < cursor->utf8_bytes) *cursor = (InputCursor){0};
    while (cursor->code_units < input.length) {
        uint32_t c = 0;
        size_t index = cursor->code_units, width = 1;
        if (input.encoding != TEXT_UTF8) c = get_code_unit(input.data, input.encoding, index);
        else width = (size_t)abs(read_utf8((const uint8_t *)input.data + index, input.length - index, &c));
        if (byte_offset < cursor->utf8_bytes + get_utf8_width(c)) return cursor->chars;
        *cursor = (InputCursor){index + width, cursor->chars + 1, cursor->utf8_bytes + get_utf8_width(c)};
    }
    return SIZE_MAX;
}

/* Reproduces the reference's offsets for a token that is marked PAST_PRE_TOKEN. */
static Span convert_byte_span(InputText input, InputCursor *cursor, Span bytes) {
    bytes.end &= ~PAST_PRE_TOKEN;
    size_t start = find_char_at_byte(input, cursor, bytes.start),
           last = find_char_at_byte(input, cursor, bytes.end - 1);
    size_t end = find_char_at_byte(input, cursor, bytes.end);
    if (start == SIZE_MAX) return bytes;
    return (Span){(uint32_t)start, (uint32_t)(end != SIZE_MAX ? end : last != SIZE_MAX ? last + 1 : start + 2)};
}

/* Appends `aligned_tokens` to the output. `spans` are those of their fragment. */
INLINE void emit_aligned_tokens(Workspace *workspace, InputText input, const Span *spans) {
    InputCursor cursor = {0};
    size_t count = workspace->scratch.encode.aligned_tokens.count;
    uint32_t *ids = SCRATCH_RESERVE(output.ids, count);
    TokenAlignment *alignments = workspace->request.tracks_alignment ? SCRATCH_RESERVE(output.alignments, count) : NULL;
    for (size_t index = 0; index < count; index++) {
        AlignedToken token = workspace->scratch.encode.aligned_tokens.data[index];
        ids[index] = token.id;
        if (!alignments) continue;
        Span span = token.alignment.span;
        token.alignment.span = ends_past_pre_token(MODEL(workspace), span.end)
                                   ? convert_byte_span(input, &cursor, span)
                                   : join_spans(spans, span.start, span.end);
        token.alignment.word_index += workspace->progress.pre_token_count;
        alignments[index] = token.alignment;
    }
    workspace->scratch.output.ids.count += count;
    if (alignments) workspace->scratch.output.alignments.count += count;
}
