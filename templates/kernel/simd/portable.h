/* The layer for any CPU, and the definition of what each layer provides. */
#pragma once
#include "engine/base.h"

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
enum { LANES = 16 };
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

/* A bit for each lane whose top bit is set. */
INLINE uint64_t get_top_bits(Bytes vector) {
    uint64_t halves[2];
    memcpy(halves, &vector, sizeof vector);
    const uint64_t top_bit_mask = 0x8080808080808080, gather_multiplier = 0x0002040810204081;
    return (halves[0] & top_bit_mask) * gather_multiplier >> 56 |
           (halves[1] & top_bit_mask) * gather_multiplier >> 56 << 8;
}

/* table[index], for a table of 16, 32 or 128 bytes. A lane whose index is past the table gets any value. */
INLINE Bytes look_up_bytes(const uint8_t *table, size_t size, Bytes indexes) {
    Bytes found = {0};
    for (int index = 0; index < LANES; index++) found[index] = table[indexes[index] & (size - 1)];
    return found;
}

/* LANES characters as bytes; those past 255 become 255. */
INLINE Bytes saturate_chars(const uint32_t *chars) {
    Bytes vector = {0};
    for (int index = 0; index < LANES; index++) vector[index] = chars[index] > 255 ? 255 : (uint8_t)chars[index];
    return vector;
}

/* The low byte of each of LANES characters. */
INLINE Bytes get_char_low_bytes(const uint32_t *chars) {
    Bytes vector = {0};
    for (int index = 0; index < LANES; index++) vector[index] = (uint8_t)chars[index];
    return vector;
}

/* LANES characters as 16-bit units; those past 0xFFFF become 0xFFFF. */
INLINE void narrow_chars(uint16_t *restrict units, const uint32_t *restrict chars) {
    for (int index = 0; index < LANES; index++) units[index] = chars[index] > 0xFFFF ? 0xFFFF : (uint16_t)chars[index];
}

/* As `saturate_chars` and `get_char_low_bytes`, for LANES units. */
INLINE Bytes saturate_units(const uint16_t *units) {
    Bytes vector = {0};
    for (int index = 0; index < LANES; index++) vector[index] = units[index] > 255 ? 255 : (uint8_t)units[index];
    return vector;
}

INLINE Bytes get_unit_low_bytes(const uint16_t *units) {
    Bytes vector = {0};
    for (int index = 0; index < LANES; index++) vector[index] = (uint8_t)units[index];
    return vector;
}

/* Writes `base` plus the position of each set bit, and up to 64 values in all. `set_bit_indexes` is
 * the table of that name in `Model`. */
INLINE void write_positions(uint32_t *out, uint64_t mask, uint32_t base, const uint64_t *set_bit_indexes) {
    (void)set_bit_indexes;
    for (; mask; mask &= mask - 1) *out++ = base + (uint32_t)__builtin_ctzll(mask);
}

/* The minimum of `values[index] | bits[index]`, for a positive `count`, which it may round up to a multiple of 16. */
INLINE uint32_t find_minimum(const uint32_t *values, const uint32_t *bits, size_t count) {
    uint32_t best = UINT32_MAX;
    for (size_t index = 0; index < count; index++) best = (uint32_t)min_size(best, values[index] | bits[index]);
    return best;
}

/* Sixteen units, complemented and then masked. The complement makes U+0000 differ from the zeros that pad a key. */
typedef struct {
    uint64_t words[4];
} Key;

INLINE Key load_complemented_key(const uint16_t *units, const uint16_t *mask) {
    Key key, mask_words;
    memcpy(&key, units, sizeof key);
    memcpy(&mask_words, mask, sizeof mask_words);
    for (int index = 0; index < 4; index++) key.words[index] = ~key.words[index] & mask_words.words[index];
    return key;
}

INLINE bool is_same_key(Key key, const uint16_t *stored) {
    Key other;
    memcpy(&other, stored, sizeof other);
    uint64_t difference = 0;
    for (int index = 0; index < 4; index++) difference |= key.words[index] ^ other.words[index];
    return !difference;
}

/* Layers may differ in this hash, since a cache is read only by the kernel that filled it. */
INLINE uint32_t hash_key(Key key, uint64_t seed) {
    __uint128_t mixed = (__uint128_t)(key.words[0] ^ seed) * (key.words[1] ^ 0xE7037ED1A0B428DB) ^
                        (__uint128_t)(key.words[2] ^ ~seed) * (key.words[3] ^ 0x8EBC6AF09C88C6E3);
    return (uint32_t)(((uint64_t)mixed ^ (uint64_t)(mixed >> 64)) * 0x9E3779B97F4A7C15 >> 32);
}

typedef uint32_t U32s __attribute__((vector_size(16)));

/* A bit for each lane whose top bit is set. */
INLINE unsigned get_sign_bits(U32s vector) {
    return vector[0] >> 31 | vector[1] >> 31 << 1 | vector[2] >> 31 << 2 | vector[3] >> 31 << 3;
}

/* All ones, shifted left by each lane's count. The result is 0 for counts from 32 to 127, and any value above. */
INLINE U32s shift_ones_left(U32s counts) { return (U32s)(counts < 32) << (counts & 31); }

/* Reads 16 bytes at `base + offsets[lane]` for each lane, and puts their four words in that lane of `words`. */
INLINE void load_transposed(const uint8_t *base, const uint32_t *offsets, U32s words[4]) {
    uint32_t rows[4][4];
    for (int lane = 0; lane < 4; lane++) memcpy(rows[lane], base + offsets[lane], sizeof *rows);
    for (int word = 0; word < 4; word++)
        words[word] = (U32s){rows[0][word], rows[1][word], rows[2][word], rows[3][word]};
}
