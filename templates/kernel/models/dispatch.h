/* Runs the model on the queued pre-tokens. The tokens of each follow those of the previous one. */
#pragma once
#include "kernel/models/bpe.h"
#include "kernel/models/unigram.h"
#include "kernel/models/word_level.h"
#include "kernel/models/wordpiece.h"

INLINE void clear_pre_tokens(Workspace *workspace) {
    ModelScratch *scratch = &workspace->scratch.models;
    scratch->pre_tokens.count = scratch->tokens.count = scratch->text.chars.count = scratch->text.spans.count = 0;
}

static void tokenize_pre_tokens(Workspace *workspace, ModelMode mode) {
    const Model *model = MODEL(workspace);
    const ModelScratch *scratch = &workspace->scratch.models;
    const bool may_have_long = scratch->text.chars.count > LONG_PRE_TOKEN;
    for (size_t index = 0, count; index < scratch->pre_tokens.count; index += count) {
        PreToken *first = scratch->pre_tokens.data + index;
        count = min_size(BATCH_PRE_TOKENS, scratch->pre_tokens.count - index);
        /* A long pre-token is a batch of its own. Its tokens may be truncated to `token_limit`, so they are never
         * cached. */
        for (size_t offset = 0; may_have_long && offset < count; offset++)
            if (first[offset].length > LONG_PRE_TOKEN) count = max_size(offset, 1), first[offset].is_cacheable = false;
        /* `mode.score` is the starting sum of the first pre-token. Each later one starts from zero. */
        if (index && mode.score) *mode.score = 0;
        if (model->kind == MODEL_BPE) tokenize_bpe(workspace, mode, first, count);
        else if (model->kind == MODEL_UNIGRAM) tokenize_unigram(workspace, mode, first, count);
        else if (model->kind == MODEL_WORDPIECE) tokenize_wordpiece(workspace, mode, first, count);
        else tokenize_word_level(workspace, first, count);
    }
}
