/* Turns a fragment of the unit buffer back into code points, and into pre-tokens for the model. */
#pragma once
#include "kernel/pretokenizer/pre_tokenize.h"
#include "kernel/pretokenizer/split_points.h"

/* A loop of constant length, which compilers vectorize. */
INLINE void restore_16_chars(uint32_t *restrict chars, const uint16_t *restrict units, uint32_t space_replacement) {
    for (uint32_t index = 0; index < 16; index++) {
        uint32_t unit = units[index];
        chars[index] = unit == ' ' ? space_replacement : unit;
    }
}

INLINE void restore_chars(const Workspace *workspace, uint32_t *chars, size_t start, size_t length) {
    const UnitBuffer *buffer = &workspace->scratch.buffer;
    const uint16_t *units = buffer->units.data + start;
    size_t restored = 0;
    do restore_16_chars(chars + restored, units + restored, MODEL(workspace)->space_replacement);
    while ((restored += 16) < length);
    for (size_t index = 0; UNLIKELY(buffer->has_supplementary) && index < length; index++)
        if (units[index] == SUPPLEMENTARY_UNIT) chars[index] = buffer->supplementary.data[start + index];
}

/* Returns the characters of a fragment as the pre-tokenizer sees them. They are valid until the next call. */
INLINE Text copy_fragment(Workspace *workspace, size_t start, size_t length) {
    uint32_t *chars = SCRATCH_REUSE(pretokenizer.fragment.chars, length);
    restore_chars(workspace, chars, start, length);
    return (Text){chars, NULL, length};
}

/* The pre-tokenizer drops the first `dropped_count` units, and its first `stage_count` stages leave the rest unchanged.
 */
typedef struct {
    size_t dropped_count, stage_count;
} DfaResult;

/* Most fragments are one pre-token, perhaps after some dropped spaces, and one forward pass can prove it. */
INLINE DfaResult run_pre_token_dfa(const Splitter *splitter, const uint16_t *units, size_t length) {
    size_t start = 0, state = splitter->dfa_start;
    if (!splitter->dfa_stage_count) return (DfaResult){0};
    while (start < length && splitter->dfa_classes[units[start]] < splitter->dropped_class_count) start++;
    for (size_t index = start; index < length; index++)
        state = (splitter->dfa_transitions + splitter->dfa_classes[units[index]])[state];
    return (DfaResult){start,
                       splitter->dfa_transitions[state + splitter->dfa_class_count] ? splitter->dfa_stage_count : 0};
}

/* Whether all that the remaining stages do is to prepend `dfa_prefix`. */
INLINE bool needs_only_prefix(const Model *model, DfaResult dfa) {
    return model->splitter.dfa_prefix && dfa.stage_count;
}

INLINE bool is_single_pre_token(const Model *model, DfaResult dfa) {
    return needs_only_prefix(model, dfa) || dfa.stage_count == model->pre_tokenizer_count;
}

/* Appends the pre-tokens of the units [start, start + length), with `spans` unless that is null. For
 * `chars_at_offset_zero`, see StageContext. */
INLINE void pre_tokenize_fragment(Workspace *workspace, size_t start, size_t length, const Span *spans,
                                  size_t chars_at_offset_zero) {
    const Model *model = MODEL(workspace);
    __auto_type pre_tokens = &workspace->scratch.models.pre_tokens;
    DfaResult dfa = run_pre_token_dfa(&model->splitter, workspace->scratch.buffer.units.data + start, length);
    size_t first = pre_tokens->count, kept_count = length - dfa.dropped_count;
    if (!kept_count) return;
    bool is_continuation = model->score_spans_pre_token && is_intra_split(workspace, start);
    if (is_single_pre_token(model, dfa) && !spans) {
        size_t prefix_length = needs_only_prefix(model, dfa) & !is_continuation;
        uint32_t *chars = begin_pre_token(workspace, prefix_length + kept_count);
        if (model->splitter.dfa_prefix) chars[0] = model->splitter.dfa_prefix;
        restore_chars(workspace, chars + prefix_length, start + dfa.dropped_count, kept_count);
        end_pre_token(workspace, prefix_length + kept_count);
    } else {
        Text text = copy_fragment(workspace, start + dfa.dropped_count, kept_count);
        text.spans = spans ? spans + dfa.dropped_count : NULL;
        PreTokenizerRun run = {workspace, chars_at_offset_zero, is_continuation ? first : SIZE_MAX};
        pre_tokenize_from_stage(&run, dfa.stage_count, text);
    }
    /* Only the dictionary reads `is_whole`. */
    if (first == pre_tokens->count || !model->dictionary.requires_whole_pre_token) return;
    pre_tokens->data[first].is_whole = !is_intra_split(workspace, start);
    pre_tokens->data[pre_tokens->count - 1].is_whole &= !is_intra_split(workspace, start + length);
}
