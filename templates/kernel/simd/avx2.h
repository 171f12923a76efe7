/* The layer for AVX2. portable.h says what each function does. */
#pragma once
#include "kernel/simd/x86.h"

#define KERNEL kernel_avx2
#define KERNEL_NAME "avx2"
enum { LANES = 32 };
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

INLINE uint64_t get_top_bits(Bytes vector) { return (uint32_t)_mm256_movemask_epi8((__m256i)vector); }

INLINE __m256i look_up_row(const uint8_t *row, __m256i indexes) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(row)), indexes);
}

/* A blend selects by the top bit of each byte, so shifting bit 4, 5 or 6 of the index there selects the row. */
INLINE __m256i look_up_two_rows(const uint8_t *rows, __m256i indexes) {
    return _mm256_blendv_epi8(look_up_row(rows, indexes), look_up_row(rows + 16, indexes),
                              _mm256_slli_epi16(indexes, 3));
}

INLINE __m256i look_up_four_rows(const uint8_t *rows, __m256i indexes) {
    return _mm256_blendv_epi8(look_up_two_rows(rows, indexes), look_up_two_rows(rows + 32, indexes),
                              _mm256_slli_epi16(indexes, 2));
}

INLINE Bytes look_up_bytes(const uint8_t *table, size_t size, Bytes indexes) {
    __m256i selector = (__m256i)indexes;
    if (size == 16) return (Bytes)look_up_row(table, selector);
    /* A shuffle gives 0 for a negative index. These two sums are shared by all the look-ups of one vector. */
    if (size == 32)
        return (Bytes)(look_up_row(table, (__m256i)(indexes + 0x70)) |
                       look_up_row(table + 16, (__m256i)(indexes - 16)));
    return (Bytes)_mm256_blendv_epi8(look_up_four_rows(table, selector), look_up_four_rows(table + 64, selector),
                                     _mm256_add_epi8(selector, selector));
}

/* Packing works within each half of a register, so the result has to be permuted. */
INLINE Bytes pack_bytes(__m256i a, __m256i b, __m256i c, __m256i d) {
    __m256i packed = _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
    return (Bytes)_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE Bytes saturate_chars(const uint32_t *chars) {
    return pack_bytes(load_256(chars), load_256(chars + 8), load_256(chars + 16), load_256(chars + 24));
}

INLINE Bytes get_char_low_bytes(const uint32_t *chars) {
    __m256i low = _mm256_set1_epi32(255);
    return pack_bytes(load_256(chars) & low, load_256(chars + 8) & low, load_256(chars + 16) & low,
                      load_256(chars + 24) & low);
}

INLINE void narrow_chars(uint16_t *units, const uint32_t *chars) {
    for (int index = 0; index < LANES; index += 16) {
        __m256i packed = _mm256_packus_epi32(load_256(chars + index), load_256(chars + index + 8));
        _mm256_storeu_si256((void *)(units + index), _mm256_permute4x64_epi64(packed, 0xD8));
    }
}

INLINE Bytes pack_units(__m256i a, __m256i b) {
    return (Bytes)_mm256_permute4x64_epi64(_mm256_packus_epi16(a, b), 0xD8);
}

INLINE Bytes saturate_units(const uint16_t *units) {
    __m256i low = _mm256_set1_epi16(255);
    return pack_units(_mm256_min_epu16(load_256(units), low), _mm256_min_epu16(load_256(units + 16), low));
}

INLINE Bytes get_unit_low_bytes(const uint16_t *units) {
    __m256i low = _mm256_set1_epi16(255);
    return pack_units(load_256(units) & low, load_256(units + 16) & low);
}

INLINE void write_positions(uint32_t *out, uint64_t mask, uint32_t base, const uint64_t *set_bit_indexes) {
    __m256i start = _mm256_set1_epi32((int)base);
#pragma GCC unroll 8
    for (int index = 0; index < 8; index++, mask >>= 8) {
        __m256i found = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(set_bit_indexes + (mask & 255))));
        _mm256_storeu_si256((void *)out, _mm256_add_epi32(found, start));
        out += __builtin_popcount(mask & 255);
        start = _mm256_add_epi32(start, _mm256_set1_epi32(8));
    }
}

typedef uint32_t U32s __attribute__((vector_size(32)));

INLINE unsigned get_sign_bits(U32s vector) { return (unsigned)_mm256_movemask_ps((__m256)vector); }
INLINE U32s shift_ones_left(U32s counts) { return (U32s)_mm256_sllv_epi32(_mm256_set1_epi32(-1), (__m256i)counts); }

/* Plain loads and shuffles, since gather instructions are slow on many CPUs. Each half is transposed separately. */
INLINE void load_transposed(const uint8_t *base, const uint32_t *offsets, U32s words[4]) {
    __m256i rows[4];
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; lane++) {
        __m256i low_half = _mm256_castsi128_si256(load_128(base + offsets[lane]));
        rows[lane] = _mm256_inserti128_si256(low_half, load_128(base + offsets[lane + 4]), 1);
    }
    __m256i low_01 = _mm256_unpacklo_epi32(rows[0], rows[1]), high_01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
    __m256i low_23 = _mm256_unpacklo_epi32(rows[2], rows[3]), high_23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
    words[0] = (U32s)_mm256_unpacklo_epi64(low_01, low_23), words[1] = (U32s)_mm256_unpackhi_epi64(low_01, low_23);
    words[2] = (U32s)_mm256_unpacklo_epi64(high_01, high_23), words[3] = (U32s)_mm256_unpackhi_epi64(high_01, high_23);
}
