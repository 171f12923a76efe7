/* The slow path from the unit buffer to ids. It tracks where each token came from, which is needed for
 * offsets, and to keep control tokens out of the model's output. */
#pragma once
#include "kernel/cache/fragment_cache.h"
#include "kernel/encode/alignment.h"
#include "kernel/input/special_policy.h"
#include "kernel/models/dispatch.h"

/* A cached payload is the number of pre-tokens, and then two values per token: its id, and three packed fields. */
enum { ALIGNMENT_HEADER_WORDS = 1, ALIGNMENT_FIELD_BITS = 10, BATCH_QUERIES = 192 };

typedef struct {
    uint32_t pre_token_count;
    bool is_cacheable;
} FragmentSummary;

/* Unigram and SentencePiece show an unknown token as the text that it stands for. */
INLINE bool uses_source_as_token_text(const Model *model, uint32_t id) {
    return id == model->unknown_id && (model->kind == MODEL_UNIGRAM || model->is_sentencepiece);
}

/* Queues the fragment's pre-tokens for the model, and makes their range its result. */
static void queue_pre_tokens(Workspace *workspace, Query *query, size_t chars_at_offset_zero) {
    uint32_t first = (uint32_t)workspace->scratch.models.pre_tokens.count;
    const Span *spans = fill_identity_spans(workspace, &workspace->scratch.pretokenizer.fragment, 0, query->length);
    pre_tokenize_fragment(workspace, query->start, query->length, spans, chars_at_offset_zero);
    query->result = (Span){first, (uint32_t)workspace->scratch.models.pre_tokens.count};
}

/* Fills `aligned_tokens` from a range of tokenized pre-tokens. */
static FragmentSummary align_tokens(Workspace *workspace, Span range, ModelMode mode) {
    const Model *model = MODEL(workspace);
    const ModelScratch *models = &workspace->scratch.models;
    FragmentSummary summary = {range.end - range.start, (range.end - range.start) >> ALIGNMENT_FIELD_BITS == 0};
    AlignedToken *first = SCRATCH_REUSE(encode.aligned_tokens, models->tokens.count), *out = first;
    for (uint32_t index = 0; index < summary.pre_token_count; index++) {
        const PreToken *pre_token = models->pre_tokens.data + range.start + index;
        summary.is_cacheable &= pre_token->is_cacheable;
        for (size_t offset = 0; offset < pre_token->token_count; offset++) {
            Token token = models->tokens.data[pre_token->first_token + offset];
            if (is_suppressed(workspace, mode, token.id) && (token.id = model->unknown_id) == NO_ID) continue;
            *out = (AlignedToken){token.id, {{token.start, token.end}, .word_index = index}};
            if (ends_past_pre_token(model, token.end)) summary.is_cacheable = false;
            else
                out->alignment.span =
                    join_spans(models->text.spans.data + pre_token->text_offset, token.start, token.end);
            if (uses_source_as_token_text(model, token.id)) {
                const uint32_t *chars = get_pre_token_chars(workspace, pre_token) + token.start;
                summary.is_cacheable = false;
                if (workspace->request.tracks_alignment)
                    store_token_text(workspace, &out->alignment, chars, token.end - token.start);
            }
            out++;
        }
    }
    workspace->scratch.encode.aligned_tokens.count = (size_t)(out - first);
    return summary;
}

static void store_aligned_tokens(Workspace *workspace, const Query *query, FragmentSummary summary) {
    const AlignedToken *token = workspace->scratch.encode.aligned_tokens.data;
    size_t count = ALIGNMENT_HEADER_WORDS + 2 * workspace->scratch.encode.aligned_tokens.count;
    uint32_t *payload = SCRATCH_REUSE(encode.packed_alignments, count);
    payload[0] = summary.pre_token_count;
    for (uint32_t *out = payload + ALIGNMENT_HEADER_WORDS; out < payload + count; out += 2, token++) {
        TokenAlignment alignment = token->alignment;
        out[0] = token->id, out[1] = (alignment.word_index << ALIGNMENT_FIELD_BITS | alignment.span.end)
                                         << ALIGNMENT_FIELD_BITS |
                                     alignment.span.start;
    }
    store_payload(workspace, query, (Payload){payload, count});
}

/* Fills `aligned_tokens` from a cached payload in `results`. */
INLINE FragmentSummary unpack_aligned_tokens(Workspace *workspace, Span range) {
    const uint32_t *payload = workspace->scratch.cache.results.data + range.start,
                   *values = payload + ALIGNMENT_HEADER_WORDS;
    const uint32_t mask = (uint32_t)make_low_mask(ALIGNMENT_FIELD_BITS);
    size_t count = (range.end - range.start - ALIGNMENT_HEADER_WORDS) / 2;
    AlignedToken *tokens = SCRATCH_REUSE(encode.aligned_tokens, count);
    for (size_t index = 0; index < count; index++, values += 2) {
        Span span = {values[1] & mask, values[1] >> ALIGNMENT_FIELD_BITS & mask};
        tokens[index] = (AlignedToken){values[0], {span, .word_index = values[1] >> 2 * ALIGNMENT_FIELD_BITS}};
    }
    workspace->scratch.encode.aligned_tokens.count = count;
    return (FragmentSummary){.pre_token_count = payload[0]};
}

/* The whole fragment has to be trusted, since a token's own span can be shifted onto its neighbors. */
static bool has_untrusted_control_token(Workspace *workspace, Text fragment) {
    const AlignedToken *token = workspace->scratch.encode.aligned_tokens.data;
    for (const AlignedToken *end = token + workspace->scratch.encode.aligned_tokens.count; token < end; token++) {
        if (!is_control_id(workspace->overlay, token->id)) continue;
        if (is_range_trusted(&workspace->request, get_source_range(fragment, 0, fragment.length), TRUST_ALL, false))
            return false;
        size_t start = min_size(token->alignment.span.start, fragment.length - 1);
        report_control_token(workspace, fragment.spans[start].start, token->id);
        return true;
    }
    return false;
}

/* The settings of one batch of queries. */
typedef struct {
    InputText input;
    size_t chars_at_offset_zero; /* the leading characters of the first fragment that come from offset 0 of the text */
    bool uses_cache;
} SlowBatch;

INLINE void finish_fragment(Workspace *workspace, Query *query, const SlowBatch *batch) {
    Text fragment = {NULL, workspace->scratch.buffer.spans.data + query->start - BUFFER_START, query->length};
    ModelMode mode = {.aligns_tokens = true, .token_limit = SIZE_MAX};
    FragmentSummary summary = query->is_cached ? unpack_aligned_tokens(workspace, query->result)
                                               : align_tokens(workspace, query->result, mode);
    if (summary.is_cacheable && batch->uses_cache) store_aligned_tokens(workspace, query, summary);
    if (must_check_model_output(workspace) && has_untrusted_control_token(workspace, fragment)) {
        mode.suppresses_control_tokens = true;
        clear_pre_tokens(workspace);
        queue_pre_tokens(workspace, query, batch->chars_at_offset_zero);
        tokenize_pre_tokens(workspace, mode);
        summary = align_tokens(workspace, query->result, mode);
    }
    workspace->progress.pre_token_count -= is_intra_split(workspace, query->start);
    emit_aligned_tokens(workspace, batch->input, fragment.spans);
    workspace->progress.pre_token_count += summary.pre_token_count;
}

/* Probes the cache for each query in [first, end), then tokenizes the misses as one batch. */
INLINE void encode_queries(Workspace *workspace, InputText input, Query *first, const Query *end) {
    const Model *model = MODEL(workspace);
    const Span *spans = workspace->scratch.buffer.spans.data + first->start - BUFFER_START;
    size_t chars_at_offset_zero = 0;
    while (model->has_text_start_prefix_stage && chars_at_offset_zero < first->length &&
           !spans[chars_at_offset_zero].start)
        chars_at_offset_zero++;
    SlowBatch batch = {input, chars_at_offset_zero, .uses_cache = !chars_at_offset_zero && !model->score_spans_text};
    clear_pre_tokens(workspace);
    workspace->scratch.cache.results.count = 0;
    for (Query *query = first; query < end; query++) {
        Payload payload =
            batch.uses_cache ? verify_hashed_entry(workspace, query, find_payload(workspace, query)) : (Payload){0};
        if ((query->is_cached = payload.data)) query->result = append_result(workspace, payload);
        else queue_pre_tokens(workspace, query, chars_at_offset_zero);
    }
    double *score = model->score_spans_text ? &workspace->progress.score : NULL;
    tokenize_pre_tokens(workspace, (ModelMode){.aligns_tokens = true, .score = score, .token_limit = SIZE_MAX});
    for (Query *query = first; query < end; query++) finish_fragment(workspace, query, &batch);
}

/* This path caches no fragment that a cumulative score runs through, so splits inside pre-tokens would only add
 * overhead. They are kept if control tokens may be suppressed, because suppression applies to a whole fragment. */
INLINE bool uses_intra_splits(const Workspace *workspace) {
    const Model *model = MODEL(workspace);
    return allows_intra_splits(model, workspace->request.tracks_alignment) && !model->score_spans_pre_token &&
           !(model->score_spans_text && !must_check_model_output(workspace));
}

/* The buffer holds one text run of `input`, with spans, and no added token. */
static void encode_buffer_slow(Workspace *workspace, InputText input) {
    const Model *model = MODEL(workspace);
    bool is_sequential =
        model->has_text_start_prefix_stage || model->score_spans_text || must_check_model_output(workspace);
    size_t fragment_count = split_buffer(workspace, uses_intra_splits(workspace));
    for (size_t first = 0; first < fragment_count; first += BATCH_QUERIES) {
        size_t count = min_size(BATCH_QUERIES, fragment_count - first), step = is_sequential ? 1 : count;
        const uint32_t *bounds = workspace->scratch.pretokenizer.bounds.data + first;
        Query *queries = SCRATCH_REUSE(cache.queries, count), *end = queries + count;
        grow_cache_if_full(workspace);
        for (Query *query = queries; query < end; query++, bounds++) {
            query->start = bounds[0], query->length = bounds[1] - bounds[0];
            query->is_hashed = !fits_key(workspace, query);
            prepare_query(workspace, query, CACHED_ALIGNMENTS);
        }
        for (Query *query = queries; query < end; query += step) encode_queries(workspace, input, query, query + step);
    }
}
