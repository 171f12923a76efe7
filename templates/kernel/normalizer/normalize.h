/* Runs the stages that rewrite text. */
#pragma once
#include "kernel/normalizer/grapheme_rules.h"
#include "kernel/normalizer/sentencepiece_rules.h"
#include "kernel/normalizer/unicode_form.h"
#include "kernel/tables/automaton.h"

INLINE bool is_space(const Model *model, uint32_t c) {
    return get_char_value(model->char_properties, c) & CHAR_PROPERTY_SPACE;
}

/* The first test is constant in a baked model, so the code for unused kinds is dropped. */
INLINE bool is_stage_kind(const Model *model, const Stage *stage, uint32_t kind) {
    return model->stage_kinds >> kind & 1 && stage->kind == kind;
}

INLINE void handle_map(Rewriter *rewriter) {
    const Stage *stage = rewriter->stage;
    const Text in = rewriter->in;
    TextBuffer *out = rewriter->out;
    size_t offset = rewriter->index;
    for (uint32_t entry;
         offset < in.length && (entry = get_char_value(stage->quick_map, in.chars[offset])) & QUICK_COMPLEX; offset++) {
        const uint32_t *string = stage->strings + (entry & QUICK_VALUE), count = *string++, c = in.chars[offset];
        uint32_t *chars = RESERVE(&rewriter->workspace->memory, out->chars, count);
        for (uint32_t index = 0; index < count; index++)
            chars[index] = string[index] == STRING_SELF ? c : string[index];
        out->chars.count += count;
        for (uint32_t index = 0; in.spans && index < count; index++)
            APPEND(&rewriter->workspace->memory, out->spans, in.spans[offset]);
    }
    rewriter->index = offset;
}

/* The replacement is inserted where a match ends, and takes the span of the preceding character. */
static void replace_matches_until(Rewriter *rewriter, size_t end) {
    Workspace *workspace = rewriter->workspace;
    uint16_t *marks = SCRATCH_REUSE(normalizer.match_marks, end - rewriter->index + 1);
    mark_matches(&rewriter->stage->automaton, slice_text(rewriter->in, rewriter->index, end), marks);
    for (;; rewriter->index++, marks++) {
        for (uint32_t index = 0; *marks & MARK_EDGE && index < rewriter->stage->length; index++)
            append_char(rewriter, rewriter->stage->content[index], rewriter->index - 1);
        if (rewriter->index == end) return;
        if (!(*marks & MARK_DROP)) append_char(rewriter, rewriter->in.chars[rewriter->index], rewriter->index);
    }
}

/* The contextual characters are those that a match can contain. */
static void handle_replace(Rewriter *rewriter) {
    size_t end = rewriter->index + 1;
    while (end < rewriter->in.length && get_quick_entry(rewriter, end) & QUICK_CONTEXTUAL) end++;
    replace_matches_until(rewriter, end);
}

static void rewrite_bytes(Rewriter *rewriter) {
    for (; rewriter->index < rewriter->in.length; rewriter->index++) {
        uint8_t bytes[4];
        for (unsigned index = 0, width = write_utf8(bytes, rewriter->in.chars[rewriter->index]); index < width; index++)
            append_char(rewriter, MODEL(rewriter->workspace)->byte_chars[bytes[index]], rewriter->index);
    }
}

static void rewrite_prefix(Rewriter *rewriter) {
    for (uint32_t index = 0; index < rewriter->stage->length; index++)
        append_char(rewriter, rewriter->stage->content[index], 0);
    EXTEND(&rewriter->workspace->memory, rewriter->out->chars, rewriter->in.chars, rewriter->in.length);
    if (!rewriter->in.spans) return;
    EXTEND(&rewriter->workspace->memory, rewriter->out->spans, rewriter->in.spans, rewriter->in.length);
    if (!rewriter->stage->length) rewriter->out->spans.data[0] = get_start_span(rewriter);
}

static Text strip_spaces(const Model *model, const Stage *stage, Text in, TextBounds bounds) {
    size_t start = 0, end = in.length;
    while (bounds.starts_text_run && stage->flags & STRIP_LEFT && start < end && is_space(model, in.chars[start]))
        start++;
    while (bounds.ends_text_run && stage->flags & STRIP_RIGHT && start < end && is_space(model, in.chars[end - 1]))
        end--;
    return slice_text(in, start, end);
}

INLINE bool needs_prefix(const StageContext *context, const Stage *stage, Text in) {
    if (!context->bounds.starts_text_run || (stage->flags & PREFIX_UNLESS_PRESENT && in.chars[0] == stage->content[0]))
        return false;
    return !(stage->flags & PREFIX_AT_TEXT_START) || (in.spans && in.spans[0].start < context->chars_at_offset_zero);
}

/* The result is in `out`, or is part of `in`. */
static Text run_stage(StageContext *context, const Stage *stage, Text in, TextBuffer *out) {
    const Model *model = MODEL(context->workspace);
    if (!in.length || (is_stage_kind(model, stage, STAGE_PREFIX) && !needs_prefix(context, stage, in))) return in;
    if (is_stage_kind(model, stage, STAGE_STRIP)) return strip_spaces(model, stage, in, context->bounds);
    Rewriter rewriter = start_rewriter(context, stage, in, out);
    if (is_stage_kind(model, stage, STAGE_MAP)) run_rewriter(&rewriter, handle_map);
    if (is_stage_kind(model, stage, STAGE_UNICODE_FORM)) run_rewriter(&rewriter, handle_unicode_form);
    if (is_stage_kind(model, stage, STAGE_GRAPHEME_RULES)) run_rewriter(&rewriter, handle_grapheme);
    if (is_stage_kind(model, stage, STAGE_SENTENCEPIECE)) rewrite_sentencepiece(&rewriter);
    if (is_stage_kind(model, stage, STAGE_PREFIX)) rewrite_prefix(&rewriter);
    if (is_stage_kind(model, stage, STAGE_BYTES)) rewrite_bytes(&rewriter);
    if (is_stage_kind(model, stage, STAGE_REPLACE)) {
        if (stage->quick_ascii) run_rewriter(&rewriter, handle_replace);
        else replace_matches_until(&rewriter, in.length);
    }
    return finish_rewriter(&rewriter);
}

INLINE Text run_stages(StageContext *context, const Stage *stages, size_t count, Text text) {
    TextBuffer *outputs = context->workspace->scratch.normalizer.stage_outputs;
    for (size_t index = 0; index < count; index++) text = run_stage(context, stages + index, text, outputs + index);
    return text;
}
