/* Macros and small functions that all the C shares. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "engine/model.h"

#ifdef TOKC_NO_FORCED_INLINING
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)

/* In a module's kernels the model is a constant. Elsewhere, and in the tests' generic build, it is a pointer. */
#ifdef TOKC_BAKED
#include "baked.h"
#define MODEL(owner) ((void)(owner), &baked_model)
#else
#define MODEL(owner) ((owner)->model)
#endif

INLINE size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
INLINE uint64_t make_low_mask(size_t count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
/* Branch-free, whereas a compiler may turn `?:` into a branch. */
INLINE uint32_t select_u32(bool condition, uint32_t if_true, uint32_t if_false) {
    return if_false ^ ((if_false ^ if_true) & -(uint32_t)condition);
}
INLINE bool has_bit(const uint8_t *bits, size_t index) { return bits[index >> 3] >> (index & 7) & 1; }

INLINE uint32_t get_char_value(CharMap map, uint32_t c) {
    size_t block = map.blocks[c >> CHAR_BLOCK_BITS];
    return map.values[block << CHAR_BLOCK_BITS | (c & ((1u << CHAR_BLOCK_BITS) - 1))];
}

/* Mirrored by `hash_char_pair` in compiled_package/added_token_matcher.py. */
INLINE uint32_t hash_char_pair(uint32_t a, uint32_t b, uint32_t bits) {
    return (a * 0x9E3779B1u ^ b) * 0x85EBCA6Bu >> (32 - bits);
}

typedef struct {
    uint32_t start, end;
} Span;
