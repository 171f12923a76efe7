/* The first level of the hot loop: a read-only perfect hash, baked from the vocabulary, of the likeliest fragments that
 * are one token, and of those that `--profile` adds. compiler/codegen/tables/vocabulary_table.py builds it, and mirrors
 * the hash.
 *
 * A slot is four 32-bit words: up to 12 bytes of text, padded with zeros, and then the length above the id. All are
 * compared, so a hit is exact. No key has the byte 255, which stands for every character outside Latin-1.
 *
 * A vector holds one word of U32_LANES fragments. The steps run as separate loops, so no load waits for another.
 */
#pragma once
#include "engine/workspace.h"
#include "kernel/simd/vector.h"

enum { VOCABULARY_BATCH = 256 };

typedef struct {
    uint32_t words[3][VOCABULARY_BATCH], lengths[VOCABULARY_BATCH];
    uint32_t buckets[VOCABULARY_BATCH];
    uint32_t offsets[VOCABULARY_BATCH]; /* of the slot, in bytes */
} VocabularyKeys;

/* Keeps the first `bit_count` bits of each lane, none if that is negative, and all from 32 to 127. A higher count gives
 * any value, but its fragment is too long to match. */
INLINE U32s keep_low_bits(U32s words, I32s bit_count) {
    return words & ~shift_ones_left((U32s)(bit_count & (bit_count > 0)));
}

INLINE void load_keys(const uint8_t *bytes, const uint32_t *bounds, VocabularyKeys *keys, size_t index) {
    U32s words[4], lengths = load_u32s(bounds + index + 1) - load_u32s(bounds + index);
    load_transposed(bytes, bounds + index, words);
#pragma GCC unroll 3
    for (int word = 0; word < 3; word++)
        store_u32s(keys->words[word] + index, keep_low_bits(words[word], (I32s)(lengths << 3) - 32 * word));
    store_u32s(keys->lengths + index, lengths);
}

INLINE void hash_keys(const VocabularyTable *table, VocabularyKeys *keys, size_t index) {
    U32s hash = load_u32s(keys->lengths + index) + load_u32s(keys->words[0] + index) * VOCABULARY_HASH_0 +
                load_u32s(keys->words[1] + index) * VOCABULARY_HASH_1 +
                load_u32s(keys->words[2] + index) * VOCABULARY_HASH_2;
    hash = (hash ^ hash >> 15) * VOCABULARY_HASH_MIX;
    store_u32s(keys->buckets + index, hash >> (32 - table->bucket_bits));
    store_u32s(keys->offsets + index, (hash ^ hash >> 16) & (uint32_t)make_low_mask(table->slot_bits));
}

INLINE void locate_slot(const VocabularyTable *table, VocabularyKeys *keys, size_t index) {
    uint32_t offset = (keys->offsets[index] ^ table->displacements[keys->buckets[index]]) * VOCABULARY_SLOT_BYTES;
    keys->offsets[index] = offset;
    __builtin_prefetch(table->slots + offset);
}

/* Returns a bit for each lane that matches a slot with one id, and writes that id. In a table with `id_lists`, another
 * lane's value has VOCABULARY_HAS_ID_LIST exactly if it matches a slot with a list of ids. */
INLINE unsigned compare_slots(const VocabularyTable *table, const VocabularyKeys *keys, size_t index, uint32_t *ids) {
    U32s words[4];
    load_transposed(table->slots, keys->offsets + index, words);
    U32s difference = words[3] >> VOCABULARY_LENGTH_SHIFT ^ load_u32s(keys->lengths + index);
#pragma GCC unroll 3
    for (int word = 0; word < 3; word++) difference |= words[word] ^ load_u32s(keys->words[word] + index);
    U32s matches = (U32s)(difference == 0), values = words[3] & (NO_ID | VOCABULARY_HAS_ID_LIST);
    if (table->id_lists) values &= matches, matches &= (U32s)(values <= NO_ID);
    store_u32s(ids + index, values);
    return get_sign_bits(matches);
}

/* For 1 to VOCABULARY_BATCH fragments: writes the id of each that is one token of the table to `ids`, and the index of
 * each other one to `misses`. Returns the number of misses. It may read U32_LANES bounds past the last, and write 64
 * values past the end of either result. */
INLINE size_t probe_vocabulary_table(const Model *model, const uint8_t *bytes, const uint32_t *bounds, size_t count,
                                     uint32_t *ids, uint32_t *misses) {
    const VocabularyTable table = model->vocabulary_table;
    VocabularyKeys keys __attribute__((aligned(64)));

    for (size_t index = 0; index < count; index += U32_LANES) load_keys(bytes, bounds, &keys, index);
    for (size_t index = 0; index < count; index += U32_LANES) hash_keys(&table, &keys, index);
    for (size_t index = 0; index < count; index += U32_LANES) {
#pragma GCC unroll 16
        for (size_t lane = 0; lane < U32_LANES; lane++) locate_slot(&table, &keys, index + lane);
    }
    size_t group = 0, miss_count = 0;
    do {
        size_t group_size = min_size(count - group, 64);
        uint64_t hit_mask = 0;
        for (size_t index = 0; index < group_size; index += U32_LANES)
            hit_mask |= (uint64_t)compare_slots(&table, &keys, group + index, ids) << index;
        uint64_t miss_mask = ~hit_mask & make_low_mask(group_size);
        write_positions(misses + miss_count, miss_mask, (uint32_t)group, model->set_bit_indexes);
        miss_count += (size_t)__builtin_popcountll(miss_mask);
    } while ((group += 64) < count);
    return miss_count;
}
