/* Unigram: the path of pieces with the best sum of scores. */
#pragma once
#include "kernel/models/lattice.h"

/* `tokenizers` joins a run of unknown characters, and looks the whole run up again. */
static void append_unknown_run(Workspace *workspace, const PreToken *pre_token, size_t start, size_t end) {
    const Model *model = MODEL(workspace);
    TrieMatch match = match_longest_key(&model->trie, get_pre_token_chars(workspace, pre_token) + start, end - start);
    if (match.length == end - start) append_token(workspace, match.id, start, end);
    else if (!append_byte_fallback(workspace, pre_token, start, end))
        append_token(workspace, model->unknown_id, start, end);
}

/* Returns the points on the best paths, in order. Those of each pre-token are followed by the start of the next. */
INLINE const uint32_t *trace_paths(Workspace *workspace) {
    const LatticePoint *points = workspace->scratch.models.unigram.points.data;
    uint32_t last = (uint32_t)workspace->scratch.models.unigram.points.count - 1;
    uint32_t *path = SCRATCH_REUSE(models.unigram.path, last) + last;
    for (uint32_t end = last; end; end = points[end].start) {
        __builtin_prefetch(MODEL(workspace)->trie.ids + (points[end].node == PRE_TOKEN_START ? 0 : points[end].node));
        *--path = end;
    }
    return path;
}

INLINE uint32_t get_point_id(const Model *model, const LatticePoint *point) {
    return point->node == PRE_TOKEN_START ? PRE_TOKEN_START : model->trie.ids[point->node];
}

/* Any other path last joins the best one at some point, by another edge, so its score is lower by at least that point's
 * margin. */
INLINE double update_margin(double margin, const LatticePoint *point) {
    double point_margin = point->score - point->second_score;
    return point_margin < margin ? point_margin : margin;
}

/* Appends the tokens of a pre-token that starts at `first_point`, and returns the path of the next. The margin is 0 if
 * the cumulative score cannot be recomputed from the tokens. */
INLINE const uint32_t *follow_path(Workspace *workspace, PreToken *pre_token, uint32_t first_point,
                                   const uint32_t *path) {
    const Model *model = MODEL(workspace);
    const LatticePoint *points = workspace->scratch.models.unigram.points.data;
    double margin = INFINITY;
    for (uint32_t start = 0, id; (id = get_point_id(model, points + *path)) != PRE_TOKEN_START;
         start = *path++ - first_point) {
        margin = update_margin(margin, points + *path);
        if (LIKELY(id != model->unknown_id)) {
            append_token(workspace, id, start, *path - first_point);
        } else if (model->is_sentencepiece) {
            append_sentencepiece_unknown(workspace, pre_token, start, *path - first_point);
        } else {
            while (get_point_id(model, points + path[1]) == model->unknown_id)
                margin = update_margin(margin, points + *++path);
            append_unknown_run(workspace, pre_token, start, *path - first_point);
            if (model->score_spans_text) margin = 0;
        }
    }
    pre_token->margin = margin;
    return path + 1;
}

/* With no match, the id is the root's, which is the unknown token. */
INLINE uint32_t find_piece_id(const Model *model, const uint32_t *chars, size_t length) {
    return match_longest_key(&model->trie, chars, length).id;
}

OUT_OF_LINE void tokenize_long_unigram(Workspace *workspace, ModelMode mode, PreToken *pre_token) {
    const Model *model = MODEL(workspace);
    const uint32_t *chars = get_pre_token_chars(workspace, pre_token);
    const uint16_t *piece_lengths = search_long_lattice(workspace, mode, pre_token);
    begin_tokens(workspace, pre_token);
    for (size_t start = 0, end; start < pre_token->length && count_tokens(workspace, pre_token) < mode.token_limit;
         start = end) {
        end = start + piece_lengths[start];
        uint32_t id = find_piece_id(model, chars + start, end - start);
        if (id != model->unknown_id) {
            append_token(workspace, id, start, end);
        } else if (model->is_sentencepiece) {
            append_sentencepiece_unknown(workspace, pre_token, start, end);
        } else {
            while (end < pre_token->length && find_piece_id(model, chars + end, piece_lengths[end]) == id)
                end += piece_lengths[end];
            append_unknown_run(workspace, pre_token, start, end);
        }
    }
    end_tokens(workspace, pre_token);
    pre_token->margin = 0;
}

static void tokenize_unigram(Workspace *workspace, ModelMode mode, PreToken *pre_tokens, size_t count) {
    if (pre_tokens->length > LONG_PRE_TOKEN) {
        tokenize_long_unigram(workspace, mode, pre_tokens);
        return;
    }
    search_lattice(workspace, mode, pre_tokens, count);
    const LatticePoint *points = workspace->scratch.models.unigram.points.data;
    size_t point_count = workspace->scratch.models.unigram.points.count;
    for (size_t index = 0; MODEL(workspace)->unknown_is_error && index < point_count; index++)
        if (points[index].node == TRIE_ROOT) require_unknown_id(workspace);
    if (mode.score) *mode.score = points[point_count - 2].score;
    const uint32_t *path = trace_paths(workspace);
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        begin_tokens(workspace, pre_token);
        path = follow_path(workspace, pre_token, pre_token->text_offset - pre_tokens->text_offset, path);
        end_tokens(workspace, pre_token);
    }
}
