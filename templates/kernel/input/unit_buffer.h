/* Fills the unit buffer, which holds normalized text as 16-bit units, with their bytes and classes. */
#pragma once
#include "kernel/normalizer/rewriter.h"

/* NON_TEXT_CLASS is the class of an added token, and of the positions before and after the text. The text starts at
 * BUFFER_START, so that every position has a context of two classes on its left.
 *
 * Surrogates never occur in text, so they can stand for other things. A character that does not fit a unit is
 * SUPPLEMENTARY_UNIT. An added token is two surrogates of class NON_TEXT_CLASS, of which the first is never
 * SUPPLEMENTARY_UNIT.
 */
enum { NON_TEXT_CLASS = 0, BUFFER_START = 2, SUPPLEMENTARY_UNIT = 0xD800, TOKEN_UNIT_BITS = 11 };

INLINE size_t get_buffer_length(const Workspace *workspace) { return workspace->scratch.buffer.units.count; }

/* Invariant: the other arrays have at least the capacity of `units`, except that `supplementary` needs it only with
 * `has_supplementary`. If one of these allocations fails, `reset_workspace` frees all the arrays. */
OUT_OF_LINE void grow_unit_buffer(Workspace *workspace, size_t extra) {
    SCRATCH_RESERVE(buffer.units, extra);
    size_t capacity = workspace->scratch.buffer.units.capacity;
    SCRATCH_RESERVE(buffer.bytes, capacity);
    SCRATCH_RESERVE(buffer.classes, capacity);
    if (workspace->scratch.buffer.has_supplementary) SCRATCH_RESERVE(buffer.supplementary, capacity);
}

INLINE void reserve_units(Workspace *workspace, size_t extra) {
    size_t needed = get_buffer_length(workspace) + extra;
    if (UNLIKELY(needed > MAX_UNPARTITIONED_CHARS + 16)) throw_failure(&workspace->memory, STATUS_TOO_LONG, 0, 0);
    if (UNLIKELY(needed >= workspace->scratch.buffer.units.capacity)) grow_unit_buffer(workspace, extra);
}

INLINE void clear_unit_buffer(Workspace *workspace) {
    UnitBuffer *buffer = &workspace->scratch.buffer;
    buffer->units.count = BUFFER_START, buffer->spans.count = buffer->non_ascii_count = 0;
    buffer->has_supplementary = buffer->has_added_token = false, buffer->left = buffer->right = EDGE_OF_TEXT;
    if (LIKELY(buffer->units.data)) return;
    grow_unit_buffer(workspace, 0);
    memset(buffer->classes.data, NON_TEXT_CLASS, BUFFER_START);
    memset(buffer->units.data, 0, BUFFER_START * sizeof *buffer->units.data);
}

INLINE void append_unit(UnitBuffer *buffer, uint32_t unit, uint8_t class) {
    size_t offset = buffer->units.count++;
    buffer->units.data[offset] = (uint16_t)unit, buffer->bytes.data[offset] = (uint8_t)min_size(unit, 255);
    buffer->classes.data[offset] = class;
}

INLINE void append_token_units(Workspace *workspace, uint32_t id) {
    reserve_units(workspace, 2);
    workspace->scratch.buffer.has_added_token = true;
    append_unit(&workspace->scratch.buffer, SUPPLEMENTARY_UNIT + 1 + (id >> TOKEN_UNIT_BITS), NON_TEXT_CLASS);
    append_unit(&workspace->scratch.buffer, SUPPLEMENTARY_UNIT + (id & (uint32_t)make_low_mask(TOKEN_UNIT_BITS)),
                NON_TEXT_CLASS);
}

INLINE uint32_t decode_token_units(const uint16_t *units) {
    return (uint32_t)(units[0] - SUPPLEMENTARY_UNIT - 1) << TOKEN_UNIT_BITS | (uint32_t)(units[1] - SUPPLEMENTARY_UNIT);
}

/* Whether a leading Metaspace or ByteLevel prepends a space to a text run that starts with `first`. */
INLINE bool needs_leading_space(const Model *model, uint32_t first, TextBounds bounds) {
    if (!model->prefix_flags || !bounds.starts_text_run || first == ' ' || first == model->space_replacement)
        return false;
    return !(model->prefix_flags & PREFIX_AT_TEXT_START) || !bounds.start;
}

INLINE void append_space_unit(Workspace *workspace) {
    reserve_units(workspace, 1);
    append_unit(&workspace->scratch.buffer, ' ', MODEL(workspace)->splitter.unit_classes[' ']);
}

/* Classifies the lanes in `mask` one by one. Returns the union of their classes' bits. */
INLINE uint8_t classify_lanes(const uint8_t *restrict table, const uint16_t *restrict units, uint8_t *restrict classes,
                              uint64_t mask) {
    uint8_t class_union = 0;
    if (__builtin_popcountll(mask) > LANES / 4) {
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++) class_union |= classes[lane] = table[units[lane]];
        /* The flag may have come from a lane past the end of the text. */
        if (!(class_union & CLASS_NEEDS_CODE_POINTS)) return class_union;
    }
    for (class_union = 0; mask; mask &= mask - 1)
        class_union |= classes[__builtin_ctzll(mask)] = table[units[__builtin_ctzll(mask)]];
    return class_union;
}

/* Appends to the three arrays of the unit buffer. */
typedef struct {
    uint16_t *units;
    uint8_t *bytes, *classes;
    size_t non_ascii_count;
} UnitWriter;

INLINE UnitWriter start_unit_writer(const UnitBuffer *buffer) {
    size_t start = buffer->units.count;
    return (UnitWriter){buffer->units.data + start, buffer->bytes.data + start, buffer->classes.data + start, 0};
}

/* For the LANES units at `offset`, which are already written and saturate to `bytes`: writes their bytes and classes.
 * Returns false if any unit before index `length` has CLASS_NEEDS_CODE_POINTS. */
INLINE bool classify_vector(UnitWriter *writer, const uint8_t *table, Bytes bytes, size_t offset, size_t length) {
    Bytes classes = look_up_bytes(table, 128, bytes);
    store_bytes(writer->bytes + offset, bytes), store_bytes(writer->classes + offset, classes);
    uint64_t scalar_mask = get_top_bits(bytes | classes);
    if (LIKELY(!scalar_mask)) return true;
    scalar_mask &= make_low_mask(length - offset);
    writer->non_ascii_count += (size_t)__builtin_popcountll(scalar_mask);
    return !(classify_lanes(table, writer->units + offset, writer->classes + offset, scalar_mask) &
             CLASS_NEEDS_CODE_POINTS);
}

/* Completes the `length` entries after the end of the buffer, whose units are written. Returns false if any has
 * CLASS_NEEDS_CODE_POINTS. */
INLINE bool classify_units(UnitBuffer *buffer, const uint8_t *table, size_t length) {
    UnitWriter writer = start_unit_writer(buffer);
    bool has_no_flagged_unit = true;
    for (size_t offset = 0; offset < length; offset += LANES)
        has_no_flagged_unit &= classify_vector(&writer, table, saturate_units(writer.units + offset), offset, length);
    buffer->non_ascii_count += writer.non_ascii_count;
    return has_no_flagged_unit;
}

/* In the buffer a space stands for its replacement, since ASCII is faster. */
INLINE void map_replacement_to_space(uint16_t *units, uint32_t replacement) {
    for (int lane = 0; lane < LANES; lane++) units[lane] = units[lane] == (uint16_t)replacement ? ' ' : units[lane];
}

static void append_text_units(Workspace *workspace, Text text) {
    const Splitter *splitter = &MODEL(workspace)->splitter;
    UnitBuffer *buffer = &workspace->scratch.buffer;
    uint32_t replacement = MODEL(workspace)->space_replacement;
    reserve_units(workspace, text.length);
    size_t start = buffer->units.count;
    uint16_t *units = buffer->units.data + start;
    for (size_t offset = 0; offset < text.length; offset += LANES) narrow_chars(units + offset, text.chars + offset);
    for (size_t offset = 0; replacement >= 0x80 && replacement < 0xFFFF && offset < text.length; offset += LANES)
        map_replacement_to_space(units + offset, replacement);
    bool all_fit = classify_units(buffer, splitter->unit_classes, text.length);
    if (!all_fit) SCRATCH_RESERVE(buffer.supplementary, buffer->units.capacity);
    for (size_t index = 0; !all_fit && index < text.length; index++) {
        if (text.chars[index] < 0xFFFF) continue;
        units[index] = SUPPLEMENTARY_UNIT, buffer->supplementary.data[start + index] = text.chars[index];
        buffer->classes.data[start + index] = (uint8_t)get_char_value(splitter->classes, text.chars[index]);
    }
    buffer->has_supplementary |= !all_fit;
    buffer->units.count += text.length;
}
