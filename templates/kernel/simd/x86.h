/* What the AVX2 and AVX-512 layers share. portable.h says what each function does. */
#pragma once
#include <immintrin.h>

#include "engine/base.h"

INLINE __m128i load_128(const void *from) { return _mm_loadu_si128(from); }
INLINE __m256i load_256(const void *from) { return _mm256_loadu_si256(from); }

INLINE __m256i find_minimums_of_16(const uint32_t *values, const uint32_t *bits) {
    return _mm256_min_epu32(load_256(values) | load_256(bits), load_256(values + 8) | load_256(bits + 8));
}

INLINE uint32_t find_minimum(const uint32_t *values, const uint32_t *bits, size_t count) {
    __m256i best = find_minimums_of_16(values, bits);
    for (size_t index = 16; index < count; index += 16)
        best = _mm256_min_epu32(best, find_minimums_of_16(values + index, bits + index));
    __m128i half = _mm_min_epu32(_mm256_castsi256_si128(best), _mm256_extracti128_si256(best, 1));
    half = _mm_min_epu32(half, _mm_shuffle_epi32(half, 0x4E));
    return (uint32_t)_mm_cvtsi128_si32(_mm_min_epu32(half, _mm_shuffle_epi32(half, 0xB1)));
}

typedef __m256i Key;

INLINE Key load_complemented_key(const uint16_t *units, const uint16_t *mask) {
    return _mm256_andnot_si256(load_256(units), load_256(mask));
}

INLINE bool is_same_key(Key key, const uint16_t *stored) {
    return _mm256_movemask_epi8(_mm256_cmpeq_epi8(key, load_256(stored))) == -1;
}

/* Three AES rounds. The low half is the first round's key, so each byte passes through at least two, which diffuses it
 * fully. */
INLINE uint32_t hash_key(Key key, uint64_t seed) {
    __m128i round_key = _mm_set1_epi64x((long long)seed);
    __m128i mixed = _mm_aesenc_si128(_mm256_extracti128_si256(key, 1), _mm256_castsi256_si128(key));
    return (uint32_t)_mm_cvtsi128_si32(_mm_aesenc_si128(_mm_aesenc_si128(mixed, round_key), round_key));
}
