/* The layer for NEON, with nothing that some aarch64 CPU lacks. portable.h says what each function does. */
#pragma once
#include <arm_neon.h>

#include "engine/base.h"

#define KERNEL kernel_neon
#define KERNEL_NAME "neon"
enum { LANES = 16 };
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

/* Each step shifts the bits of a lane's upper half down to sit just above those of its lower half. After three, the
 * first byte of each 64-bit lane holds eight top bits in order; what is left in the other bytes is never read. */
INLINE uint64_t get_top_bits(Bytes vector) {
    uint16x8_t packed_1 = vreinterpretq_u16_u8(vshrq_n_u8((uint8x16_t)vector, 7));
    uint32x4_t packed_2 = vreinterpretq_u32_u16(vsraq_n_u16(packed_1, packed_1, 7));
    uint64x2_t packed_4 = vreinterpretq_u64_u32(vsraq_n_u32(packed_2, packed_2, 14));
    uint8x16_t packed_8 = vreinterpretq_u8_u64(vsraq_n_u64(packed_4, packed_4, 28));
    return vgetq_lane_u16(vreinterpretq_u16_u8(vcopyq_laneq_u8(packed_8, 1, packed_8, 8)), 0);
}

/* One instruction reaches 64 bytes. The second look-up keeps the lanes whose index is out of its range. */
INLINE Bytes look_up_bytes(const uint8_t *table, size_t size, Bytes indexes) {
    uint8x16_t selector = (uint8x16_t)indexes;
    if (size == 16) return (Bytes)vqtbl1q_u8(vld1q_u8(table), selector);
    if (size == 32) return (Bytes)vqtbl2q_u8(vld1q_u8_x2(table), selector);
    return (Bytes)vqtbx4q_u8(vqtbl4q_u8(vld1q_u8_x4(table), selector), vld1q_u8_x4(table + 64),
                             vsubq_u8(selector, vdupq_n_u8(64)));
}

INLINE uint16x8_t load_eight_saturated(const uint32_t *chars) {
    return vqmovn_high_u32(vqmovn_u32(vld1q_u32(chars)), vld1q_u32(chars + 4));
}

INLINE uint16x8_t load_eight_low_halves(const uint32_t *chars) {
    return vuzp1q_u16(vreinterpretq_u16_u32(vld1q_u32(chars)), vreinterpretq_u16_u32(vld1q_u32(chars + 4)));
}

INLINE Bytes saturate_chars(const uint32_t *chars) {
    return (Bytes)vqmovn_high_u16(vqmovn_u16(load_eight_saturated(chars)), load_eight_saturated(chars + 8));
}

INLINE Bytes get_char_low_bytes(const uint32_t *chars) {
    return (Bytes)vuzp1q_u8(vreinterpretq_u8_u16(load_eight_low_halves(chars)),
                            vreinterpretq_u8_u16(load_eight_low_halves(chars + 8)));
}

INLINE Bytes saturate_units(const uint16_t *units) {
    return (Bytes)vqmovn_high_u16(vqmovn_u16(vld1q_u16(units)), vld1q_u16(units + 8));
}

INLINE Bytes get_unit_low_bytes(const uint16_t *units) {
    return (Bytes)vmovn_high_u16(vmovn_u16(vld1q_u16(units)), vld1q_u16(units + 8));
}

INLINE void narrow_chars(uint16_t *units, const uint32_t *chars) {
    for (int index = 0; index < LANES; index += 8)
        vst1q_u16(units + index, vqmovn_high_u32(vqmovn_u32(vld1q_u32(chars + index)), vld1q_u32(chars + index + 4)));
}

/* A byte's set bits are counted in a vector, and multiplying by 0x0101... sums the counts of the bytes before each. */
INLINE void write_positions(uint32_t *out, uint64_t mask, uint32_t base, const uint64_t *set_bit_indexes) {
    uint64_t prefix_counts = vget_lane_u64(vreinterpret_u64_u8(vcnt_u8(vcreate_u8(mask))), 0) * 0x0101010101010100;
    uint32x4_t start = vdupq_n_u32(base);
#pragma GCC unroll 8
    for (int index = 0; index < 8; index++, mask >>= 8, prefix_counts >>= 8) {
        uint16x8_t found = vmovl_u8(vld1_u8((const uint8_t *)(set_bit_indexes + (mask & 255))));
        vst1q_u32(out + (prefix_counts & 255), vaddw_u16(start, vget_low_u16(found)));
        vst1q_u32(out + (prefix_counts & 255) + 4, vaddw_high_u16(start, found));
        start = vaddq_u32(start, vdupq_n_u32(8));
    }
}

INLINE uint32_t find_minimum(const uint32_t *values, const uint32_t *bits, size_t count) {
    uint32x4_t best = vdupq_n_u32(UINT32_MAX);
    for (size_t index = 0; index < count; index += 16) {
#pragma GCC unroll 4
        for (size_t offset = index; offset < index + 16; offset += 4)
            best = vminq_u32(best, vorrq_u32(vld1q_u32(values + offset), vld1q_u32(bits + offset)));
    }
    return vminvq_u32(best);
}

typedef struct {
    uint16x8_t first, second;
} Key;

INLINE Key load_complemented_key(const uint16_t *units, const uint16_t *mask) {
    return (Key){vbicq_u16(vld1q_u16(mask), vld1q_u16(units)), vbicq_u16(vld1q_u16(mask + 8), vld1q_u16(units + 8))};
}

INLINE bool is_same_key(Key key, const uint16_t *stored) {
    uint16x8_t first = veorq_u16(key.first, vld1q_u16(stored)), second = veorq_u16(key.second, vld1q_u16(stored + 8));
    return !vmaxvq_u32(vreinterpretq_u32_u16(vorrq_u16(first, second)));
}

/* The NH hash, since AES is optional on aarch64: the sum of (a + key) * (b + another key) over pairs of 32-bit
 * words. The last multiplication mixes all 64 bits of the sum into the 32 that are kept. */
INLINE uint32_t hash_key(Key key, uint64_t seed) {
    const uint32x4_t multipliers = {0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F};
    uint32x4_t a = vmlaq_n_u32(vreinterpretq_u32_u16(key.first), multipliers, (uint32_t)seed | 1);
    uint32x4_t b = vmlaq_n_u32(vreinterpretq_u32_u16(key.second), multipliers, (uint32_t)(seed >> 32) | 1);
    uint64_t sum = vaddvq_u64(vmlal_high_u32(vmull_u32(vget_low_u32(a), vget_low_u32(b)), a, b));
    return (uint32_t)((sum ^ sum >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

typedef uint32_t U32s __attribute__((vector_size(16)));

INLINE unsigned get_sign_bits(U32s vector) { return vaddvq_u32((uint32x4_t)(vector >> 31 << (U32s){0, 1, 2, 3})); }
INLINE U32s shift_ones_left(U32s counts) { return (U32s)vshlq_u32(vdupq_n_u32(UINT32_MAX), (int32x4_t)counts); }

INLINE void load_transposed(const uint8_t *base, const uint32_t *offsets, U32s words[4]) {
    uint32x4_t rows[4];
    for (int lane = 0; lane < 4; lane++) rows[lane] = vreinterpretq_u32_u8(vld1q_u8(base + offsets[lane]));
    uint32x4x2_t even = vzipq_u32(rows[0], rows[2]), odd = vzipq_u32(rows[1], rows[3]);
    uint32x4x2_t low = vzipq_u32(even.val[0], odd.val[0]), high = vzipq_u32(even.val[1], odd.val[1]);
    words[0] = (U32s)low.val[0], words[1] = (U32s)low.val[1], words[2] = (U32s)high.val[0],
    words[3] = (U32s)high.val[1];
}
