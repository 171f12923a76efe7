/* Finds the ids of the fragments that the probe missed. Each step runs for all of them before the next, and prefetches
 * what the next will read, so their waits for memory overlap. */
#pragma once
#include "kernel/cache/fragment_cache.h"
#include "kernel/encode/cumulative_score.h"

enum { PENDING_INDEX_SIZE = 512 };

/* The length of an unknown token must fit above its id: see `pack_id_with_unknown_count`. */
enum { MAX_UNKNOWN_LENGTH = 1000 };

/* Values of `Query.result.end` that are not offsets. With RESULT_SHARED, `start` is the index of the query that has
 * the result. With RESULT_NEEDS_SCORE, the fragment has to be tokenized from the actual cumulative score. */
enum { RESULT_SHARED = 0x7FFFFFFF, RESULT_NEEDS_SCORE = RESULT_SHARED - 1 };

INLINE Span get_final_result(const Query *queries, const Query *query) {
    uint32_t index = (uint32_t)(query - queries);
    return queries[select_u32(query->result.end == RESULT_SHARED, query->result.start, index)].result;
}

/* Adjacent added tokens form one fragment. */
static Span resolve_added_tokens(Workspace *workspace, const Query *query) {
    const U32List *results = &workspace->scratch.cache.results;
    uint32_t start = (uint32_t)results->count, count = query->length / 2;
    for (size_t index = 0; index < count; index++)
        SCRATCH_APPEND(cache.results,
                       decode_token_units(workspace->scratch.buffer.units.data + query->start + 2 * index));
    if (!query->is_hashed && count <= SLOT_PAYLOAD_WORDS)
        store_payload(workspace, query, (Payload){results->data + start, count});
    return (Span){start, start + count};
}

/* Whether a fragment is one unknown token, as is most text in a script that the model lacks. */
INLINE bool is_all_unknown(const Workspace *workspace, size_t start, size_t length) {
    const Model *model = MODEL(workspace);
    if (model->fallback_ids || model->unknown_is_error || length > MAX_UNKNOWN_LENGTH) return false;
    bool continues_pre_token = model->score_spans_pre_token && is_intra_split(workspace, start);
    if (!(model->score_spans_text && model->is_sentencepiece) && !continues_pre_token) return false;
    const uint16_t *units = workspace->scratch.buffer.units.data + start;
    for (const uint16_t *unit = units; unit < units + length; unit++)
        if (*unit == ' ' || *unit == SUPPLEMENTARY_UNIT || get_char_value(model->trie.codes, *unit)) return false;
    return is_single_pre_token(model, run_pre_token_dfa(&model->splitter, units, length));
}

INLINE Span resolve_as_one_unknown_token(Workspace *workspace, const Query *query) {
    const Model *model = MODEL(workspace);
    uint32_t ids[SLOT_PAYLOAD_WORDS + 1] = {
        pack_id_with_unknown_count(model, (Token){model->unknown_id, 0, query->length})};
    if (!query->is_hashed) store_payload(workspace, query, (Payload){ids, 1});
    return append_result(workspace, (Payload){ids, 1});
}

/* The probe reads only the primary slots of short keys. This resolves the queries that the rest of the cache has, and
 * lists the others in `uncached_queries`. */
INLINE void probe_missed_fragments(Workspace *workspace) {
    Query *queries = workspace->scratch.cache.queries.data;
    size_t count = workspace->scratch.cache.queries.count, uncached_count = 0, deferred_count = 0;
    uint32_t *uncached = SCRATCH_REUSE(encode.uncached_queries, count);
    uint32_t *deferred = SCRATCH_REUSE(encode.deferred_hits, count);
    for (Query *query = queries; query < queries + count; query++)
        if (UNLIKELY(query->is_hashed = !fits_key(workspace, query))) prepare_query(workspace, query, CACHED_IDS);
    for (uint32_t index = 0; index < count; index++) {
        Payload found = find_payload(workspace, queries + index);
        if (!found.data) {
            uncached[uncached_count++] = index;
        } else if (found.count <= SLOT_PAYLOAD_WORDS && !queries[index].is_hashed) {
            queries[index].result = append_result(workspace, found);
        } else {
            __builtin_prefetch(found.data), __builtin_prefetch(found.data + found.count - 1);
            deferred[deferred_count++] = index;
        }
    }
    for (const uint32_t *index = deferred; index < deferred + deferred_count; index++) {
        Payload found = verify_hashed_entry(workspace, queries + *index, find_payload(workspace, queries + *index));
        if (found.data) queries[*index].result = append_result(workspace, found);
        else uncached[uncached_count++] = *index;
    }
    workspace->scratch.encode.uncached_queries.count = uncached_count;
}

INLINE bool is_same_fragment(const Workspace *workspace, const Query *a, const Query *b) {
    const Model *model = MODEL(workspace);
    const UnitBuffer *buffer = &workspace->scratch.buffer;
    if (!is_same_key(read_key(a->key), b->key) || a->length != b->length) return false;
    if (a->is_hashed &&
        (buffer->has_supplementary ||
         memcmp(buffer->units.data + a->start, buffer->units.data + b->start, a->length * sizeof *buffer->units.data)))
        return false;
    if (!model->score_spans_pre_token && !model->dictionary.requires_whole_pre_token) return true;
    return is_intra_split(workspace, a->start) == is_intra_split(workspace, b->start) &&
           is_intra_split(workspace, a->start + a->length) == is_intra_split(workspace, b->start + b->length);
}

/* Queues a fragment for the model, unless the same one is pending already. An entry of `pending_by_slot` may be left
 * from an earlier batch, so it is clamped to the sentinel that follows `pending`, and then verified. */
INLINE Span queue_fragment(Workspace *workspace, uint32_t query_index) {
    const Model *model = MODEL(workspace);
    EncodeScratch *scratch = &workspace->scratch.encode;
    const Query *queries = workspace->scratch.cache.queries.data, *query = queries + query_index;
    if (UNLIKELY(workspace->scratch.buffer.classes.data[query->start] == NON_TEXT_CLASS))
        return resolve_added_tokens(workspace, query);
    if (is_all_unknown(workspace, query->start, query->length)) return resolve_as_one_unknown_token(workspace, query);
    if (has_cumulative_score(model) &&
        query->length > (model->score_spans_text ? MAX_SCORED_FRAGMENT_LENGTH : LONG_PRE_TOKEN))
        return (Span){0, RESULT_NEEDS_SCORE};
    uint32_t *pending_index = scratch->pending_by_slot.data + query->primary_index % PENDING_INDEX_SIZE;
    const PendingFragment *earlier = scratch->pending.data + min_size(*pending_index, scratch->pending.count);
    if (earlier->primary_index == query->primary_index &&
        is_same_fragment(workspace, queries + earlier->query_index, query))
        return (Span){earlier->query_index, RESULT_SHARED};
    *pending_index = (uint32_t)scratch->pending.count;
    PendingFragment *pending = scratch->pending.data + scratch->pending.count++;
    pending[0] =
        (PendingFragment){query_index, query->primary_index, (uint32_t)workspace->scratch.models.pre_tokens.count};
    pending[1].primary_index = UINT32_MAX;
    pre_tokenize_fragment(workspace, query->start, query->length, NULL, 0);
    return (Span){query_index, RESULT_SHARED};
}

INLINE void tokenize_pending_fragments(Workspace *workspace, size_t id_limit) {
    const ModelScratch *models = &workspace->scratch.models;
    EncodeScratch *scratch = &workspace->scratch.encode;
    tokenize_pre_tokens(workspace, (ModelMode){.token_limit = id_limit});
    SCRATCH_RESERVE(models.pre_tokens, 0);
    size_t token_count = models->tokens.count;
    uint32_t *ids = SCRATCH_RESERVE(cache.results, token_count),
             offset = (uint32_t)workspace->scratch.cache.results.count;
    for (size_t index = 0; index < token_count; index++)
        ids[index] = pack_id_with_unknown_count(MODEL(workspace), models->tokens.data[index]);
    workspace->scratch.cache.results.count += token_count;
    PendingFragment *end = scratch->pending.data + scratch->pending.count;
    end->first_pre_token = (uint32_t)models->pre_tokens.count;
    const PreToken *pre_token = models->pre_tokens.data;
    for (const PendingFragment *pending = scratch->pending.data; pending < end; pending++) {
        Query *query = workspace->scratch.cache.queries.data + pending->query_index;
        const PreToken *first = pre_token;
        bool is_cacheable = true;
        uint32_t count = 0;
        for (; pre_token < models->pre_tokens.data + pending[1].first_pre_token; pre_token++)
            count += pre_token->token_count, is_cacheable &= pre_token->is_cacheable;
        query->result = (Span){offset, offset + count};
        if (!is_score_independent(workspace, query->start, first, pre_token)) query->result.end = RESULT_NEEDS_SCORE;
        else if (is_cacheable) store_payload(workspace, query, (Payload){ids, count});
        ids += count, offset += count;
    }
}

/* Sets the result of each query. */
OUT_OF_LINE void resolve_misses(Workspace *workspace, size_t id_limit) {
    EncodeScratch *scratch = &workspace->scratch.encode;
    SCRATCH_REUSE(cache.results, 1);
    probe_missed_fragments(workspace);
    const U32List uncached = scratch->uncached_queries;
    if (!uncached.count) return;
    if (!scratch->pending_by_slot.data)
        memset(SCRATCH_REUSE(encode.pending_by_slot, PENDING_INDEX_SIZE), 0, PENDING_INDEX_SIZE * sizeof(uint32_t));
    SCRATCH_REUSE(encode.pending, uncached.count + 1)->primary_index = UINT32_MAX;
    clear_pre_tokens(workspace);
    for (const uint32_t *index = uncached.data; index < uncached.data + uncached.count; index++)
        workspace->scratch.cache.queries.data[*index].result = queue_fragment(workspace, *index);
    if (scratch->pending.count) tokenize_pending_fragments(workspace, id_limit);
}
