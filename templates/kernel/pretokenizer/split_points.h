/* The mask splitter: divides the unit buffer into fragments, 64 positions at a time.
 *
 * Invariant: at each split point, encoding the two sides separately gives the ids of the whole. The compiler proves
 * this for every text with a given context of two classes on each side (compiler/analysis/split_points/), and covers
 * the safe contexts with rules. The splitter may miss a boundary between pre-tokens. That is harmless, because a
 * fragment is looked up by its whole text, and one that is not found is pre-tokenized exactly (fragments.h).
 *
 * In every mask here, bit i is the position just before unit `offset + i`. */
#pragma once
#include "kernel/input/unit_buffer.h"
#include "kernel/tables/merge_isolation.h"

/* A look-up in 16 classes is one shuffle. The compiler numbers the classes that occur in ASCII first. */
enum { LOW_CLASS_ID_LIMIT = 16 };

INLINE uint64_t match_rules_in_tables(SplitRules rules, const uint8_t *classes, size_t table_size) {
    uint64_t mask = 0;
#pragma GCC unroll 2
    for (size_t offset = 0; offset < 64; offset += LANES) {
        Bytes any = {0};
#pragma GCC unroll 3
        for (size_t plane = 0; plane < rules.plane_count; plane++) {
            Bytes all = ~(Bytes){0};
#pragma GCC unroll 4
            for (size_t position = 0; position < 4; position++) {
                const uint8_t *table = rules.planes + (4 * plane + position) * MAX_CLASSES;
                all &= look_up_bytes(table, table_size, load_bytes(classes + offset + position - 2));
            }
            any |= all;
        }
        mask |= get_nonzero_bits(any) << offset;
    }
    return mask;
}

INLINE uint64_t match_rules(SplitRules rules, const uint8_t *classes, bool has_low_class_ids) {
    if (!rules.plane_count) return 0;
    return has_low_class_ids ? match_rules_in_tables(rules, classes, LOW_CLASS_ID_LIMIT)
                             : match_rules_in_tables(rules, classes, MAX_CLASSES);
}

typedef struct {
    uint64_t boundaries, intra;
} SplitMasks;

INLINE SplitMasks match_split_rules(const Splitter *splitter, const uint8_t *classes, bool splits_pre_tokens,
                                    bool has_low_class_ids) {
    return (SplitMasks){match_rules(splitter->boundary_rules, classes, has_low_class_ids),
                        splits_pre_tokens ? match_rules(splitter->intra_rules, classes, has_low_class_ids) : 0};
}

/* If this were inlined, gcc would hoist the look-ups that it shares with the case of low class ids, and spill all of
 * them. */
OUT_OF_LINE SplitMasks match_split_rules_in_full_tables(const Workspace *workspace, const uint8_t *classes,
                                                        bool splits_pre_tokens) {
    return match_split_rules(&MODEL(workspace)->splitter, classes, splits_pre_tokens, false);
}

/* Whether the contexts of 64 positions have only the first LOW_CLASS_ID_LIMIT classes. */
INLINE bool has_only_low_class_ids(const Splitter *splitter, const uint8_t *classes) {
    if (splitter->class_count <= LOW_CLASS_ID_LIMIT) return true;
    Bytes all = load_bytes(classes + 65 - LANES);
    for (size_t offset = 0; offset < 64; offset += LANES) all |= load_bytes(classes + offset - 2);
    return !get_top_bits((Bytes)((Units)all << 3));
}

INLINE uint64_t match_class(const uint8_t *classes, uint8_t class) {
    uint64_t mask = 0;
    for (size_t offset = 0; offset < 64; offset += LANES)
        mask |= get_top_bits((Bytes)(load_bytes(classes + offset) == class)) << offset;
    return mask;
}

/* The positions where text meets an added token. */
INLINE uint64_t match_added_token_boundaries(const uint8_t *classes) {
    uint64_t non_text_mask = match_class(classes, NON_TEXT_CLASS);
    return non_text_mask ^ (non_text_mask << 1 | (classes[-1] == NON_TEXT_CLASS));
}

/* Splits runs of `repeat_class` every `repeat_length` characters, as \p{N}{1,3} does. `carry` holds the split points
 * that fall in the next 64 positions. */
INLINE uint64_t add_repeat_splits(const Splitter *splitter, const uint8_t *classes, uint64_t splits, uint64_t *carry) {
    size_t length = splitter->repeat_length;
    uint64_t members = match_class(classes, (uint8_t)splitter->repeat_class), has_non_member_ahead = ~members;
    splits |= *carry, *carry = 0;
    /* A bit stays clear if its unit and the next `length` are all in the class. Units past these 64 count as members
     * here. */
    for (size_t shift = 1; shift <= length; shift++) has_non_member_ahead |= ~members >> shift;
    if (LIKELY(!~has_non_member_ahead)) return splits;
    uint64_t next_members = match_class(classes + 64, (uint8_t)splitter->repeat_class),
             long_runs = ~has_non_member_ahead;
    for (size_t shift = 1; shift <= length; shift++) long_runs &= ~(~next_members << (64 - shift));
    for (uint64_t starts = splits & long_runs; starts; starts &= long_runs) {
        *carry |= starts >> (64 - length);
        splits |= starts <<= length;
    }
    return splits;
}

/* Whether some token might contain the two units at `pair`. A false positive only loses a split point. The filter is
 * mirrored by `_build_pair_filter` in compiler/codegen/tables/splitter.py. */
INLINE uint64_t may_token_span_pair(const Splitter *splitter, const uint16_t *pair) {
    uint32_t hash;
    memcpy(&hash, pair, sizeof hash);
    hash *= PAIR_FILTER_MULTIPLIER;
    return splitter->pair_filter[hash >> (32 - splitter->pair_filter_bits + 5)] >>
               (hash >> (32 - splitter->pair_filter_bits) & 31) &
           1;
}

INLINE uint64_t match_supplementary_units(const uint16_t *units) {
    uint64_t mask = 0;
    for (size_t index = 0; index < 64; index++) mask |= (uint64_t)(units[index] == SUPPLEMENTARY_UNIT) << index;
    return mask;
}

INLINE bool is_unit_merge_isolated(const Model *model, const uint16_t *unit) {
    return is_merge_isolated(get_conflict_masks(model, unit[-1]), get_conflict_masks(model, unit[0]),
                             get_conflict_masks(model, unit[1]));
}

INLINE bool has_non_ascii(const uint8_t *bytes) {
    Bytes all = {0};
    for (size_t offset = 0; offset < 64; offset += LANES) all |= load_bytes(bytes + offset);
    return get_top_bits(all);
}

/* The split points inside pre-tokens that depend on the two characters themselves, and not only on their classes. */
OUT_OF_LINE uint64_t match_filtered_splits(const Workspace *workspace, size_t offset) {
    const Model *model = MODEL(workspace);
    const Splitter *splitter = &model->splitter;
    const uint16_t *units = workspace->scratch.buffer.units.data + offset;
    const uint8_t *classes = workspace->scratch.buffer.classes.data + offset;
    uint64_t unspanned = match_rules(splitter->filtered_rules, classes, splitter->class_count <= LOW_CLASS_ID_LIMIT),
             isolated = 0;
    if (UNLIKELY(workspace->scratch.buffer.has_supplementary))
        unspanned &= ~(match_supplementary_units(units - 1) | match_supplementary_units(units));
    for (uint64_t rest = unspanned; rest; rest &= rest - 1) {
        size_t index = (size_t)__builtin_ctzll(rest);
        unspanned ^= may_token_span_pair(splitter, units - 1 + index) << index;
    }
    if (!model->conflict_indexes || !unspanned) return unspanned;
    /* A byte-level token can also contain part of a character, unless the characters on both sides are merge-isolated.
     */
    for (uint64_t rest = unspanned | unspanned >> 1; rest; rest &= rest - 1) {
        size_t index = (size_t)__builtin_ctzll(rest);
        isolated |= (uint64_t)is_unit_merge_isolated(model, units + index) << index;
    }
    return unspanned & isolated & (isolated << 1 | is_unit_merge_isolated(model, units - 1));
}

/* Where a token's offsets depend on its whole pre-token, a split inside one preserves only the ids. */
INLINE bool allows_intra_splits(const Model *model, bool tracks_alignment) {
    return !(model->splitter.offsets_depend_on_pre_token && tracks_alignment);
}

/* Fills `bounds` and `intra_splits`, and returns the number of fragments. */
static size_t split_buffer(Workspace *workspace, bool splits_pre_tokens) {
    const Model *model = MODEL(workspace);
    const Splitter *splitter = &model->splitter;
    const UnitBuffer buffer = workspace->scratch.buffer;
    size_t length = buffer.units.count, count = 0;
    /* The last 64 positions, and the repeat rule's look at the next 64, read past the end. */
    for (size_t offset = 0; offset < 3 * 64; offset += LANES)
        store_bytes(buffer.classes.data + length + offset, (Bytes){NON_TEXT_CLASS});
    buffer.units.data[length] = 0;
    uint32_t *bounds = SCRATCH_REUSE(pretokenizer.bounds, length);
    uint64_t *intra_splits = SCRATCH_REUSE(pretokenizer.intra_splits, length / 64 + 1), start_mask = 1, carry = 0;
    bool uses_filter = splits_pre_tokens && splitter->filtered_rules.plane_count && buffer.non_ascii_count;
    for (size_t offset = BUFFER_START; offset < length; offset += 64, start_mask = 0) {
        const uint8_t *classes = buffer.classes.data + offset;
        SplitMasks masks = LIKELY(has_only_low_class_ids(splitter, classes))
                               ? match_split_rules(splitter, classes, splits_pre_tokens, true)
                               : match_split_rules_in_full_tables(workspace, classes, splits_pre_tokens);
        uint64_t intra = masks.intra, boundaries = masks.boundaries | start_mask;
        if (buffer.has_added_token) boundaries |= match_added_token_boundaries(classes);
        if (uses_filter && has_non_ascii(buffer.bytes.data + offset)) intra |= match_filtered_splits(workspace, offset);
        if (splitter->repeat_length) boundaries = add_repeat_splits(splitter, classes, boundaries, &carry);
        uint64_t splits = (boundaries | intra) & make_low_mask(length - offset);
        *intra_splits++ = intra;
        write_positions(bounds + count, splits, (uint32_t)offset, model->set_bit_indexes);
        count += (size_t)__builtin_popcountll(splits);
    }
    /* The probe reads whole vectors of bounds, so empty fragments follow the last. */
    store_u32s(bounds + count, (U32s){0} + (uint32_t)length);
    return count;
}

INLINE bool is_intra_split(const Workspace *workspace, size_t offset) {
    const UnitBuffer *buffer = &workspace->scratch.buffer;
    if (offset == BUFFER_START) return buffer->left == EDGE_INSIDE_PRE_TOKEN;
    if (offset == buffer->units.count) return buffer->right == EDGE_INSIDE_PRE_TOKEN;
    return has_bit((const uint8_t *)workspace->scratch.pretokenizer.intra_splits.data, offset - BUFFER_START);
}
