/* The hot loop. It copies the ids of each fragment that is in the vocabulary table or in its primary cache slot, and
 * makes a Query of each other fragment. */
#pragma once
#include "kernel/cache/fragment_cache.h"
#include "kernel/cache/vocabulary_table.h"

enum { PROBE_FRAGMENTS = 1024, MAX_SECONDARY_PREFETCHES = 16 };

/* In ids: enough that most runs of vocabulary-table hits are copied as one chunk. */
enum { HIT_COPY_CHUNK_IDS = 24 };

/* After a sample of fragments in which the vocabulary table cost more than it saved, the next ones bypass it. */
enum { SAMPLED_FRAGMENTS = 128 << 10, BYPASSED_FRAGMENTS = 4 << 20 };

typedef struct {
    Cache cache;
    const uint16_t *units;
    const uint32_t *bounds;
    uint32_t *out, *first_out;
    Query *query;
} Probe;

/* The fragments whose slots are being prefetched. A batch of VOCABULARY_BATCH prefetches hides the latency of main
 * memory.
 */
typedef struct {
    Key keys[VOCABULARY_BATCH];
    const Slot *slots[VOCABULARY_BATCH];
} PrefetchedSlots;

INLINE void prefetch_secondary_slot(const Slot *slot) {
    __builtin_prefetch((const void *)((uintptr_t)slot ^ sizeof *slot));
}

/* For `count` fragments, numbered from `first`: those that `indexes` lists, or consecutive ones if that is null. */
INLINE void prefetch_slots(const Probe *probe, PrefetchedSlots *prefetched, const uint32_t *indexes, size_t first,
                           size_t count) {
    for (size_t index = 0; index < count; index++) {
        const uint32_t *bounds = probe->bounds + first + (indexes ? indexes[index] : index);
        Key key = prefetched->keys[index] = make_fragment_key(probe->units + bounds[0], bounds[1] - bounds[0]);
        __builtin_prefetch(prefetched->slots[index] = probe->cache.slots + get_primary_index(&probe->cache, key));
    }
}

INLINE void read_slot(Probe *probe, size_t fragment, Key key, const Slot *slot) {
    size_t count = slot->count;
    if (LIKELY(is_same_key(key, slot->key))) {
        if (LIKELY(count <= SLOT_PAYLOAD_WORDS)) {
            copy_ids(probe->out, slot->payload, 0, SLOT_PAYLOAD_WORDS + 1);
            probe->out += count;
            return;
        }
        const uint32_t *record = get_slot_payload(&probe->cache, slot);
        if (record && count <= RECORD_PADDING) {
            copy_ids(probe->out, record, 0, RECORD_PADDING);
            probe->out += count;
            return;
        }
    }
    prefetch_secondary_slot(slot);
    Query *query = probe->query++;
    memcpy(query->key, &key, sizeof key);
    query->start = probe->bounds[fragment], query->length = probe->bounds[fragment + 1] - query->start;
    query->primary_index = (uint32_t)(slot - probe->cache.slots),
    query->output_index = (uint32_t)(probe->out - probe->first_out);
}

INLINE void probe_cache_only(Probe *probe, PrefetchedSlots *prefetched, size_t first, size_t count) {
    prefetch_slots(probe, prefetched, NULL, first, count);
    /* A short text has too few lookups to hide the latency of memory. */
    for (size_t index = 0; count <= MAX_SECONDARY_PREFETCHES && index < count; index++)
        prefetch_secondary_slot(prefetched->slots[index]);
    for (size_t index = 0; index < count; index++)
        read_slot(probe, first + index, prefetched->keys[index], prefetched->slots[index]);
}

/* Returns the number of fragments that the vocabulary table did not have as one token. */
INLINE size_t probe_both_levels(const Model *model, Probe *probe, PrefetchedSlots *prefetched, const uint8_t *bytes,
                                size_t first, size_t count) {
    const uint32_t *id_lists = model->vocabulary_table.id_lists;
    uint32_t table_ids[VOCABULARY_BATCH + 64], misses[VOCABULARY_BATCH + 64];
    size_t miss_count = probe_vocabulary_table(model, bytes, probe->bounds + first, count, table_ids, misses),
           copied = 0;
    prefetch_slots(probe, prefetched, misses, first, miss_count);
    for (size_t index = 0; index < miss_count; index++) {
        size_t fragment = misses[index];
        copy_ids(probe->out, table_ids + copied, fragment - copied, HIT_COPY_CHUNK_IDS);
        probe->out += fragment - copied, copied = fragment + 1;
        if (id_lists && table_ids[fragment] & VOCABULARY_HAS_ID_LIST) {
            const uint32_t *ids = id_lists + (table_ids[fragment] & NO_ID) * ID_LIST_WORDS;
            copy_ids(probe->out, ids, 0, ID_LIST_WORDS);
            probe->out += ids[ID_LIST_WORDS - 1];
        } else {
            read_slot(probe, first + fragment, prefetched->keys[index], prefetched->slots[index]);
        }
    }
    copy_ids(probe->out, table_ids + copied, count - copied, HIT_COPY_CHUNK_IDS);
    probe->out += count - copied;
    return miss_count;
}

/* Two levels are slower than one if a fifth of the fragments need both, unless the cache is still cold. */
INLINE void update_table_usage(Workspace *workspace, size_t count, size_t miss_count) {
    __auto_type usage = &workspace->scratch.cache.table_usage;
    usage->miss_count += miss_count;
    if (LIKELY((usage->probed_count += count) < SAMPLED_FRAGMENTS)) return;
    if (5 * usage->miss_count > usage->probed_count && workspace->cache.slot_count > SMALL_SLOT_COUNT &&
        !MODEL(workspace)->vocabulary_table.id_lists)
        usage->bypassed_count = BYPASSED_FRAGMENTS;
    usage->probed_count = usage->miss_count = 0;
}

/* Appends to `hit_ids` and `queries`, for 1 to PROBE_FRAGMENTS fragments. Each fragment needs capacity for
 * RECORD_PADDING hits and one query. */
OUT_OF_LINE void probe_fragments(Workspace *workspace, const uint32_t *bounds, size_t count) {
    const Model *model = MODEL(workspace);
    const UnitBuffer *buffer = &workspace->scratch.buffer;
    CacheScratch *scratch = &workspace->scratch.cache;
    Probe probe = {.cache = workspace->cache,
                   .units = buffer->units.data,
                   .bounds = bounds,
                   .out = scratch->hit_ids.data + scratch->hit_ids.count,
                   .first_out = scratch->hit_ids.data,
                   .query = scratch->queries.data + scratch->queries.count};
    PrefetchedSlots prefetched;
    /* Text that is mostly in another script would miss the vocabulary table. */
    bool uses_table = model->vocabulary_table.slots && buffer->non_ascii_count < buffer->units.count / 2 &&
                      !scratch->table_usage.bypassed_count;
    size_t miss_count = 0;
    for (size_t first = 0; first < count; first += VOCABULARY_BATCH) {
        size_t batch_size = min_size(VOCABULARY_BATCH, count - first);
        if (uses_table)
            miss_count += probe_both_levels(model, &probe, &prefetched, buffer->bytes.data, first, batch_size);
        else probe_cache_only(&probe, &prefetched, first, batch_size);
    }
    if (uses_table) update_table_usage(workspace, count, miss_count);
    else scratch->table_usage.bypassed_count -= min_size(scratch->table_usage.bypassed_count, count);
    scratch->hit_ids.count = (size_t)(probe.out - probe.first_out);
    scratch->queries.count = (size_t)(probe.query - scratch->queries.data);
}
