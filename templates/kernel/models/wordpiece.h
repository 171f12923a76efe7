/* WordPiece: the longest piece from each start. All pre-tokens walk the trie together, one step a round, so nothing
 * branches on the text, and their loads overlap. */
#pragma once
#include "kernel/models/codes.h"

/* Sets the entry of `matches` at the start of each piece. The entry after the codes is a dummy write target for the
 * steps that match nothing. */
INLINE void match_pieces(Workspace *workspace, ModelMode mode, const PreToken *pre_tokens, size_t count,
                         PieceMatch *matches) {
    const Trie trie = MODEL(workspace)->trie;
    const uint32_t *codes = workspace->scratch.models.codes.data,
                   unused_index = (uint32_t)workspace->scratch.models.codes.count;
    PieceCursor *cursors = SCRATCH_REUSE(models.wordpiece.cursors, count), *end = cursors;
    for (const PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        uint32_t start = pre_token->text_offset - pre_tokens->text_offset;
        *end = (PieceCursor){TRIE_ROOT, get_child(trie.nodes + TRIE_ROOT, codes[start]), start, start, start};
        end += pre_token->length <= MODEL(workspace)->max_word_length;
    }
    for (PieceCursor *out; end > cursors; end = out) {
        out = cursors;
        for (const PieceCursor *cursor = cursors; cursor < end; cursor++) {
            uint32_t node = cursor->child, index = cursor->index + 1, start = cursor->start;
            bool exists = get_parent(trie.nodes + node) == cursor->node,
                 is_piece = exists & ends_key(trie.nodes + node);
            if (UNLIKELY(mode.suppresses_control_tokens)) is_piece &= !is_suppressed(workspace, mode, trie.ids[node]);
            matches[select_u32(is_piece, start, unused_index)] = (PieceMatch){node, index};
            uint32_t match_end = select_u32(is_piece, index, cursor->match_end);
            bool continues = exists & may_have_child(trie.nodes + node, codes[index]);
            node = select_u32(continues, node, TRIE_CONTINUATION_ROOT), index = select_u32(continues, index, match_end);
            *out = (PieceCursor){node, get_child(trie.nodes + node, codes[index]), index,
                                 select_u32(continues, start, index), match_end};
            __builtin_prefetch(trie.nodes + out->child);
            out += (continues | (match_end != start)) & (codes[match_end] != 0);
        }
    }
}

static void tokenize_wordpiece(Workspace *workspace, ModelMode mode, PreToken *pre_tokens, size_t count) {
    /* An overlong pre-token is unknown, so a batch of one needs no arrays of its length. */
    bool is_overlong = count == 1 && pre_tokens->length > MODEL(workspace)->max_word_length;
    size_t length = is_overlong ? 1 : translate_pre_tokens(workspace, pre_tokens, count);
    PieceMatch *matches = memset(SCRATCH_REUSE(models.wordpiece.matches, length + 1), 0, length * sizeof *matches);
    if (!is_overlong) match_pieces(workspace, mode, pre_tokens, count, matches);
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        uint32_t first = pre_token->text_offset - pre_tokens->text_offset, start = first;
        begin_tokens(workspace, pre_token);
        for (; matches[start].end; start = matches[start].end)
            append_token(workspace, MODEL(workspace)->trie.ids[matches[start].node], start - first,
                         matches[start].end - first);
        if (start - first < pre_token->length) {
            workspace->scratch.models.tokens.count = pre_token->first_token;
            append_token(workspace, require_unknown_id(workspace), 0, pre_token->length);
        }
        end_tokens(workspace, pre_token);
    }
}
