/* UTF-8, one character at a time. */
#pragma once
#include "engine/base.h"

enum { REPLACEMENT_CHAR = 0xFFFD, SPACE_SYMBOL = 0x2581 };

INLINE unsigned get_utf8_width(uint32_t c) { return 1u + (c >= 0x80) + (c >= 0x800) + (c >= 0x10000); }
INLINE bool is_utf8_continuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }

/* Returns the number of bytes written, at most four. */
INLINE unsigned write_utf8(uint8_t *out, uint32_t c) {
    if (c < 0x80) {
        out[0] = (uint8_t)c;
        return 1;
    }
    if (c < 0x800) {
        out[0] = (uint8_t)(0xC0 | c >> 6);
        out[1] = 0x80 | (c & 63);
        return 2;
    }
    if (c < 0x10000) {
        out[0] = (uint8_t)(0xE0 | c >> 12);
        out[1] = 0x80 | (c >> 6 & 63);
        out[2] = 0x80 | (c & 63);
        return 3;
    }
    out[0] = (uint8_t)(0xF0 | c >> 18);
    out[1] = 0x80 | (c >> 12 & 63);
    out[2] = 0x80 | (c >> 6 & 63);
    out[3] = 0x80 | (c & 63);
    return 4;
}

/* Returns the width of the character at `in`, or minus the length of the invalid sequence. `remaining` is not 0. */
INLINE int read_utf8(const uint8_t *in, size_t remaining, uint32_t *c) {
    uint32_t lead = in[0];
    *c = lead;
    if (lead < 0x80) return 1;
    if (lead < 0xE0) {
        if (UNLIKELY(lead < 0xC2 || remaining < 2 || !is_utf8_continuation(in[1]))) return -1;
        *c = (lead & 31) << 6 | (in[1] & 63);
        return 2;
    }
    if (UNLIKELY(remaining < 2 || !is_utf8_continuation(in[1]))) return -1;
    uint32_t high = (lead & 15) << 6 | (in[1] & 63);
    if (lead < 0xF0) {
        if (UNLIKELY(high < 0x20 || (high >> 5) == 0x1B)) return -1;
        if (UNLIKELY(remaining < 3 || !is_utf8_continuation(in[2]))) return -2;
        *c = high << 6 | (in[2] & 63);
        return 3;
    }
    if (high < 0x10 || high > 0x10F) return -1;
    if (remaining < 3 || !is_utf8_continuation(in[2])) return -2;
    if (remaining < 4 || !is_utf8_continuation(in[3])) return -3;
    *c = high << 12 | (uint32_t)(in[2] & 63) << 6 | (in[3] & 63);
    return 4;
}
