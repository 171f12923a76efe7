/* NFC, NFD, NFKC and NFKD. Each run that the quick map cannot handle is decomposed, reordered and, if the form says
 * so, composed. */
#pragma once
#include "kernel/normalizer/rewriter.h"

INLINE uint32_t get_combining_class_rank(const Stage *stage, uint32_t c) {
    return get_char_value(stage->properties, c) & FORM_COMBINING_CLASS;
}

/* A stable sort of one run of combining marks, in linear time. */
static void sort_combining_marks(Workspace *workspace, const Stage *stage, AlignedChar *chars, size_t count) {
    size_t offsets[FORM_COMBINING_CLASS + 2] = {0};
    AlignedChar *sorted = SCRATCH_REUSE(normalizer.sorted, count);
    for (size_t index = 0; index < count; index++) offsets[get_combining_class_rank(stage, chars[index].c) + 1]++;
    for (size_t order = 1; order <= FORM_COMBINING_CLASS; order++) offsets[order] += offsets[order - 1];
    for (size_t index = 0; index < count; index++)
        sorted[offsets[get_combining_class_rank(stage, chars[index].c)]++] = chars[index];
    memcpy(chars, sorted, count * sizeof *chars);
}

static void reorder_chars(Workspace *workspace, const Stage *stage, AlignedChar *chars, size_t count) {
    size_t run_start = 0;
    uint32_t previous = 0;
    bool is_ordered = true;
    for (size_t index = 0; index <= count; index++) {
        uint32_t order = index < count ? get_combining_class_rank(stage, chars[index].c) : 0;
        if (!order) {
            if (!is_ordered) sort_combining_marks(workspace, stage, chars + run_start, index - run_start);
            run_start = index + 1, is_ordered = true;
        } else if (order < previous) is_ordered = false;
        previous = order;
    }
}

static uint32_t find_composition(const Stage *stage, uint32_t first, uint32_t second) {
    uint64_t pair = (uint64_t)first << 21 | second;
    const uint64_t *entry = stage->compositions;
    for (size_t remaining = stage->composition_count; remaining > 1; remaining -= remaining / 2)
        entry += entry[remaining / 2] >> 21 <= pair ? remaining / 2 : 0;
    return *entry >> 21 == pair ? *entry & 0x1FFFFF : 0;
}

static size_t compose_chars(const Stage *stage, AlignedChar *chars, size_t count) {
    size_t out_count = 0;
    AlignedChar *starter = NULL;
    uint32_t last_order = 0;
    for (size_t index = 0; index < count; index++) {
        AlignedChar current = chars[index];
        uint32_t properties = get_char_value(stage->properties, current.c), order = properties & FORM_COMBINING_CLASS;
        bool can_compose = starter && properties & FORM_COMBINES_BACKWARD && (!last_order || last_order < order);
        uint32_t composed = can_compose ? find_composition(stage, starter->c, current.c) : 0;
        if (composed) {
            *starter = (AlignedChar){composed, starter->alignment_delta + current.alignment_delta - 1};
            continue;
        }
        if (!order) starter = chars + out_count;
        last_order = order;
        chars[out_count++] = current;
    }
    return out_count;
}

static void handle_unicode_form(Rewriter *rewriter) {
    Workspace *workspace = rewriter->workspace;
    const Stage *stage = rewriter->stage;
    size_t end = rewriter->index + 1;
    while (end < rewriter->in.length && get_quick_entry(rewriter, end) & QUICK_COMPLEX) end++;
    if (stage->flags & FORM_COMPOSES) rewind_last_char(rewriter);

    workspace->scratch.normalizer.decomposed.count = 0;
    for (size_t index = rewriter->index; index < end; index++) {
        uint32_t c = rewriter->in.chars[index],
                 string_offset = get_char_value(stage->properties, c) >> FORM_STRING_SHIFT;
        if (!string_offset) SCRATCH_APPEND(normalizer.decomposed, (AlignedChar){c, 0});
        for (uint32_t part = 0; part < stage->strings[string_offset]; part++)
            SCRATCH_APPEND(normalizer.decomposed, (AlignedChar){stage->strings[string_offset + 1 + part], part > 0});
    }
    AlignedChar *chars = workspace->scratch.normalizer.decomposed.data;
    size_t count = workspace->scratch.normalizer.decomposed.count;
    reorder_chars(workspace, stage, chars, count);
    if (stage->flags & FORM_COMPOSES) count = compose_chars(stage, chars, count);
    for (size_t index = 0, source = rewriter->index; index < count; index++) {
        append_char(rewriter, chars[index].c, chars[index].alignment_delta > 0 ? source - 1 : source);
        source += (size_t)(1 - chars[index].alignment_delta);
    }
    rewriter->index = end;
}
