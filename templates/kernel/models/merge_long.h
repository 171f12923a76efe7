/* BPE's merge loop for any number of symbols: a tournament tree over their pairs, in O(n log n). */
#pragma once
#include "kernel/models/merge_table.h"
#include "kernel/models/tokens.h"

typedef struct {
    uint64_t *tree; /* rank << 32 | position; the leaves start at index `count` */
    uint32_t *results;
    size_t count;
} Tournament;

/* Returns the leaf for the pair at `position`, and stores its result. */
INLINE uint64_t rank_pair(const Workspace *workspace, ModelMode mode, Tournament tournament, size_t position,
                          uint32_t left, uint32_t right) {
    Merge merge = find_merge(&MODEL(workspace)->merges, left, right);
    tournament.results[position] = merge.result;
    return is_suppressed(workspace, mode, merge.result) ? UINT64_MAX : (uint64_t)merge.rank << 32 | position;
}

INLINE void update_leaf(Tournament tournament, size_t position, uint64_t value) {
    uint64_t *tree = tournament.tree;
    for (size_t node = tournament.count + position; node && tree[node] != value; node /= 2) {
        tree[node] = value;
        value = tree[node ^ 1] < value ? tree[node ^ 1] : value;
    }
}

/* The symbol at `symbols[start]` covers the input up to `ends[start]`, where the next one starts. */
typedef struct {
    const uint32_t *symbols, *ends;
} MergedSymbols;

/* The result is valid until the next call. */
static MergedSymbols merge_symbols(Workspace *workspace, ModelMode mode, const uint32_t *input, size_t count) {
    const Merges *merges = &MODEL(workspace)->merges;
    uint32_t *symbols = SCRATCH_REUSE(models.bpe.window, 4 * count + 1), *ends = symbols + count,
             *previous_starts = ends + count;
    Tournament tournament = {SCRATCH_REUSE(models.bpe.tournament, 2 * count), previous_starts + count + 1, count};
    uint64_t *tree = tournament.tree;
    uint32_t sentinel = get_sentinel_symbol(merges);
    for (uint32_t index = 0; index < count; index++) {
        symbols[index] = input[index], previous_starts[index] = index - 1, ends[index] = index + 1;
        tree[count + index] = rank_pair(workspace, mode, tournament, index, input[index],
                                        index + 1 < count ? input[index + 1] : sentinel);
    }
    tree[0] = UINT64_MAX;
    for (size_t node = count; node-- > 1;)
        tree[node] = tree[2 * node] < tree[2 * node + 1] ? tree[2 * node] : tree[2 * node + 1];
    while (tree[1] >> 32 < get_no_merge_rank(merges)) {
        uint32_t position = (uint32_t)tree[1], absorbed = ends[position], next = ends[absorbed];
        uint32_t symbol = symbols[position] = tournament.results[position], previous = previous_starts[position];
        ends[position] = next, previous_starts[next] = position;
        uint64_t left = position ? rank_pair(workspace, mode, tournament, previous, symbols[previous], symbol) : 0;
        uint64_t right =
            rank_pair(workspace, mode, tournament, position, symbol, next < count ? symbols[next] : sentinel);
        update_leaf(tournament, absorbed, UINT64_MAX);
        if (position) update_leaf(tournament, previous, left);
        update_leaf(tournament, position, right);
    }
    return (MergedSymbols){symbols, ends};
}
