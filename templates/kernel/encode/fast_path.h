/* The fast path from the unit buffer to ids: probes every fragment, resolves the misses as a batch, and splices their
 * ids in among the hits. */
#pragma once
#include "kernel/cache/probe.h"
#include "kernel/encode/misses.h"
#include "kernel/input/special_policy.h"

/* A batch ends at BATCH_MISSES misses, which are enough to tokenize together, or at BATCH_HIT_IDS ids, which fit the
 * CPU's first-level cache. */
enum { BATCH_MISSES = 192, BATCH_HIT_IDS = 4096 };

/* In ids: enough that most runs of hits, and most results of a miss, are copied as one chunk. */
enum { HIT_RUN_CHUNK_IDS = 64, MISS_RESULT_CHUNK_IDS = 8 };

enum { MIN_FRAGMENTS_TO_PREFAULT_TABLES = 128 };

/* Returns the end of what it wrote, or null if `out` is null or the cumulative score is too large for cached ids. */
INLINE uint32_t *append_ids(Workspace *workspace, uint32_t *out, const uint32_t *ids, size_t count, size_t chunk_size) {
    if (MODEL(workspace)->score_spans_text)
        return out && unpack_ids_and_add_scores(workspace, out, ids, count) ? out + count : NULL;
    copy_ids(out, ids, count, chunk_size);
    return out + count;
}

/* Returns false if the cumulative score exceeds the range in which cached ids are valid. */
INLINE bool interleave_ids(Workspace *workspace, size_t id_limit) {
    const bool has_score = has_cumulative_score(MODEL(workspace));
    const CacheScratch *scratch = &workspace->scratch.cache;
    const uint32_t *hits = scratch->hit_ids.data, *results = scratch->results.data;
    Query *queries = scratch->queries.data, *end = queries + scratch->queries.count;
    U32List *ids = &workspace->scratch.output.ids;
    size_t copied_count = 0, capacity = scratch->hit_ids.count;
    for (Query *query = queries; query < end; query++) {
        Span result = query->result = get_final_result(queries, query);
        capacity += has_score && result.end == RESULT_NEEDS_SCORE ? 0 : result.end - result.start;
    }
    uint32_t *out = SCRATCH_RESERVE(output.ids, capacity);
    for (const Query *query = queries; query < end; copied_count = query++->output_index) {
        Span result = query->result;
        out = append_ids(workspace, out, hits + copied_count, query->output_index - copied_count, HIT_RUN_CHUNK_IDS);
        if (!has_score || result.end != RESULT_NEEDS_SCORE) {
            out = append_ids(workspace, out, results + result.start, result.end - result.start, MISS_RESULT_CHUNK_IDS);
        } else if (out) {
            ids->count = (size_t)(out - ids->data);
            encode_from_score(workspace, query->start, query->start + query->length, id_limit);
            out = SCRATCH_RESERVE(output.ids, capacity);
        }
    }
    out = append_ids(workspace, out, hits + copied_count, scratch->hit_ids.count - copied_count, HIT_RUN_CHUNK_IDS);
    if (has_score && !out) return false;
    ids->count = (size_t)(out - ids->data);
    return true;
}

/* Batches shrink as a text's cumulative score nears its limit, so that little has to be encoded again. */
INLINE size_t get_max_batch_fragments(const Workspace *workspace) {
    const Model *model = MODEL(workspace);
    if (!model->score_spans_text) return SIZE_MAX;
    double count = get_remaining_score_range(model, workspace->progress.score) / model->score_bound;
    return count >= PROBE_FRAGMENTS ? PROBE_FRAGMENTS : count >= 16 ? (size_t)count : 16;
}

/* Returns the number of fragments that it probed. */
INLINE size_t probe_batch(Workspace *workspace, const uint32_t *bounds, size_t max_count) {
    CacheScratch *scratch = &workspace->scratch.cache;
    size_t probed = 0, max_probe_count = min_size(max_count, PROBE_FRAGMENTS);
    SCRATCH_REUSE(cache.hit_ids, BATCH_HIT_IDS + RECORD_PADDING * max_probe_count);
    SCRATCH_REUSE(cache.queries, BATCH_MISSES + max_probe_count);
    do {
        size_t count = min_size(max_count - probed, PROBE_FRAGMENTS);
        probe_fragments(workspace, bounds + probed, count);
        probed += count;
    } while (probed < max_count && scratch->queries.count < BATCH_MISSES && scratch->hit_ids.count < BATCH_HIT_IDS);
    return probed;
}

/* A long text accesses these tables randomly, and one system call maps them faster than a page fault each 64 KB would.
 */
OUT_OF_LINE void prefault_tables(const Model *model) {
    static _Atomic(const Model *) populated;
    if (populated == model) return;
    populated = model;
    const VocabularyTable *table = &model->vocabulary_table;
    if (table->slots) populate_read_only_pages(table->slots, (size_t)VOCABULARY_SLOT_BYTES << table->slot_bits);
    if (model->kind == MODEL_BPE) {
        populate_read_only_pages(model->merges.buckets, sizeof *model->merges.buckets << model->merges.bucket_bits);
        populate_read_only_pages(model->merges.entries, sizeof *model->merges.entries << model->merges.slot_bits);
    } else if (model->trie.nodes) {
        populate_read_only_pages(model->trie.nodes, model->trie.node_count * sizeof *model->trie.nodes);
        populate_read_only_pages(model->trie.ids, model->trie.node_count * sizeof *model->trie.ids);
    }
}

/* The buffer must not be empty. A very long pre-token may yield only its first `id_limit` ids. */
static void encode_buffer_fast(Workspace *workspace, size_t id_limit) {
    size_t remaining = split_buffer(workspace, true);
    if (remaining > MIN_FRAGMENTS_TO_PREFAULT_TABLES) prefault_tables(MODEL(workspace));
    if (must_check_model_output(workspace)) id_limit = SIZE_MAX;
    workspace->progress.score_resume_index = 0;
    for (const uint32_t *bounds = workspace->scratch.pretokenizer.bounds.data; remaining;) {
        grow_cache_if_full(workspace);
        size_t count = probe_batch(workspace, bounds, min_size(get_max_batch_fragments(workspace), remaining));
        size_t first_id = workspace->scratch.output.ids.count;
        double score = workspace->progress.score;
        if (workspace->scratch.cache.queries.count) resolve_misses(workspace, id_limit);
        if (!interleave_ids(workspace, id_limit)) {
            workspace->scratch.output.ids.count = first_id, workspace->progress.score = score;
            encode_from_score(workspace, bounds[0], bounds[count], id_limit);
        }
        bounds += count, remaining -= count;
    }
}
