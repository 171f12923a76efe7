/* BPE: translates each pre-token into symbols, merges them, and aligns the tokens. */
#pragma once
#include "kernel/models/dictionary.h"
#include "kernel/models/merge_lanes.h"
#include "kernel/models/merge_long.h"
#include "kernel/models/symbols.h"

enum { MERGE_WINDOW_SYMBOLS = 1024 };

/* SentencePiece splits an intermediate symbol that remains after merging into its two operands. */
static void append_intermediate_parts(Workspace *workspace, const PreToken *pre_token, uint32_t symbol, size_t start,
                                      size_t end) {
    const Model *model = MODEL(workspace);
    if (symbol < model->id_count) {
        append_token(workspace, symbol, start, end);
    } else if (end - start == 1) {
        append_sentencepiece_unknown(workspace, pre_token, start, end);
    } else {
        IntermediateSymbol parts = model->intermediates[symbol - model->id_count];
        append_intermediate_parts(workspace, pre_token, parts.left, start, start + parts.left_length);
        append_intermediate_parts(workspace, pre_token, parts.right, start + parts.left_length, end);
    }
}

/* `start` and `end` count initial symbols. */
INLINE void append_merged_symbol(Workspace *workspace, const PreToken *pre_token, uint32_t symbol, size_t start,
                                 size_t end) {
    if (MODEL(workspace)->is_sentencepiece && symbol >= MODEL(workspace)->id_count)
        append_intermediate_parts(workspace, pre_token, symbol, start, end);
    else append_token(workspace, symbol, start, end);
}

/* With `ignore_merges`, a whole pre-token can be a token that merging would not give. The dictionary has only those. */
INLINE uint32_t find_unmergeable_token(Workspace *workspace, ModelMode mode, PreToken *pre_token) {
    const uint32_t *chars = get_pre_token_chars(workspace, pre_token);
    if (LIKELY(!may_be_in_dictionary(&MODEL(workspace)->dictionary, chars, pre_token->length))) return NO_ID;
    uint32_t found = find_in_dictionary(workspace, chars, pre_token->length), id = found & ENTRY_ID_MASK;
    if (found & ENTRY_REQUIRES_WHOLE_PRE_TOKEN) pre_token->is_cacheable = false;
    return (found & ENTRY_REQUIRES_WHOLE_PRE_TOKEN && !pre_token->is_whole) || is_suppressed(workspace, mode, id)
               ? NO_ID
               : id;
}

INLINE bool fits_lane(const PreToken *pre_token) {
    return pre_token->bpe.symbol_count && pre_token->bpe.symbol_count <= MAX_LANE_SYMBOLS;
}

INLINE void append_lane_tokens(Workspace *workspace, const PreToken *pre_token, const Lane *lane) {
    const uint32_t *symbols = workspace->scratch.models.bpe.symbols.data + lane->first_index;
    uint64_t ends = lane->live_mask >> lane->first_position & ~1ull;
    if (MODEL(workspace)->is_sentencepiece) {
        for (uint32_t start = 0, end; ends; ends &= ends - 1, start = end)
            append_merged_symbol(workspace, pre_token, symbols[start], start, end = (uint32_t)__builtin_ctzll(ends));
        return;
    }
    Token *out = SCRATCH_RESERVE(models.tokens, MAX_LANE_SYMBOLS);
    workspace->scratch.models.tokens.count += (size_t)__builtin_popcountll(ends);
    /* Steps of four tokens, so that most pre-tokens take one. The excess is overwritten. */
    for (uint32_t start = 0, end; ends;) {
#pragma GCC unroll 4
        for (size_t step = 0; step < 4; step++, ends &= ends - 1, start = end)
            *out++ = (Token){symbols[start], start, end = (uint32_t)__builtin_ctzll(ends | 1ull << 63)};
    }
}

/* Merges in overlapping windows, which takes linear time and little memory. Returns false if the windows are too small.
 *
 * Why it is exact: call two tokens compatible if BPE on their joined symbols gives those two tokens. Until a merge
 * crosses the boundary between two tokens, the merges inside them happen in the same order as if they were alone. So a
 * sequence of tokens is BPE's output exactly if all adjacent pairs are compatible. Each window begins at a token from
 * near the end of the previous one, and has to yield that token first, so every adjacent pair is adjacent in the output
 * for some window. */
static bool merge_in_windows(Workspace *workspace, ModelMode mode, const PreToken *pre_token, size_t window_size) {
    const uint32_t *symbols = workspace->scratch.models.bpe.symbols.data + pre_token->bpe.first_symbol;
    size_t remaining = pre_token->bpe.symbol_count,
           token_limit = pre_token->length > LONG_PRE_TOKEN ? mode.token_limit : SIZE_MAX;
    for (size_t offset = 0, overlap_length = 0; remaining;) {
        size_t count = min_size(remaining, window_size), start = 0;
        MergedSymbols merged = merge_symbols(workspace, mode, symbols + offset, count);
        if (overlap_length && merged.ends[0] != overlap_length) return false;
        /* The last tokens of a window are the likeliest to change with the symbols that follow it. */
        size_t stable_end = count == remaining ? count : count - count / 8;
        for (; start < count && merged.ends[start] <= stable_end; start = merged.ends[start])
            if (count_tokens(workspace, pre_token) < token_limit)
                append_merged_symbol(workspace, pre_token, merged.symbols[start], offset + start,
                                     offset + merged.ends[start]);
        if (!start) return false;
        overlap_length = start < count ? merged.ends[start] - start : 0;
        offset += start, remaining -= start;
    }
    return true;
}

OUT_OF_LINE void merge_without_lane(Workspace *workspace, ModelMode mode, const PreToken *pre_token) {
    for (size_t window_size = MERGE_WINDOW_SYMBOLS; !merge_in_windows(workspace, mode, pre_token, window_size);
         window_size *= 8)
        workspace->scratch.models.tokens.count = pre_token->first_token;
}

/* Converts token ranges from symbols to characters, by adding up widths as the reference does. */
static void align_bpe_tokens(Workspace *workspace, const PreToken *pre_token) {
    const Model *model = MODEL(workspace);
    const ModelScratch *scratch = &workspace->scratch.models;
    const uint32_t *chars = get_pre_token_chars(workspace, pre_token),
                   *widths = scratch->bpe.widths.data + pre_token->bpe.first_symbol;
    size_t byte_offset = 0, char_index = 0, char_end = get_char_width(model, chars[0]);
    for (size_t token_index = pre_token->first_token; token_index < scratch->tokens.count; token_index++) {
        Token *token = scratch->tokens.data + token_index;
        while (char_end <= byte_offset && char_index + 1 < pre_token->length)
            char_end += get_char_width(model, chars[++char_index]);
        size_t start_offset = byte_offset;
        for (size_t index = token->start; index < token->end; index++) byte_offset += widths[index];
        token->start = (uint32_t)char_index;
        while (char_end < byte_offset && char_index + 1 < pre_token->length)
            char_end += get_char_width(model, chars[++char_index]);
        token->end = (uint32_t)char_index + 1;
        if (byte_offset > char_end)
            token->start = (uint32_t)start_offset, token->end = (uint32_t)byte_offset | PAST_PRE_TOKEN;
    }
}

static void tokenize_bpe(Workspace *workspace, ModelMode mode, PreToken *pre_tokens, size_t count) {
    const bool uses_lanes = !mode.suppresses_control_tokens && pre_tokens->length <= LONG_PRE_TOKEN;
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++)
        pre_token->bpe.id = find_unmergeable_token(workspace, mode, pre_token);
    write_initial_symbols(workspace, mode, pre_tokens, count, uses_lanes);
    Lane lanes[BATCH_PRE_TOKENS];
    if (uses_lanes) {
        ActiveLanes active;
        active.short_count = active.long_count = 0;
        for (size_t index = 0; index < count; index++)
            if (LIKELY(pre_tokens[index].bpe.id == NO_ID && fits_lane(pre_tokens + index)))
                start_lane(&active, lanes + index, pre_tokens[index].bpe.first_symbol,
                           pre_tokens[index].bpe.symbol_count);
        merge_lanes(workspace, &active);
    }
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        begin_tokens(workspace, pre_token);
        if (pre_token->bpe.id != NO_ID) {
            append_token(workspace, pre_token->bpe.id, 0, pre_token->length);
        } else {
            if (uses_lanes && fits_lane(pre_token))
                append_lane_tokens(workspace, pre_token, lanes + (pre_token - pre_tokens));
            else merge_without_lane(workspace, mode, pre_token);
            if (mode.aligns_tokens && !MODEL(workspace)->is_sentencepiece) align_bpe_tokens(workspace, pre_token);
        }
        end_tokens(workspace, pre_token);
    }
}
