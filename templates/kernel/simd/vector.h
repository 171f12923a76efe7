/* Selects the layer for this translation unit, and adds what needs no intrinsics. */
#pragma once

#if defined(TOKC_ISA_AVX512)
#include "kernel/simd/avx512.h"
#elif defined(TOKC_ISA_AVX2)
#include "kernel/simd/avx2.h"
#elif defined(TOKC_ISA_NEON)
#include "kernel/simd/neon.h"
#else
#include "kernel/simd/portable.h"
#endif

typedef uint16_t Units __attribute__((vector_size(LANES)));

INLINE Bytes load_bytes(const void *from) {
    Bytes vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store_bytes(void *to, Bytes vector) { memcpy(to, &vector, sizeof vector); }
INLINE uint64_t get_nonzero_bits(Bytes vector) { return get_top_bits((Bytes)(vector != 0)); }

typedef int32_t I32s __attribute__((vector_size(sizeof(U32s))));
enum { U32_LANES = sizeof(U32s) / sizeof(uint32_t) };

INLINE U32s load_u32s(const uint32_t *from) {
    U32s vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store_u32s(uint32_t *to, U32s vector) { memcpy(to, &vector, sizeof vector); }

INLINE U32s get_lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_u32s(numbers);
}

/* The number of lanes before the first one that is set in `mask`. */
INLINE size_t count_lanes_before(uint64_t mask) { return mask ? (size_t)__builtin_ctzll(mask) : LANES; }

/* Loops of constant length, which compilers vectorize. */
INLINE void widen_bytes_to_units(uint16_t *restrict units, const uint8_t *restrict bytes) {
    for (int index = 0; index < LANES; index++) units[index] = bytes[index];
}

INLINE void widen_bytes_to_chars(uint32_t *restrict chars, const uint8_t *restrict bytes) {
    for (int index = 0; index < LANES; index++) chars[index] = bytes[index];
}
