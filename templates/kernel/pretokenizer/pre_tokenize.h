/* The unoptimized pre-tokenizer: divides text into pre-tokens, stage by stage. */
#pragma once
#include "kernel/normalizer/normalize.h"

typedef struct {
    Workspace *workspace;
    size_t chars_at_offset_zero; /* see StageContext */
    size_t continuation_index;   /* of the pre-token that began before this text, and so gets no prefix; or SIZE_MAX */
} PreTokenizerRun;

/* Returns where to write the characters. */
INLINE uint32_t *begin_pre_token(Workspace *workspace, size_t length) {
    if (workspace->scratch.models.text.chars.count + length > 2 * MAX_UNPARTITIONED_CHARS)
        throw_failure(&workspace->memory, STATUS_TOO_LONG, 0, 0);
    return SCRATCH_RESERVE(models.text.chars, length + 1);
}

INLINE void end_pre_token(Workspace *workspace, size_t length) {
    U32List *chars = &workspace->scratch.models.text.chars;
    size_t offset = chars->count;
    chars->data[offset + length] = 0;
    chars->count += length + 1;
    PreToken *pre_token = SCRATCH_RESERVE(models.pre_tokens, 1);
    pre_token->text_offset = (uint32_t)offset, pre_token->length = (uint32_t)length;
    pre_token->is_whole = pre_token->is_cacheable = true;
    workspace->scratch.models.pre_tokens.count++;
}

INLINE void append_pre_token(Workspace *workspace, Text text) {
    uint32_t *chars = begin_pre_token(workspace, text.length);
    size_t copied = 0;
    do memcpy(chars + copied, text.chars + copied, 16 * sizeof *chars);
    while ((copied += 16) < text.length);
    end_pre_token(workspace, text.length);
    if (!text.spans) return;
    SCRATCH_EXTEND(models.text.spans, text.spans, text.length);
    SCRATCH_APPEND(models.text.spans, (Span){0});
}

static void pre_tokenize_from_stage(const PreTokenizerRun *run, size_t stage_index, Text text);

static void split_by_regex(const PreTokenizerRun *run, size_t stage_index, Text text) {
    Workspace *workspace = run->workspace;
    uint16_t *marks = SCRATCH_REUSE(pretokenizer.match_marks[stage_index], text.length + 1);
    mark_matches(&MODEL(workspace)->pre_tokenizer[stage_index].automaton, text, marks);
    for (size_t start = 0, end; start < text.length; start = end) {
        for (end = start + 1; end < text.length && !(marks[end] & MARK_EDGE);) end++;
        if (!(marks[start] & MARK_DROP)) pre_tokenize_from_stage(run, stage_index + 1, slice_text(text, start, end));
    }
}

/* A character of script 0 joins the preceding pre-token, and is dropped if there is none. */
static void split_by_script(const PreTokenizerRun *run, size_t stage_index, Text text) {
    CharMap scripts = MODEL(run->workspace)->pre_tokenizer[stage_index].properties;
    uint32_t current = 0;
    size_t start = 0;
    for (size_t index = 0; index < text.length; index++) {
        uint32_t script = get_char_value(scripts, text.chars[index]);
        if (!script || script == current) continue;
        if (current) pre_tokenize_from_stage(run, stage_index + 1, slice_text(text, start, index));
        current = script, start = index;
    }
    if (current) pre_tokenize_from_stage(run, stage_index + 1, slice_text(text, start, text.length));
}

static void pre_tokenize_from_stage(const PreTokenizerRun *run, size_t stage_index, Text text) {
    Workspace *workspace = run->workspace;
    const Model *model = MODEL(workspace);
    if (stage_index >= model->pre_tokenizer_count) {
        append_pre_token(workspace, text);
        return;
    }
    const Stage *stage = model->pre_tokenizer + stage_index;
    if (is_stage_kind(model, stage, STAGE_SPLIT)) split_by_regex(run, stage_index, text);
    else if (is_stage_kind(model, stage, STAGE_SCRIPTS)) split_by_script(run, stage_index, text);
    else if (is_stage_kind(model, stage, STAGE_FIXED_LENGTH)) {
        for (size_t start = 0; start < text.length; start += stage->length)
            pre_tokenize_from_stage(run, stage_index + 1,
                                    slice_text(text, start, min_size(text.length, start + stage->length)));
    } else {
        TextBuffer *out = workspace->scratch.normalizer.stage_outputs + model->normalizer_count + stage_index;
        TextBounds bounds = {.starts_text_run = workspace->scratch.models.pre_tokens.count != run->continuation_index,
                             .ends_text_run = true};
        StageContext context = {workspace, bounds, .chars_at_offset_zero = run->chars_at_offset_zero};
        pre_tokenize_from_stage(run, stage_index + 1, run_stage(&context, stage, text, out));
    }
}
