/* The loop that all normalizer stages share: it maps characters by the stage's quick map, a vector at a time, and calls
 * the stage's handler for those that the map cannot handle. */
#pragma once
#include "engine/workspace.h"
#include "kernel/simd/vector.h"

/* Where a text run, or the part of one that is in a block, is in the caller's text. */
typedef struct {
    bool starts_text_run, ends_text_run; /* false where a partition point divides the run between two blocks */
    size_t start;                        /* in characters */
} TextBounds;

typedef struct {
    Workspace *workspace;
    TextBounds bounds;
    /* For prepend_scheme="first" in the pre-tokenizer: the characters of the fragment that come from offset 0 of the
     * text. */
    size_t chars_at_offset_zero;
    bool keeps_spans_exact; /* spans decide trust, so they must not lag as the reference's do */
    bool has_span_lag;      /* set if `span_lag` is not 0 at a partition point */
} StageContext;

typedef struct {
    Workspace *workspace;
    StageContext *context;
    const Stage *stage;
    Text in;
    TextBuffer *out;
    size_t index;              /* of the next character to read */
    size_t quick_mapped_start; /* the characters from here to `index` were mapped by the quick map, one to one */
    /* Reproduces an error in the reference's offsets: if Precompiled deletes the first n characters of a text run, each
     * later character gets the span of the one n before it. See grapheme_rules.h. */
    size_t span_lag;
    size_t inserted_end; /* the length of the output, if its last character has no source of its own */

    /* The last vector that needed the handler. Mapping resumes in it afterwards. */
    size_t mapped_end;
    uint64_t handler_mask;
    uint32_t *mapped;
} Rewriter;

INLINE Rewriter start_rewriter(StageContext *context, const Stage *stage, Text in, TextBuffer *out) {
    Workspace *workspace = context->workspace;
    CLEAR_AND_RESERVE(&workspace->memory, out->chars, in.length);
    if (in.spans) CLEAR_AND_RESERVE(&workspace->memory, out->spans, in.length);
    return (Rewriter){workspace, context, stage, in, .out = out};
}

INLINE Text finish_rewriter(const Rewriter *rewriter) {
    if (rewriter->out->chars.count > MAX_UNPARTITIONED_CHARS)
        throw_failure(&rewriter->workspace->memory, STATUS_TOO_LONG, 0, 0);
    return view_text_buffer(rewriter->out, rewriter->in.spans);
}

INLINE uint32_t get_quick_entry(const Rewriter *rewriter, size_t index) {
    return get_char_value(rewriter->stage->quick_map, rewriter->in.chars[index]);
}

INLINE Span get_start_span(const Rewriter *rewriter) {
    uint32_t start = (uint32_t)rewriter->context->bounds.start;
    return (Span){start, start};
}

/* Appends a character that comes from input character `source`, or from before the text if that is SIZE_MAX. */
INLINE void append_char(Rewriter *rewriter, uint32_t c, size_t source) {
    APPEND(&rewriter->workspace->memory, rewriter->out->chars, c);
    if (!rewriter->in.spans) return;
    Span before = get_start_span(rewriter);
    APPEND(&rewriter->workspace->memory, rewriter->out->spans,
           source == SIZE_MAX ? before : rewriter->in.spans[source]);
}

/* Removes the last character if it was mapped by the quick map, so that the stage can process it with the next one. */
INLINE bool rewind_last_char(Rewriter *rewriter) {
    if (rewriter->index == rewriter->quick_mapped_start) return false;
    rewriter->index--, rewriter->out->chars.count--;
    if (rewriter->in.spans) rewriter->out->spans.count--;
    return true;
}

/* Maps LANES characters, of which `remaining` are in the text. Returns a bit for each that needs the handler. */
INLINE uint64_t map_vector(const Stage *stage, const uint32_t *in, size_t remaining, uint32_t *restrict out) {
    Bytes bytes = saturate_chars(in), mapped = look_up_bytes(stage->quick_ascii, 128, bytes);
    uint64_t scalar_mask = get_top_bits(bytes | (Bytes)(mapped == QUICK_ASCII_USE_FULL_MAP)) & make_low_mask(remaining);
    uint64_t complex = 0, contextual = 0;
    if (stage->flags & HAS_CONTEXTUAL)
        contextual =
            get_top_bits(look_up_bytes(stage->quick_ascii + 128, 128, bytes)) & ~scalar_mask & make_low_mask(remaining);
    uint8_t mapped_bytes[LANES];
    uint32_t replacement = stage->non_ascii_replacement, entry_union = 0;
    store_bytes(mapped_bytes, mapped);
    for (int index = 0; index < LANES; index++) {
        uint32_t c = mapped_bytes[index];
        out[index] = c == QUICK_ASCII_REPLACED ? replacement : c;
    }
    for (uint64_t rest = scalar_mask; rest; rest &= rest - 1) {
        size_t index = (size_t)__builtin_ctzll(rest);
        uint32_t entry = get_char_value(stage->quick_map, in[index]);
        out[index] = in[index] ^ entry, entry_union |= entry;
    }
    if (entry_union > QUICK_VALUE) {
        uint32_t flags[LANES];
        for (int index = 0; index < LANES; index++)
            flags[index] = out[index] / QUICK_CONTEXTUAL, out[index] &= QUICK_VALUE;
        Bytes found = saturate_chars(flags);
        complex = get_nonzero_bits(found & QUICK_COMPLEX / QUICK_CONTEXTUAL), contextual |= get_nonzero_bits(found & 1);
    }
    bool next_is_contextual = contextual >> (LANES - 1) && remaining > LANES &&
                              get_char_value(stage->quick_map, in[LANES]) & QUICK_CONTEXTUAL;
    return complex | (contextual & (contextual >> 1 | (uint64_t)next_is_contextual << (LANES - 1)));
}

/* Maps characters by the quick map up to the next one that needs the handler. */
INLINE void apply_quick_map(Rewriter *rewriter) {
    size_t offset = rewriter->index, length = rewriter->in.length;
    uint32_t *out = RESERVE(&rewriter->workspace->memory, rewriter->out->chars, length - offset);
    uint64_t handler_mask = 0;
    if (offset < rewriter->mapped_end) {
        size_t skipped = offset + LANES - rewriter->mapped_end;
        memcpy(out, rewriter->mapped + skipped, LANES * sizeof *out);
        handler_mask = rewriter->handler_mask >> skipped;
        offset = handler_mask ? offset + count_lanes_before(handler_mask) : rewriter->mapped_end;
    }
    for (; !handler_mask && offset < length; offset += count_lanes_before(handler_mask)) {
        if (LIKELY(!(handler_mask = map_vector(rewriter->stage, rewriter->in.chars + offset, length - offset,
                                               out + (offset - rewriter->index)))))
            continue;
        memcpy(rewriter->mapped, out + (offset - rewriter->index), LANES * sizeof *out);
        rewriter->mapped_end = offset + LANES, rewriter->handler_mask = handler_mask;
    }
    size_t mapped_count = min_size(offset, length) - rewriter->index;
    if (rewriter->in.spans)
        EXTEND(&rewriter->workspace->memory, rewriter->out->spans,
               rewriter->in.spans + rewriter->index - rewriter->span_lag, mapped_count);
    rewriter->quick_mapped_start = rewriter->index;
    rewriter->index += mapped_count;
    rewriter->out->chars.count += mapped_count;
}

/* `handle` must advance `rewriter->index`. */
INLINE void run_rewriter(Rewriter *rewriter, void (*handle)(Rewriter *)) {
    uint32_t mapped[2 * LANES];
    rewriter->mapped = mapped;
    while (rewriter->index < rewriter->in.length) {
        apply_quick_map(rewriter);
        if (rewriter->index < rewriter->in.length) handle(rewriter);
    }
    rewriter->mapped = NULL;
}
