/* The second-level cache: a hash table per workspace, for the fragments that the baked vocabulary table lacks.
 *
 * A slot holds a key and a payload of up to seven words. A longer payload is a *record* in a ring buffer. A key can be
 * only in its primary slot or the adjacent one, so text that is built to collide costs no more than cache misses. */
#pragma once
#include "engine/workspace.h"
#include "kernel/simd/vector.h"

enum { INITIAL_SLOT_COUNT = 512, SMALL_SLOT_COUNT = 16384, MAX_CACHED_LENGTH = 256 };

/* A record can be read in whole chunks of this many words. */
enum { RECORD_PADDING = 16 };

/* `key_masks + KEY_UNITS - length` is the mask for a key of `length` units. */
static const uint16_t key_masks[2 * KEY_UNITS]
    __attribute__((aligned(64))) = {0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF,
                                    0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF};

/* A key is the bitwise complement of the units, padded with zeros, so that U+0000 differs from the padding. A fragment
 * of KEY_UNITS or more is never stored under this key, so its truncated key cannot match. */
INLINE Key make_fragment_key(const uint16_t *units, size_t length) {
    return load_complemented_key(units, key_masks + KEY_UNITS - min_size(length, KEY_UNITS));
}

INLINE Key read_key(const void *stored) {
    Key key;
    memcpy(&key, stored, sizeof key);
    return key;
}

typedef uint64_t KeyWords __attribute__((vector_size(sizeof(Key))));

INLINE Key make_key(uint64_t first, uint64_t second) { return read_key(&(KeyWords){first, second}); }

INLINE Key replace_last_key_unit(Key key, uint16_t unit) {
    KeyWords words;
    memcpy(&words, &key, sizeof key);
    words |= (KeyWords){0, 0, 0, (uint64_t)unit << 48};
    return read_key(&words);
}

/* For a fragment that does not fit a key. A hashed key starts with a zero unit, which would be the complement of the
 * reserved unit 0xFFFF, so no other key does. Since it is only a hash, the fragment's characters are stored after its
 * payload.
 */
INLINE Key make_hashed_key(const Cache *cache, Text fragment) {
    uint64_t hash = 0;
    for (size_t index = 0; index < fragment.length; index += KEY_UNITS / 2) {
        Key chunk = make_fragment_key((const void *)(fragment.chars + index), 2 * (fragment.length - index));
        hash = hash * 0x9E3779B97F4A7C15 + hash_key(chunk, cache->seed);
    }
    return make_key((uint64_t)fragment.length << 32, hash);
}

INLINE bool is_slot_empty(const Slot *slot) { return is_same_key(make_key(0, 0), slot->key); }
INLINE size_t get_primary_index(const Cache *cache, Key key) {
    return hash_key(key, cache->seed) & (cache->slot_count - 1);
}

/* Moves what it finds to the primary slot, the only one that the probe reads. */
INLINE const Slot *find_slot(Cache *cache, Key key, size_t primary_index) {
    Slot *primary = cache->slots + primary_index, *secondary = cache->slots + (primary_index ^ 1);
    if (is_same_key(key, primary->key)) return primary;
    if (!is_same_key(key, secondary->key)) return NULL;
    Slot found = *secondary;
    *secondary = *primary;
    *primary = found;
    return primary;
}

/* Returns null if the ring has overwritten it. */
INLINE const uint32_t *get_slot_payload(const Cache *cache, const Slot *slot) {
    if (slot->count <= SLOT_PAYLOAD_WORDS) return slot->payload;
    uint32_t offset = slot->payload[0], generation = slot->payload[1];
    bool is_valid = generation == cache->ring_generation ||
                    (generation + 1 == cache->ring_generation && offset >= cache->record_offset);
    return is_valid ? cache->records + offset : NULL;
}

/* Moves the primary slot's entry, if it has another key, to the secondary slot. */
INLINE Slot *allocate_slot(Cache *cache, Key key, size_t primary_index) {
    Slot *primary = cache->slots + primary_index;
    bool is_empty = is_slot_empty(primary), is_same = is_same_key(key, primary->key);
    /* With no branch: a slot that need not move is copied onto itself. */
    Slot moved = *primary;
    cache->slots[primary_index ^ !(is_empty | is_same)] = moved;
    memcpy(primary->key, &key, sizeof key);
    return primary;
}

/* Returns null if the ring cannot hold `count` words. */
OUT_OF_LINE uint32_t *allocate_record(Workspace *workspace, size_t count) {
    Cache *cache = &workspace->cache;
    size_t capacity = min_size(cache->max_bytes / 4 / sizeof(uint32_t), UINT32_MAX);
    if (count + RECORD_PADDING > capacity) return NULL;
    if (!cache->records && !(cache->records = map_pages(cache->max_bytes / 4)))
        throw_failure(&workspace->memory, STATUS_NO_MEMORY, 0, 0);
    if (cache->record_offset + count + RECORD_PADDING > capacity) cache->record_offset = 0, cache->ring_generation++;
    cache->record_offset += count;
    return cache->records + cache->record_offset - count;
}

/* Reads at least SLOT_PAYLOAD_WORDS words of `payload`, whatever `count` is. */
INLINE void store_entry(Workspace *workspace, Key key, size_t primary_index, const uint32_t *payload, size_t count) {
    Cache *cache = &workspace->cache;
    uint32_t *record = NULL;
    if (count > SLOT_PAYLOAD_WORDS && !(record = allocate_record(workspace, count))) return;
    Slot *slot = allocate_slot(cache, key, primary_index);
    memcpy(slot->payload, payload, sizeof slot->payload);
    slot->count = (uint32_t)count;
    cache->store_count++;
    if (!record) return;
    memcpy(record, payload, count * sizeof *payload);
    slot->payload[0] = (uint32_t)(record - cache->records), slot->payload[1] = cache->ring_generation;
}

INLINE bool can_grow_cache(const Cache *cache) { return 2 * cache->slot_count * sizeof(Slot) <= cache->max_bytes / 2; }

/* Grows in place: each entry stays in its pair of slots or moves to a new pair, so none overwrites another. It
 * doubles up to SMALL_SLOT_COUNT and quadruples from there, since fresh pages cost a new process more than cache misses
 * do. */
OUT_OF_LINE void grow_cache(Workspace *workspace) {
    Cache *cache = &workspace->cache;
    size_t old_count = cache->slot_count;
    if (!cache->slots && !(cache->slots = map_pages(cache->max_bytes / 2)))
        throw_failure(&workspace->memory, STATUS_NO_MEMORY, 0, 0);
    cache->slot_count = max_size(2 * old_count, INITIAL_SLOT_COUNT);
    if (old_count >= SMALL_SLOT_COUNT && can_grow_cache(cache)) cache->slot_count *= 2;
    populate_pages(cache->slots + old_count, (cache->slot_count - old_count) * sizeof(Slot));
    for (uint32_t index = 0; index < old_count; index++) {
        Slot entry = cache->slots[index];
        size_t primary_index =
            select_u32(is_slot_empty(&entry), index, (uint32_t)get_primary_index(cache, read_key(entry.key)));
        memset(cache->slots[index].key, 0, sizeof entry.key);
        cache->slots[(primary_index & ~(size_t)1) | (index & 1)] = entry;
    }
}

/* Called between batches, since growing moves entries. */
INLINE void grow_cache_if_full(Workspace *workspace) {
    const Cache *cache = &workspace->cache;
    size_t max_load_eighths = cache->slot_count < SMALL_SLOT_COUNT ? 8 : 4;
    if (UNLIKELY(8 * cache->store_count >= max_load_eighths * cache->slot_count && can_grow_cache(cache)))
        grow_cache(workspace);
}
