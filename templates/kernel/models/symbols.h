/* Translates pre-tokens into the symbols that BPE starts from. A symbol's width is the number of bytes that the
 * reference takes it to cover, from which it computes offsets. */
#pragma once
#include "kernel/models/merge_table.h"
#include "kernel/models/tokens.h"
#include "kernel/tables/merge_isolation.h"

/* A symbol's variant says which affixes it has. */
enum { WITH_PREFIX = 1, WITH_SUFFIX = 2 };

INLINE size_t get_symbol_variant(const Model *model, bool is_first, bool is_last) {
    return (model->prefix.length && !is_first ? WITH_PREFIX : 0) | (model->suffix.length && is_last ? WITH_SUFFIX : 0);
}

INLINE size_t get_char_width(const Model *model, uint32_t c) {
    uint8_t bytes[4];
    size_t count = write_utf8(bytes, c), width = count;
    for (size_t index = 0; model->byte_level && index < count; index++)
        width += model->byte_chars[bytes[index]] >= 0x80;
    return width;
}

static void append_symbol(Workspace *workspace, ModelMode mode, uint32_t symbol, size_t width) {
    SCRATCH_APPEND(models.bpe.symbols, symbol);
    if (mode.aligns_tokens) SCRATCH_APPEND(models.bpe.widths, (uint32_t)width);
}

/* Appends a byte token for each byte of `c` and its affixes, or returns false if one is missing. */
static bool append_fallback_symbols(Workspace *workspace, ModelMode mode, uint32_t c, size_t variant) {
    const Model *model = MODEL(workspace);
    uint8_t bytes[4];
    ByteSlice empty = {0};
    ByteSlice parts[] = {variant & WITH_PREFIX ? model->prefix : empty,
                         {bytes, write_utf8(bytes, c)},
                         variant & WITH_SUFFIX ? model->suffix : empty};
    for (const ByteSlice *part = parts; part < parts + 3; part++)
        for (size_t index = 0; index < part->length; index++)
            if (model->fallback_ids[part->bytes[index]] == NO_ID) return false;
    for (const ByteSlice *part = parts; part < parts + 3; part++)
        for (size_t index = 0; index < part->length; index++)
            append_symbol(workspace, mode, model->fallback_ids[part->bytes[index]], 1);
    return true;
}

/* The general case: for affixes, suppressed tokens and unknown characters. As in the reference, an unknown token is
 * pending until the next known character, so fallback bytes can precede it. */
OUT_OF_LINE void append_symbols_one_by_one(Workspace *workspace, ModelMode mode, PreToken *pre_token) {
    const Model *model = MODEL(workspace);
    const U32List *symbols = &workspace->scratch.models.bpe.symbols;
    pre_token->bpe.first_symbol = (uint32_t)symbols->count;
    const uint32_t *chars = get_pre_token_chars(workspace, pre_token);
    size_t count = model->byte_level ? encode_utf8(workspace, chars, pre_token->length) : pre_token->length,
           pending_width = 0;
    const uint8_t *bytes = workspace->scratch.models.utf8.data;
    for (size_t index = 0; index < count; index++) {
        size_t variant = get_symbol_variant(model, !index, index + 1 == count);
        uint32_t c = model->byte_level ? model->byte_chars[bytes[index]] : chars[index];
        uint32_t symbol = model->byte_level ? model->byte_symbols[variant << 8 | bytes[index]]
                                            : get_char_value(model->symbols[variant], c);
        if (symbol != NO_ID && !is_suppressed(workspace, mode, symbol)) {
            if (pending_width) append_symbol(workspace, mode, model->unknown_id, pending_width), pending_width = 0;
            append_symbol(workspace, mode, symbol, get_utf8_width(c));
        } else if (model->is_sentencepiece) {
            append_symbol(workspace, mode, get_sentinel_symbol(&model->merges), 0);
        } else if (!(model->fallback_ids && append_fallback_symbols(workspace, mode, c, variant)) &&
                   require_unknown_id(workspace) != NO_ID) {
            if (pending_width && !model->fuse_unknown)
                append_symbol(workspace, mode, model->unknown_id, pending_width), pending_width = 0;
            pending_width += get_utf8_width(c);
        }
    }
    if (pending_width) append_symbol(workspace, mode, model->unknown_id, pending_width);
    if (symbols->count > 4u * MAX_UNPARTITIONED_CHARS) throw_failure(&workspace->memory, STATUS_TOO_LONG, 0, 0);
    pre_token->bpe.symbol_count = (uint32_t)symbols->count - pre_token->bpe.first_symbol;
    append_symbol(workspace, mode, get_sentinel_symbol(&model->merges), 0);
}

/* Writes the symbols of consecutive characters. A character or byte with no symbol gets NO_ID. */
typedef struct {
    uint32_t *symbols;
    uint32_t *widths, *symbol_index_by_char; /* each may be null */
    uint32_t count;
} SymbolWriter;

INLINE void write_symbol(SymbolWriter *writer, uint32_t symbol, size_t width) {
    if (writer->widths) writer->widths[writer->count] = (uint32_t)width;
    writer->symbols[writer->count++] = symbol;
}

/* A merge-isolated character starts as one symbol, which saves most of the merges of non-ASCII text. */
INLINE void write_byte_symbols(const Model *model, SymbolWriter *writer, const uint32_t *chars, size_t start,
                               size_t end) {
    const MergeConflictMasks *previous = get_conflict_masks(model, start ? chars[start - 1] : 0),
                             *current = get_conflict_masks(model, chars[start]), *next;
    for (size_t index = start; index < end; index++, previous = current, current = next) {
        uint32_t c = chars[index], symbol = model->isolated_symbols[min_size(c, 0xFFFF)];
        next = get_conflict_masks(model, chars[index + 1]);
        if (writer->symbol_index_by_char) writer->symbol_index_by_char[index] = writer->count;
        if (LIKELY((symbol != NO_ID) & is_merge_isolated(previous, current, next))) {
            write_symbol(writer, symbol, get_char_width(model, c));
            continue;
        }
        uint8_t bytes[4];
        for (size_t offset = 0, length = write_utf8(bytes, c); offset < length; offset++)
            write_symbol(writer, model->byte_symbols[bytes[offset]], get_utf8_width(model->byte_chars[bytes[offset]]));
    }
}

INLINE void write_char_symbols(const Model *model, SymbolWriter *writer, const uint32_t *chars, size_t start,
                               size_t end) {
    for (size_t index = start; index < end; index++) {
        if (writer->symbol_index_by_char) writer->symbol_index_by_char[index] = writer->count;
        write_symbol(writer, get_char_value(model->symbols[0], chars[index]), get_utf8_width(chars[index]));
    }
}

INLINE bool starts_with_ascii_pairs(const uint32_t *chars) {
    return !get_sign_bits((U32s)((load_u32s(chars) | load_u32s(chars + 1)) > 127));
}

/* Translates the `length` characters of a batch in one loop, separators included, so that no branch depends on the
 * length of a pre-token. With `uses_lanes`, it also fills `ranks` and `results`, except in the `unranked` ranges. */
INLINE void translate_batch(Workspace *workspace, const uint32_t *chars, size_t length, bool with_widths,
                            bool uses_lanes) {
    const Model *model = MODEL(workspace);
    BpeScratch *scratch = &workspace->scratch.models.bpe;
    size_t max_count = (model->byte_level ? 4 : 1) * length;
    SymbolWriter writer = {.symbol_index_by_char =
                               uses_lanes ? SCRATCH_REUSE(models.bpe.symbol_index_by_char, length) : NULL,
                           .count = (uint32_t)scratch->symbols.count};
    SCRATCH_RESERVE(models.bpe.symbols, max_count), writer.symbols = scratch->symbols.data;
    if (with_widths) SCRATCH_RESERVE(models.bpe.widths, max_count), writer.widths = scratch->widths.data;
    const bool uses_ascii_pairs = model->merges.ascii_pairs && uses_lanes && !with_widths;
    uint32_t *ranks = SCRATCH_REUSE(models.bpe.ranks, uses_ascii_pairs ? 1 + max_count : 0),
             *results = SCRATCH_REUSE(models.bpe.results, uses_ascii_pairs ? 1 + max_count : 0);
    for (size_t start = 0, end; start < length; start = end) {
        for (; uses_ascii_pairs && start < length && starts_with_ascii_pairs(chars + start); start += U32_LANES) {
            read_ascii_pairs(&model->merges, chars + start, writer.symbols + writer.count, ranks + writer.count,
                             results + writer.count);
            store_u32s(writer.symbol_index_by_char + start, get_lane_numbers() + writer.count);
            writer.count += (uint32_t)min_size(U32_LANES, length - start);
        }
        if (start >= length) break;
        for (end = uses_ascii_pairs ? start + U32_LANES : length;
             end < length && !starts_with_ascii_pairs(chars + end);)
            end += U32_LANES;
        uint32_t first_unranked = writer.count;
        (model->byte_level ? write_byte_symbols : write_char_symbols)(model, &writer, chars, start,
                                                                      min_size(end, length));
        if (uses_lanes) SCRATCH_APPEND(models.bpe.unranked, (Span){first_unranked, writer.count});
    }
    scratch->symbols.count = writer.count;
    if (with_widths) scratch->widths.count = writer.count;
}

OUT_OF_LINE void translate_batch_with_widths(Workspace *workspace, const uint32_t *chars, size_t length,
                                             bool uses_lanes) {
    translate_batch(workspace, chars, length, true, uses_lanes);
}

/* `symbols` needs padding. */
INLINE bool has_unknown_symbol(const uint32_t *symbols, size_t count) {
    for (size_t index = 0; index < count; index += U32_LANES) {
        unsigned unknown_mask = get_sign_bits((U32s)(load_u32s(symbols + index) == NO_ID));
        if (unknown_mask) return index + (size_t)__builtin_ctz(unknown_mask) < count;
    }
    return false;
}

/* Sets the symbol range of each pre-token of a translated batch, and replaces each separator with the sentinel. */
INLINE void locate_symbols(Workspace *workspace, PreToken *pre_tokens, size_t count) {
    const BpeScratch *scratch = &workspace->scratch.models.bpe;
    const uint32_t *first = scratch->symbol_index_by_char.data;
    uint32_t *symbols = scratch->symbols.data;
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        const uint32_t *separator = first + pre_token->length;
        pre_token->bpe.first_symbol = *first, pre_token->bpe.symbol_count = *separator - *first;
        symbols[*separator] = get_sentinel_symbol(&MODEL(workspace)->merges);
        first = separator + 1;
    }
}

/* The same for a long pre-token, which is a batch of its own, and has no `symbol_index_by_char`, to save memory. */
INLINE void locate_long_symbols(Workspace *workspace, PreToken *pre_token) {
    const U32List symbols = workspace->scratch.models.bpe.symbols;
    pre_token->bpe.first_symbol = 1, pre_token->bpe.symbol_count = (uint32_t)symbols.count - 2;
    symbols.data[symbols.count - 1] = get_sentinel_symbol(&MODEL(workspace)->merges);
}

/* Calls `append_symbols_one_by_one` for each pre-token that needs it. All the symbols become `unranked`, because
 * growing `ranks` discards its contents. */
OUT_OF_LINE void translate_remaining_pre_tokens(Workspace *workspace, ModelMode mode, PreToken *pre_tokens,
                                                size_t count, bool uses_batch_translation) {
    BpeScratch *scratch = &workspace->scratch.models.bpe;
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        bool is_complete =
            uses_batch_translation &&
            !has_unknown_symbol(scratch->symbols.data + pre_token->bpe.first_symbol, pre_token->bpe.symbol_count);
        if (is_complete || pre_token->bpe.id != NO_ID) continue;
        /* A batch of one may be very long, so its first translation is overwritten. */
        if (count == 1) scratch->symbols.count = 1, scratch->widths.count = mode.aligns_tokens;
        append_symbols_one_by_one(workspace, mode, pre_token);
    }
    scratch->unranked.count = 0;
    SCRATCH_APPEND(models.bpe.unranked, (Span){0, (uint32_t)scratch->symbols.count});
}

/* Sets `first_symbol` and `symbol_count` of each pre-token. A sentinel symbol precedes and follows each. With
 * `uses_lanes`, `ranks` and `results` get capacity for all the symbols, and are filled except in `unranked`. */
INLINE void write_initial_symbols(Workspace *workspace, ModelMode mode, PreToken *pre_tokens, size_t count,
                                  bool uses_lanes) {
    const Model *model = MODEL(workspace);
    BpeScratch *scratch = &workspace->scratch.models.bpe;
    scratch->symbols.count = scratch->widths.count = scratch->unranked.count = 0;
    append_symbol(workspace, mode, get_sentinel_symbol(&model->merges), 0);
    const bool uses_batch_translation =
        !model->prefix.length && !model->suffix.length && !mode.suppresses_control_tokens;
    if (uses_batch_translation) {
        const uint32_t *chars = get_pre_token_chars(workspace, pre_tokens);
        size_t length = get_batch_length(pre_tokens, count);
        if (mode.aligns_tokens) translate_batch_with_widths(workspace, chars, length, uses_lanes);
        else translate_batch(workspace, chars, length, false, uses_lanes);
        if (uses_lanes) locate_symbols(workspace, pre_tokens, count);
        else locate_long_symbols(workspace, pre_tokens);
    }
    if (!uses_batch_translation || has_unknown_symbol(scratch->symbols.data, scratch->symbols.count))
        translate_remaining_pre_tokens(workspace, mode, pre_tokens, count, uses_batch_translation);
    SCRATCH_REUSE(models.bpe.ranks, uses_lanes ? scratch->symbols.count : 0);
    SCRATCH_REUSE(models.bpe.results, uses_lanes ? scratch->symbols.count : 0);
}
