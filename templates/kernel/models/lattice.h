/* Unigram's Viterbi search. There is a point before each of `codes`, and an edge for each piece. The trie's root holds
 * the score of an unknown character.
 *
 * A batch of pre-tokens forms one lattice, which avoids a mispredicted loop exit for each. */
#pragma once
#include "kernel/models/codes.h"

/* PRE_TOKEN_START is the `node` of a pre-token's first point. */
enum { START_POSITIONS_PER_BATCH = 512, RESET_THRESHOLD = 100000, PRE_TOKEN_START = UINT32_MAX };

INLINE bool has_cumulative_score(const Model *model) { return model->score_spans_text || model->score_spans_pre_token; }
INLINE double round_score(const Model *model, double sum) { return model->is_sentencepiece ? (float)sum : sum; }

INLINE void clear_points(LatticePoint *points, size_t count) {
    for (size_t index = 0; index < count; index++)
        points[index] = (LatticePoint){.score = -INFINITY, .second_score = -INFINITY};
}

/* Appends a cursor for the step along `code`, if there can be one. */
INLINE LatticeCursor *append_cursor(const TrieNode *nodes, LatticeCursor *out, uint32_t start, uint32_t node,
                                    bool exists, uint32_t code) {
    bool continues = exists & may_have_child(nodes + node, code);
    *out = (LatticeCursor){start, node, get_child(nodes + node, code)};
    __builtin_prefetch(nodes + select_u32(continues, out->child, TRIE_ROOT));
    return out + continues;
}

/* Finds the pieces that start in [first, first + count), by walking the trie from every start, one level at a time. The
 * edges form a linked list in order of start, from edge 0 up to edge `count`. */
static LatticeEdge *find_edges(Workspace *workspace, ModelMode mode, uint32_t first, uint32_t count) {
    const Trie trie = MODEL(workspace)->trie;
    const uint32_t *codes = workspace->scratch.models.codes.data + first;
    LatticeCursor *cursors = SCRATCH_REUSE(models.unigram.cursors, count), *end = cursors;
    LatticeEdge *edges = SCRATCH_REUSE(models.unigram.edges, count + 1);
    uint32_t edge_count = count + 1;
    for (uint32_t start = 0; start < count; start++) {
        uint32_t child = get_child(trie.nodes + TRIE_ROOT, codes[start]);
        bool exists = get_parent(trie.nodes + child) == TRIE_ROOT, is_piece = exists & ends_key(trie.nodes + child);
        uint32_t node = select_u32(is_piece, child, TRIE_ROOT);
        edges[start] = (LatticeEdge){trie.nodes[node].score, first + start, node, 1, start + 1};
        end = append_cursor(trie.nodes, end, start, child, exists, codes[start + 1]);
    }
    for (uint32_t length = 2; end > cursors; length++) {
        workspace->scratch.models.unigram.edges.count = edge_count;
        edges = SCRATCH_RESERVE(models.unigram.edges, (size_t)(end - cursors)) - edge_count;
        LatticeCursor *out = cursors;
        for (const LatticeCursor *cursor = cursors; cursor < end; cursor++) {
            uint32_t start = cursor->start, child = cursor->child, next = edges[start].next;
            const TrieNode *node = trie.nodes + child;
            bool exists = get_parent(node) == cursor->node, is_piece = exists & ends_key(node);
            if (UNLIKELY(mode.suppresses_control_tokens)) is_piece &= !is_suppressed(workspace, mode, trie.ids[child]);
            edges[edge_count] = (LatticeEdge){node->score, first + start, child, length, next};
            edges[start].next = select_u32(is_piece, edge_count, next);
            edge_count += is_piece;
            out = append_cursor(trie.nodes, out, start, child, exists, codes[start + length]);
        }
        end = out;
    }
    return edges;
}

/* SentencePiece subtracts a sum that has grown too large from its point, and from every path that already passes over
 * it. */
OUT_OF_LINE void reset_score(const Model *model, LatticePoint *point) {
    double shift = point->score;
    point->score = 0;
    for (size_t offset = 1; offset < model->trie.max_key_length && point[offset].node != PRE_TOKEN_START; offset++)
        point[offset].score = round_score(model, point[offset].score - shift);
}

/* On a tie the longer last piece stays. `start` and `node` are updated as one 64-bit value, with no branch. */
INLINE void relax_edges(const Model *model, LatticePoint *points, const LatticeEdge *edges, uint32_t count) {
    for (const LatticeEdge *edge = edges; edge != edges + count; edge = edges + edge->next) {
        LatticePoint *from = points + edge->start, *to = from + edge->length;
        if (model->is_sentencepiece && UNLIKELY(fabs(from->score) > RESET_THRESHOLD)) reset_score(model, from);
        double score = round_score(model, edge->score + from->score), best = to->score;
        uint64_t link, old_link;
        memcpy(&link, &edge->start, sizeof link), memcpy(&old_link, &to->start, sizeof old_link);
        link = old_link ^ ((old_link ^ link) & -(uint64_t)(score > best));
        memcpy(&to->start, &link, sizeof link);
        to->score = score > best ? score : best;
        double lower = score < best ? score : best;
        if (has_cumulative_score(model)) to->second_score = lower > to->second_score ? lower : to->second_score;
    }
}

/* Gives each point its best score and last edge. One more point follows the last pre-token. */
OUT_OF_LINE void search_lattice(Workspace *workspace, ModelMode mode, const PreToken *pre_tokens, size_t count) {
    const PreToken *last = pre_tokens + count - 1, *unfinished = pre_tokens;
    uint32_t base_offset = pre_tokens->text_offset, length = translate_pre_tokens(workspace, pre_tokens, count);
    LatticePoint *points = SCRATCH_REUSE(models.unigram.points, length + 1);
    clear_points(points, length);
    points[0] = (LatticePoint){.score = mode.score ? *mode.score : 0, .node = PRE_TOKEN_START};
    for (const PreToken *pre_token = pre_tokens; pre_token <= last; pre_token++) {
        uint32_t end = pre_token->text_offset + pre_token->length - base_offset;
        points[end + 1] = (LatticePoint){.start = end, .node = PRE_TOKEN_START};
    }
    for (uint32_t first = 0; first < length; first += START_POSITIONS_PER_BATCH) {
        uint32_t start_count = (uint32_t)min_size(START_POSITIONS_PER_BATCH, length - first), end;
        LatticeEdge *edges = find_edges(workspace, mode, first, start_count);
        /* No path crosses the zero between two pre-tokens. */
        for (; unfinished <= last &&
               (end = unfinished->text_offset + unfinished->length - base_offset) < first + start_count;
             unfinished++)
            edges[end - first].score = -INFINITY;
        relax_edges(MODEL(workspace), points, edges, start_count);
    }
    workspace->scratch.models.unigram.points.count = length + 1;
}

/* The same search for one long pre-token, with a sliding window of points. Returns the length of the best path's piece
 * at each of its starts. Once the edges from a range are relaxed, the points up to its end are final, and only the
 * length of their last edge has to be kept. */
OUT_OF_LINE const uint16_t *search_long_lattice(Workspace *workspace, ModelMode mode, const PreToken *pre_token) {
    const Model *model = MODEL(workspace);
    const size_t length = pre_token->length, lookahead_length = model->trie.max_key_length + 1;
    uint16_t *piece_lengths = SCRATCH_REUSE(models.unigram.piece_lengths, length + 1);
    LatticePoint *points = SCRATCH_REUSE(models.unigram.points, START_POSITIONS_PER_BATCH + lookahead_length);
    clear_points(points, lookahead_length);
    points[0].score = mode.score ? *mode.score : 0;
    for (size_t first = 0, count; first < length; first += count) {
        count = min_size(START_POSITIONS_PER_BATCH, length - first);
        clear_points(points + lookahead_length, count);
        translate_chars(workspace, get_pre_token_chars(workspace, pre_token) + first,
                        min_size(count + lookahead_length, length - first));
        relax_edges(model, points, find_edges(workspace, mode, 0, (uint32_t)count), (uint32_t)count);
        for (uint32_t index = 1; index <= count; index++) {
            if (points[index].node == TRIE_ROOT) require_unknown_id(workspace);
            piece_lengths[first + index] = (uint16_t)(index - points[index].start);
        }
        memmove(points, points + count, lookahead_length * sizeof *points);
        for (size_t index = 0; index < lookahead_length; index++) points[index].start -= (uint32_t)count;
    }
    if (mode.score) *mode.score = points[0].score;
    /* Reverses the best path in place, from lengths at the ends of pieces to lengths at their starts. */
    uint16_t following = 0;
    for (size_t end = length; end; end -= following) {
        uint16_t preceding = piece_lengths[end];
        piece_lengths[end] = following, following = preceding;
    }
    piece_lengths[0] = following;
    return piece_lengths;
}
