/* The direct path from the caller's text to the unit buffer, with no copy as code points. It applies to a block with no
 * added token, in which the normalizer maps each character independently, to at most MAX_MAPPED_UNITS characters of one
 * unit each. The block must be Latin-1, UCS-2, or UTF-8 that is all ASCII. */
#pragma once
#include "kernel/input/added_tokens.h"
#include "kernel/input/unit_buffer.h"

/* In bytes. The caller's text is seldom in the CPU's caches. */
enum { INPUT_PREFETCH_DISTANCE = 1024 };

/* Whether an added token starts at any of the LANES positions from `offset`. One more unit must be readable. */
INLINE bool has_added_token_at(const Overlay *overlay, const Matcher *matcher, InputText text, size_t offset) {
    for (uint64_t mask = find_token_candidates(matcher, text, offset); UNLIKELY(mask); mask &= mask - 1)
        if (match_longest_token(overlay, matcher, text, offset + (size_t)__builtin_ctzll(mask)).token) return true;
    return false;
}

OUT_OF_LINE bool has_normalized_token(const Overlay *overlay, const uint16_t *units, size_t length) {
    for (size_t offset = 0; offset < length; offset += LANES)
        if (has_added_token_at(overlay, &overlay->normalized, (InputText){units, length, TEXT_UCS2}, offset))
            return true;
    return false;
}

/* Returns the number of units written, or 0 if the normalizer does not map some character independently. */
INLINE size_t map_units(const DirectTables *direct, uint16_t *restrict first, const uint16_t *restrict raw,
                        size_t length) {
    uint16_t *out = first;
    for (size_t offset = 0, flags = 0; offset < length; offset += LANES) {
        size_t count = min_size(LANES, length - offset);
        Bytes bytes = saturate_units(raw + offset), mapped = look_up_bytes(direct->mapped_ascii, 128, bytes);
        if (!(get_top_bits(bytes | mapped) & make_low_mask(count))) {
            uint8_t mapped_bytes[LANES];
            store_bytes(mapped_bytes, mapped);
            widen_bytes_to_units(out, mapped_bytes);
            out += count;
            continue;
        }
#pragma GCC unroll 8
        for (size_t index = 0; index < count; index++) {
            uint64_t entry = direct->mapped_units[raw[offset + index]];
            memcpy(out, &entry, sizeof entry);
            out += entry >> 16 * MAX_MAPPED_UNITS, flags |= entry >> 16 * MAX_MAPPED_UNITS;
        }
        if (flags & UNIT_NOT_MAPPED) return 0;
    }
    return (size_t)(out - first);
}

/* Copies LANES units. `destination` may equal `source`. */
INLINE void copy_unit_vector(void *destination, const uint8_t *source) {
    store_bytes(destination, load_bytes(source));
    store_bytes((uint8_t *)destination + LANES, load_bytes(source + LANES));
}

/* Copies `text` to `writer->units`, and classifies it if `table` is not null. Returns false if it has a raw added
 * token, a unit with CLASS_NEEDS_CODE_POINTS, or, with `requires_ascii`, a byte of 0x80 or more. It is one loop, so
 * that the work overlaps the wait for the text. */
INLINE bool copy_input(const Overlay *overlay, UnitWriter *writer, const uint8_t *table, InputText text,
                       bool requires_ascii) {
    const Matcher matcher = overlay->raw;
    const size_t unit_size = get_unit_size(text);
    uint8_t *padded_copy = unit_size == 1 ? writer->bytes : (uint8_t *)writer->units;
    for (size_t offset = 0; offset < text.length; offset += LANES) {
        size_t remaining = text.length - offset;
        const uint8_t *source = (const uint8_t *)text.data + offset * unit_size;
        /* A vector load must not pass the end of the caller's text. */
        if (UNLIKELY(remaining <= LANES))
            source = memcpy(padded_copy + offset * unit_size, source, remaining * unit_size), text.data = padded_copy;
        for (size_t line = 0; line < LANES * unit_size; line += 64)
            __builtin_prefetch(source + INPUT_PREFETCH_DISTANCE + line);
        if (has_added_token_at(overlay, &matcher, text, offset)) return false;
        Bytes bytes = unit_size == 1 ? load_bytes(source) : saturate_units((const uint16_t *)source);
        if (requires_ascii && get_top_bits(bytes) & make_low_mask(remaining)) return false;
        if (unit_size == 1) widen_bytes_to_units(writer->units + offset, source);
        else copy_unit_vector(writer->units + offset, source);
        if (table && !classify_vector(writer, table, bytes, offset, text.length)) return false;
    }
    return true;
}

INLINE bool try_direct_path(Workspace *workspace, InputText input, TextBounds bounds) {
    const Model *model = MODEL(workspace);
    const Overlay *overlay = workspace->overlay;
    const DirectTables *direct = &model->splitter.direct;
    UnitBuffer *buffer = &workspace->scratch.buffer;
    const bool is_narrow = input.encoding != TEXT_UCS2, maps_units = direct->mapped_units;
    uint32_t first = get_code_unit(input.data, is_narrow ? TEXT_LATIN1 : TEXT_UCS2, 0);
    if (model->prefix_flags && maps_units && !(direct->mapped_units[first] >> 16 * MAX_MAPPED_UNITS)) return false;
    if (needs_leading_space(model, maps_units ? (uint16_t)direct->mapped_units[first] : first, bounds))
        append_space_unit(workspace);

    size_t length = input.length;
    reserve_units(workspace, maps_units ? MAX_MAPPED_UNITS * length + LANES : length);
    UnitWriter writer = start_unit_writer(buffer);
    uint16_t *units = writer.units;
    if (maps_units) writer.units = SCRATCH_REUSE(input.raw_units, length);
    const uint8_t *table = maps_units ? NULL : direct->classes;
    InputText bytes = {input.data, length, TEXT_LATIN1}, wide_units = {input.data, length, TEXT_UCS2};
    if (is_narrow ? !copy_input(overlay, &writer, table, bytes, input.encoding == TEXT_UTF8)
                  : !copy_input(overlay, &writer, table, wide_units, false))
        return false;
    if (maps_units) {
        length = map_units(direct, units, writer.units, length);
        if (!length || !classify_units(buffer, direct->classes, length)) return false;
    }
    if (has_tokens(&overlay->normalized) && has_normalized_token(overlay, units, length)) return false;
    buffer->non_ascii_count += writer.non_ascii_count;
    buffer->units.count += length;
    return true;
}

/* Returns false, and appends nothing, if the direct path does not apply. */
static bool append_input_directly(Workspace *workspace, InputText input, TextBounds bounds) {
    UnitBuffer *buffer = &workspace->scratch.buffer;
    size_t old_length = buffer->units.count, old_non_ascii_count = buffer->non_ascii_count;
    bool is_eligible = input.encoding != TEXT_UCS4 && input.length <= MAX_UNPARTITIONED_CHARS / (MAX_MAPPED_UNITS + 1);
    if (MODEL(workspace)->splitter.direct.classes && is_eligible && try_direct_path(workspace, input, bounds))
        return true;
    buffer->units.count = old_length, buffer->non_ascii_count = old_non_ascii_count;
    return false;
}
