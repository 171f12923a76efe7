/* Looks up the merge of two symbols. compiler/codegen/tables/merges.py builds the table. */
#pragma once
#include "engine/workspace.h"
#include "kernel/simd/vector.h"

/* In `BpeScratch.ranks`, a rank is shifted above the bits of a position in merge_lanes.h. */
enum { POSITION_BITS = 6 };

/* `result` may have other bits set above the symbol. */
typedef struct {
    uint32_t rank, result;
} Merge;

INLINE uint32_t get_slot_mask(const Merges *merges) { return (uint32_t)make_low_mask(merges->slot_bits); }

/* The rank of a pair that does not merge. A rank has as many bits as a slot index. */
INLINE uint32_t get_no_merge_rank(const Merges *merges) { return get_slot_mask(merges); }

/* A symbol that is in no merge. It is also the mask of a symbol's bits. */
INLINE uint32_t get_sentinel_symbol(const Merges *merges) { return (uint32_t)make_low_mask(merges->id_bits); }

INLINE unsigned get_slot_shift(const Merges *merges) { return 64 - merges->bucket_bits - merges->slot_bits; }

INLINE uint64_t hash_symbol_pair(const Merges *merges, uint32_t left, uint32_t right) {
    return ((uint64_t)left << merges->id_bits | right) * merges->multiplier;
}

/* Sets the query's slot. Returns 1 if the pair may merge, and 0 for most pairs that do not. */
INLINE size_t locate_pair(const Merges *merges, PairQuery *query) {
    uint32_t bucket = merges->buckets[query->hash >> (64 - merges->bucket_bits)];
    uint32_t home_slot = (uint32_t)(query->hash >> get_slot_shift(merges));
    query->slot = (home_slot ^ (uint16_t)bucket) & get_slot_mask(merges);
    /* The bucket's upper 16 bits are a Bloom filter, indexed by the low four bits of the home slot. */
    return bucket >> ((home_slot | 16) & 31) & 1;
}

INLINE Merge read_merge(const Merges *merges, const PairQuery *query) {
    uint64_t entry = merges->entries[query->slot];
    uint64_t key_mask = ~((uint64_t)get_slot_mask(merges) << get_slot_shift(merges) | get_sentinel_symbol(merges));
    uint32_t mismatch_mask = -(uint32_t)(((entry ^ query->hash) & key_mask) != 0);
    return (Merge){((uint32_t)(entry >> get_slot_shift(merges)) | mismatch_mask) & get_no_merge_rank(merges),
                   (uint32_t)entry};
}

INLINE Merge find_merge(const Merges *merges, uint32_t left, uint32_t right) {
    PairQuery query = {.hash = hash_symbol_pair(merges, left, right)};
    Merge merge = locate_pair(merges, &query) ? read_merge(merges, &query) : (Merge){get_no_merge_rank(merges), 0};
    return (Merge){merge.rank, merge.result & get_sentinel_symbol(merges)};
}

/* For U32_LANES ASCII characters, which another must follow: writes the symbol of each, and the merge of each with the
 * next. */
INLINE void read_ascii_pairs(const Merges *merges, const uint32_t *chars, uint32_t *symbols, uint32_t *ranks,
                             uint32_t *results) {
    uint32_t offsets[U32_LANES];
    U32s words[4];
    store_u32s(offsets, (load_u32s(chars) << 7 | load_u32s(chars + 1)) * (ASCII_PAIR_WORDS * 4));
    /* Otherwise gcc extracts each offset from the register, which is slower than loading it. */
    __asm__("" : "+m"(offsets));
    load_transposed((const uint8_t *)merges->ascii_pairs, offsets, words);
    store_u32s(ranks, words[0] << POSITION_BITS), store_u32s(results, words[1]), store_u32s(symbols, words[2]);
}
