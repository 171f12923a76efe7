/* Converts the caller's text to code points, and validates it. It never reads past the end of the text. */
#pragma once
#include "engine/utf8.h"
#include "engine/workspace.h"
#include "kernel/simd/vector.h"

INLINE bool is_surrogate(uint32_t c) { return (c & ~0x7FFu) == 0xD800; }

INLINE uint32_t get_code_unit(const void *data, TextEncoding encoding, size_t index) {
    if (encoding == TEXT_LATIN1) return ((const uint8_t *)data)[index];
    return encoding == TEXT_UCS2 ? ((const uint16_t *)data)[index] : ((const uint32_t *)data)[index];
}

/* Returns whether any of the `count` units is a surrogate, which is at an XOR distance below 0x800 from 0xD800. */
INLINE bool widen_units(uint32_t *restrict out, const void *restrict data, TextEncoding encoding, size_t count) {
    uint32_t min_distance = UINT32_MAX;
    for (size_t index = 0; index < count; index++) {
        uint32_t c = out[index] = get_code_unit(data, encoding, index), distance = c ^ 0xD800;
        if (encoding != TEXT_LATIN1) min_distance = distance < min_distance ? distance : min_distance;
    }
    return min_distance < 0x800;
}

/* Steps have a constant length, so that compilers vectorize them. The last overlaps the previous one. */
INLINE bool widen_in_steps(uint32_t *out, const uint8_t *data, TextEncoding encoding, size_t count, size_t step) {
    bool has_surrogate = false;
    for (size_t index = 0; index + step < count; index += step)
        has_surrogate |= widen_units(out + index, data + index * encoding, encoding, step);
    return has_surrogate | widen_units(out + count - step, data + (count - step) * encoding, encoding, step);
}

INLINE bool widen_input(uint32_t *out, const uint8_t *data, TextEncoding encoding, size_t count) {
    if (count >= 256) return widen_in_steps(out, data, encoding, count, 256);
    if (count >= 16) return widen_in_steps(out, data, encoding, count, 16);
    return widen_units(out, data, encoding, count);
}

static size_t decode_utf8(uint32_t *out, InputText input, size_t *cursor, size_t end) {
    const uint8_t *in = input.data;
    size_t offset = *cursor, count = 0;
    while (offset < end) {
        size_t stop = end;
        if (end - offset >= LANES) {
            uint64_t non_ascii = get_top_bits(load_bytes(in + offset));
            widen_bytes_to_chars(out + count, in + offset);
            if (!non_ascii) {
                offset += LANES, count += LANES;
                continue;
            }
            stop = offset + 64 - (size_t)__builtin_clzll(non_ascii);
            size_t ascii_count = count_lanes_before(non_ascii);
            offset += ascii_count, count += ascii_count;
            if (__builtin_popcountll(non_ascii) <= 6) stop = offset + 1;
        }
        while (offset < stop) {
            int width = read_utf8(in + offset, input.length - offset, out + count);
            if (UNLIKELY(width < 0)) goto stopped;
            offset += (size_t)width, count++;
        }
    }
stopped:
    *cursor = offset;
    return count;
}

/* Converts from `cursor` to `end`, or just past it to finish a character, and advances `cursor`. It stops early at
 * invalid text. Returns the number of characters. */
static size_t transcode_chars(uint32_t *out, InputText input, size_t *cursor, size_t end) {
    if (input.encoding == TEXT_UTF8) return decode_utf8(out, input, cursor, end);
    const uint8_t *data = (const uint8_t *)input.data + *cursor * input.encoding;
    size_t count = end - *cursor;
    bool has_surrogate = input.encoding == TEXT_LATIN1 ? widen_input(out, data, TEXT_LATIN1, count)
                         : input.encoding == TEXT_UCS2 ? widen_input(out, data, TEXT_UCS2, count)
                                                       : widen_input(out, data, TEXT_UCS4, count);
    if (has_surrogate)
        for (count = 0; !is_surrogate(out[count]);) count++;
    *cursor += count;
    return count;
}

/* Fills `input.block` as `transcode_chars` does, but fails at invalid text. */
static void transcode_block(Workspace *workspace, InputText input, size_t *cursor, size_t end) {
    size_t count = end - *cursor;
    if (count > MAX_UNPARTITIONED_CHARS) throw_failure(&workspace->memory, STATUS_TOO_LONG, *cursor, 0);
    uint32_t *out = SCRATCH_REUSE(input.block.chars, count);
    workspace->scratch.input.block.chars.count = transcode_chars(out, input, cursor, end);
    if (*cursor < end) throw_failure(&workspace->memory, STATUS_INVALID_TEXT, *cursor, 0);
}
