/* Makes caching exact for Unigram, whose search adds scores to a cumulative floating-point sum. The sum's rounding can
 * decide a near tie, so the tokens of a fragment can depend on the text before it.
 *
 * Invariant: a fragment is cached only if its best path, found from a sum of zero, is the best from every possible sum.
 * Each of the at most n additions along a path is off by at most half an ulp of the sum, whether it starts from zero or
 * not. So the difference between two paths moves by at most 2n ulps, and a larger margin preserves the best path. Any
 * other fragment is tokenized from the actual cumulative score.
 *
 * With no pre-tokenizer (`score_spans_text`), the sum runs through the whole text. It is kept current by adding the
 * score of each id, and a batch is encoded again if it passed the bound that the ulp was taken from. With a
 * pre-tokenizer
 * (`score_spans_pre_token`), it restarts at each pre-token, so it has a static bound, and is computed only on demand.
 */
#pragma once
#include "kernel/models/dispatch.h"
#include "kernel/pretokenizer/fragments.h"

/* With `score_spans_text`, longer fragments are never cached. */
enum { MAX_SCORED_FRAGMENT_LENGTH = 32 };

/* If the absolute score exceeds this, an ulp exceeds `get_score_ulp`, or SentencePiece resets its sum. */
INLINE double get_max_score(const Model *model) { return model->is_sentencepiece ? RESET_THRESHOLD : 0x1p30; }

/* compiler/analysis/pre_token_models.py requires a margin that is sufficient for each value that this returns. */
INLINE double get_score_ulp(const Model *model) {
    if (model->score_spans_pre_token) return 2.0 * MAX_UNPARTITIONED_CHARS * model->score_bound * 0x1p-52;
    return model->is_sentencepiece ? 0x1p-7 : 0x1p-22;
}

/* Whether the fragment at `start`, whose pre-tokens are [first, end), has the same ids wherever it occurs. */
INLINE bool is_score_independent(const Workspace *workspace, size_t start, const PreToken *first, const PreToken *end) {
    const Model *model = MODEL(workspace);
    if (!has_cumulative_score(model) || first == end) return true;
    uint8_t first_class = workspace->scratch.buffer.classes.data[start];
    bool starts_from_zero =
        model->score_spans_pre_token && !(model->splitter.classes_after_intra_split >> first_class & 1);
    return starts_from_zero | (first->margin > 2.001 * first->length * get_score_ulp(model));
}

/* How far `score` may move before a cached fragment could take it past the maximum. */
INLINE double get_remaining_score_range(const Model *model, double score) {
    return get_max_score(model) - MAX_SCORED_FRAGMENT_LENGTH * model->score_bound - fabs(score);
}

/* A SentencePiece token that stands for unknown characters scores once for each. That count, plus one, is stored above
 * its id. */
INLINE uint32_t pack_id_with_unknown_count(const Model *model, Token token) {
    if (!model->score_spans_text || !model->is_sentencepiece) return token.id;
    bool is_unknown = model->fallback_ids ? model->piece_types[token.id] == PIECE_BYTE : token.id == model->unknown_id;
    return token.id | (is_unknown ? 1 + token.end - token.start : 0) << ID_BITS;
}

/* Copies the results of `pack_id_with_unknown_count` as plain ids, and adds their scores. Returns false if the sum left
 * the range that the cache needs.
 */
INLINE bool unpack_ids_and_add_scores(Workspace *workspace, uint32_t *out, const uint32_t *ids, size_t count) {
    const Model *model = MODEL(workspace);
    double score = workspace->progress.score, max_abs_score = fabs(score);
    float float_score = (float)score;
    for (size_t index = 0; index < count; index++) {
        uint32_t id = out[index] = ids[index] & NO_ID, unknown_count = ids[index] >> ID_BITS;
        if (!model->is_sentencepiece) score += model->scores[id];
        else if (!unknown_count) float_score += (float)model->scores[id];
        else
            while (--unknown_count) float_score += (float)model->trie.nodes[TRIE_ROOT].score;
        if (model->is_sentencepiece) score = float_score;
        max_abs_score = fabs(score) > max_abs_score ? fabs(score) : max_abs_score;
    }
    workspace->progress.score = score;
    return !count || get_remaining_score_range(model, max_abs_score) > 0;
}

static void tokenize_from_score(Workspace *workspace, size_t start, size_t end, size_t token_limit) {
    if (MODEL(workspace)->score_spans_pre_token && !is_intra_split(workspace, start)) workspace->progress.score = 0;
    clear_pre_tokens(workspace);
    pre_tokenize_fragment(workspace, start, end - start, NULL, 0);
    tokenize_pre_tokens(workspace, (ModelMode){.score = &workspace->progress.score, .token_limit = token_limit});
}

/* Computes the sum at the fragment that begins at `start`. It resumes from the start of that pre-token, or from the
 * last fragment that needed the sum if that is nearer, so no text is searched for its sum twice. */
INLINE void advance_score(Workspace *workspace, size_t start) {
    const uint32_t *bounds = workspace->scratch.pretokenizer.bounds.data;
    size_t first = workspace->progress.score_resume_index, target = first;
    while (bounds[target] < start) target++;
    size_t from = target;
    while (from > first && is_intra_split(workspace, bounds[from])) from--;
    if (from < target) tokenize_from_score(workspace, bounds[from], bounds[target], 1);
    workspace->progress.score_resume_index = target + 1;
}

/* Appends the ids of the units [start, end), tokenized from the actual cumulative score. */
static void encode_from_score(Workspace *workspace, size_t start, size_t end, size_t id_limit) {
    if (MODEL(workspace)->score_spans_pre_token) advance_score(workspace, start);
    tokenize_from_score(workspace, start, end, id_limit);
    size_t count = workspace->scratch.models.tokens.count;
    uint32_t *ids = SCRATCH_RESERVE(output.ids, count);
    for (size_t index = 0; index < count; index++) ids[index] = workspace->scratch.models.tokens.data[index].id;
    workspace->scratch.output.ids.count += count;
}
