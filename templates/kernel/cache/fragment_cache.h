/* Stores and finds the payloads of the unit buffer's fragments. */
#pragma once
#include "kernel/cache/cache.h"
#include "kernel/pretokenizer/fragments.h"

/* The kind of payload is the last unit of the key. CACHED_ALIGNMENTS is the complement of a surrogate, which no
 * character gives. */
typedef enum { CACHED_IDS, CACHED_ALIGNMENTS = 0xFFFF ^ 0xDFFF } CachedKind;

/* What is cached for a fragment: its ids (see `pack_id_with_unknown_count`), or for CACHED_ALIGNMENTS the packed tokens
 * of slow_path.h. */
typedef struct {
    const uint32_t *data; /* null if the cache lacks it */
    size_t count;
} Payload;

INLINE bool fits_key(const Workspace *workspace, const Query *query) {
    const UnitBuffer *buffer = &workspace->scratch.buffer;
    if (query->length >= KEY_UNITS) return false;
    bool has_supplementary = false;
    for (size_t index = query->start; UNLIKELY(buffer->has_supplementary) && index < query->start + query->length;
         index++)
        has_supplementary |=
            buffer->units.data[index] == SUPPLEMENTARY_UNIT && buffer->classes.data[index] != NON_TEXT_CLASS;
    return !has_supplementary;
}

OUT_OF_LINE void hash_long_fragment(Workspace *workspace, Query *query) {
    Text fragment = copy_fragment(workspace, query->start, min_size(query->length, MAX_CACHED_LENGTH + 1));
    Key key = make_hashed_key(&workspace->cache, fragment);
    memcpy(query->key, &key, sizeof key);
}

/* Sets `key` and `primary_index` from `start`, `length` and `is_hashed`, and prefetches both slots. */
INLINE void prepare_query(Workspace *workspace, Query *query, CachedKind kind) {
    if (query->is_hashed) hash_long_fragment(workspace, query);
    const uint16_t *units = workspace->scratch.buffer.units.data + query->start;
    Key key = replace_last_key_unit(query->is_hashed ? read_key(query->key) : make_fragment_key(units, query->length),
                                    (uint16_t)kind);
    memcpy(query->key, &key, sizeof key);
    query->primary_index = (uint32_t)get_primary_index(&workspace->cache, key);
    __builtin_prefetch(workspace->cache.slots + query->primary_index);
    __builtin_prefetch(workspace->cache.slots + (query->primary_index ^ 1));
}

/* The result is valid until the cache is next used, and has to pass `verify_hashed_entry`. */
INLINE Payload find_payload(Workspace *workspace, const Query *query) {
    const Slot *slot = find_slot(&workspace->cache, read_key(query->key), query->primary_index);
    return slot ? (Payload){get_slot_payload(&workspace->cache, slot), slot->count} : (Payload){0};
}

/* Rules out a collision of hashed keys. */
INLINE Payload verify_hashed_entry(Workspace *workspace, const Query *query, Payload found) {
    if (!found.data || !query->is_hashed) return found;
    if (!found.count) return (Payload){0};
    Text fragment = copy_fragment(workspace, query->start, query->length);
    found.count -= fragment.length;
    return memcmp(found.data + found.count, fragment.chars, fragment.length * sizeof *fragment.chars) ? (Payload){0}
                                                                                                      : found;
}

/* Most long fragments never recur, so the first occurrence stores only the key. */
OUT_OF_LINE void store_hashed_payload(Workspace *workspace, const Query *query, Payload payload) {
    if (query->length > MAX_CACHED_LENGTH) return;
    Key key = read_key(query->key);
    U32List *stored = &workspace->scratch.cache.hashed_payload;
    SCRATCH_REUSE(cache.hashed_payload, SLOT_PAYLOAD_WORDS);
    if (find_slot(&workspace->cache, key, query->primary_index)) {
        SCRATCH_EXTEND(cache.hashed_payload, payload.data, payload.count);
        SCRATCH_EXTEND(cache.hashed_payload, copy_fragment(workspace, query->start, query->length).chars,
                       query->length);
    }
    store_entry(workspace, key, query->primary_index, stored->data, stored->count);
}

INLINE void store_payload(Workspace *workspace, const Query *query, Payload payload) {
    if (UNLIKELY(query->is_hashed)) store_hashed_payload(workspace, query, payload);
    else store_entry(workspace, read_key(query->key), query->primary_index, payload.data, payload.count);
}

typedef uint32_t EightIds __attribute__((vector_size(32), aligned(4), may_alias));

/* Copies in whole chunks, a multiple of 8 ids each, so both arrays need padding. */
INLINE void copy_ids(uint32_t *out, const uint32_t *ids, size_t count, size_t chunk_size) {
    size_t copied = 0;
    do {
#pragma GCC unroll 16
        for (size_t offset = 0; offset < chunk_size; offset += 8)
            *(EightIds *)(out + copied + offset) = *(const EightIds *)(ids + copied + offset);
    } while ((copied += chunk_size) < count);
}

/* Appends to `results`, and returns the range. */
INLINE Span append_result(Workspace *workspace, Payload ids) {
    uint32_t start = (uint32_t)workspace->scratch.cache.results.count;
    copy_ids(SCRATCH_RESERVE(cache.results, ids.count), ids.data, ids.count, SLOT_PAYLOAD_WORDS + 1);
    workspace->scratch.cache.results.count += ids.count;
    return (Span){start, start + (uint32_t)ids.count};
}
