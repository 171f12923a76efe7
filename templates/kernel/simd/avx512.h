/* The layer for AVX-512 with VBMI2. portable.h says what each function does. */
#pragma once
#include "kernel/simd/x86.h"

#define KERNEL kernel_avx512
#define KERNEL_NAME "avx512"
enum { LANES = 64 };
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

INLINE __m512i load_512(const void *from) { return _mm512_loadu_si512(from); }

INLINE __m512i get_lane_indexes(void) {
    return _mm512_setr_epi64(0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x1716151413121110, 0x1F1E1D1C1B1A1918,
                             0x2726252423222120, 0x2F2E2D2C2B2A2928, 0x3736353433323130, 0x3F3E3D3C3B3A3938);
}

INLINE uint64_t get_top_bits(Bytes vector) { return _mm512_movepi8_mask((__m512i)vector); }

INLINE Bytes look_up_bytes(const uint8_t *table, size_t size, Bytes indexes) {
    __m512i selector = (__m512i)indexes;
    if (size == 16) return (Bytes)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), selector);
    if (size == 32) return (Bytes)_mm512_permutexvar_epi8(selector, _mm512_broadcast_i64x4(load_256(table)));
    return (Bytes)_mm512_permutex2var_epi8(load_512(table), selector, load_512(table + 64));
}

/* Packing works within each quarter of a register, so the result has to be permuted. */
INLINE Bytes pack_bytes(__m512i a, __m512i b, __m512i c, __m512i d) {
    __m512i packed = _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return (Bytes)_mm512_permutexvar_epi32(order, packed);
}

INLINE Bytes saturate_chars(const uint32_t *chars) {
    return pack_bytes(load_512(chars), load_512(chars + 16), load_512(chars + 32), load_512(chars + 48));
}

INLINE Bytes get_char_low_bytes(const uint32_t *chars) {
    __m512i low = _mm512_set1_epi32(255);
    return pack_bytes(load_512(chars) & low, load_512(chars + 16) & low, load_512(chars + 32) & low,
                      load_512(chars + 48) & low);
}

INLINE void narrow_chars(uint16_t *units, const uint32_t *chars) {
    for (int index = 0; index < LANES; index += 32) {
        __m512i packed = _mm512_packus_epi32(load_512(chars + index), load_512(chars + index + 16));
        _mm512_storeu_si512(units + index, _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed));
    }
}

INLINE Bytes pack_units(__m512i a, __m512i b) {
    return (Bytes)_mm512_permutex2var_epi8(a, _mm512_add_epi8(get_lane_indexes(), get_lane_indexes()), b);
}

INLINE Bytes saturate_units(const uint16_t *units) {
    __m512i low = _mm512_set1_epi16(255);
    return pack_units(_mm512_min_epu16(load_512(units), low), _mm512_min_epu16(load_512(units + 32), low));
}

INLINE Bytes get_unit_low_bytes(const uint16_t *units) { return pack_units(load_512(units), load_512(units + 32)); }

INLINE void write_positions(uint32_t *out, uint64_t mask, uint32_t base, const uint64_t *set_bit_indexes) {
    (void)set_bit_indexes;
    __m512i found = _mm512_maskz_compress_epi8(mask, get_lane_indexes()), start = _mm512_set1_epi32((int)base);
    _mm512_storeu_si512(out, _mm512_add_epi32(start, _mm512_cvtepu8_epi32(_mm512_castsi512_si128(found))));
    _mm512_storeu_si512(out + 16, _mm512_add_epi32(start, _mm512_cvtepu8_epi32(_mm512_extracti32x4_epi32(found, 1))));
    if (__builtin_popcountll(mask) <= 32) return;
    _mm512_storeu_si512(out + 32, _mm512_add_epi32(start, _mm512_cvtepu8_epi32(_mm512_extracti32x4_epi32(found, 2))));
    _mm512_storeu_si512(out + 48, _mm512_add_epi32(start, _mm512_cvtepu8_epi32(_mm512_extracti32x4_epi32(found, 3))));
}

typedef uint32_t U32s __attribute__((vector_size(64)));

INLINE unsigned get_sign_bits(U32s vector) { return _mm512_cmplt_epi32_mask((__m512i)vector, _mm512_setzero_si512()); }
INLINE U32s shift_ones_left(U32s counts) { return (U32s)_mm512_sllv_epi32(_mm512_set1_epi32(-1), (__m512i)counts); }

/* Each quarter of a register is transposed separately. */
INLINE void load_transposed(const uint8_t *base, const uint32_t *offsets, U32s words[4]) {
    __m512i rows[4];
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; lane++) {
        __m512i row = _mm512_castsi128_si512(load_128(base + offsets[lane]));
        row = _mm512_inserti32x4(row, load_128(base + offsets[lane + 4]), 1);
        row = _mm512_inserti32x4(row, load_128(base + offsets[lane + 8]), 2);
        rows[lane] = _mm512_inserti32x4(row, load_128(base + offsets[lane + 12]), 3);
    }
    __m512i low_01 = _mm512_unpacklo_epi32(rows[0], rows[1]), high_01 = _mm512_unpackhi_epi32(rows[0], rows[1]);
    __m512i low_23 = _mm512_unpacklo_epi32(rows[2], rows[3]), high_23 = _mm512_unpackhi_epi32(rows[2], rows[3]);
    words[0] = (U32s)_mm512_unpacklo_epi64(low_01, low_23), words[1] = (U32s)_mm512_unpackhi_epi64(low_01, low_23);
    words[2] = (U32s)_mm512_unpacklo_epi64(high_01, high_23), words[3] = (U32s)_mm512_unpackhi_epi64(high_01, high_23);
}
