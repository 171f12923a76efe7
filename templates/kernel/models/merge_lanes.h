/* BPE's merge loop for short pre-tokens, in lock-step: each round, every pre-token merges its pair of lowest rank.
 *
 * The pre-tokens of a batch lie one after another in three parallel arrays: the symbols, and the rank and result of the
 * pair that each symbol starts. A sentinel symbol separates them. A lane is the state of one pre-token. It numbers
 * positions so that the separator after the pre-token is at LAST_POSITION.
 *
 * Invariant, at the start of a round: each live position has the rank of its pair, and each dead one has the maximum.
 * The minimum of `rank | position` is therefore the pair of lowest rank, leftmost on a tie, which is the one that the
 * reference merges next. A merge changes only two pairs, and both are looked up before the next round. Lanes are
 * independent, so nothing branches on the data and their loads overlap. */
#pragma once
#include "kernel/models/merge_table.h"
#include "kernel/models/tokens.h"

/* `find_minimum` reads PAIRS_PER_STEP ranks at a time. */
enum { LAST_POSITION = 63, MAX_LANE_SYMBOLS = 62, PAIRS_PER_STEP = 16 };

/* Each position that can start a pair, and then values that mask the ranks past the end of a lane. */
/* clang-format off */
static const uint32_t pair_positions[MAX_LANE_SYMBOLS + PAIRS_PER_STEP] __attribute__((aligned(64))) = {
     0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20,
    21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41,
    42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61,
    [MAX_LANE_SYMBOLS ... MAX_LANE_SYMBOLS + PAIRS_PER_STEP - 1] = UINT32_MAX};
/* clang-format on */

/* The lanes that may still merge. Those with at most PAIRS_PER_STEP pairs are listed separately, since they need no
 * loop. */
typedef struct {
    Lane *short_lanes[BATCH_PRE_TOKENS], *long_lanes[BATCH_PRE_TOKENS];
    size_t short_count, long_count;
} ActiveLanes;

typedef struct {
    uint32_t *symbols, *ranks, *results;
} MergeArrays;

/* The pair has no merge until `resolve_pairs` finds one. Returns the next free query. A pair with a separator is
 * dropped with no branch, and prefetches bucket 0. */
INLINE PairQuery *queue_pair(const Merges *merges, MergeArrays arrays, PairQuery *query, size_t index, uint32_t left,
                             uint32_t right, bool may_merge) {
    arrays.ranks[index] = ~0u << POSITION_BITS;
    query->index = (uint32_t)index, query->hash = hash_symbol_pair(merges, left, right);
    __builtin_prefetch(merges->buckets + ((query->hash >> (64 - merges->bucket_bits)) & -(uint64_t)may_merge));
    return query + may_merge;
}

INLINE void resolve_pairs(const Merges *merges, MergeArrays arrays, PairQuery *first, const PairQuery *end) {
    PairQuery *out = first;
    for (const PairQuery *queued = first; queued < end; queued++) {
        PairQuery query = {queued->hash, .index = queued->index};
        size_t may_merge = locate_pair(merges, &query);
        __builtin_prefetch(merges->entries + (query.slot & -may_merge));
        *out = query;
        out += may_merge;
    }
    for (const PairQuery *query = first; query < out; query++) {
        Merge merge = read_merge(merges, query);
        size_t index = query->index;
        arrays.ranks[index] = merge.rank << POSITION_BITS, arrays.results[index] = merge.result;
    }
}

/* For the symbols [first, first + count). `count` is from 1 to MAX_LANE_SYMBOLS. */
INLINE void start_lane(ActiveLanes *active, Lane *lane, uint32_t first, uint32_t count) {
    *lane = (Lane){~0ull << (LAST_POSITION - 1 - count), first, LAST_POSITION - count, 0};
    bool is_short = count <= PAIRS_PER_STEP + 1;
    active->short_lanes[active->short_count] = active->long_lanes[active->long_count] = lane;
    active->short_count += is_short, active->long_count += !is_short;
}

/* Finds the next merge of each lane, and removes the lanes that have none. Returns the new count. */
INLINE size_t select_merges(const Merges *merges, const uint32_t *ranks, Lane **lanes, size_t count, bool are_short) {
    size_t kept_count = 0;
    for (size_t index = 0; index < count; index++) {
        Lane *lane = lanes[kept_count] = lanes[index];
        lane->next_merge = find_minimum(ranks + lane->first_index, pair_positions + lane->first_position,
                                        are_short ? PAIRS_PER_STEP : MAX_LANE_SYMBOLS - lane->first_position);
        kept_count += lane->next_merge < get_no_merge_rank(merges) << POSITION_BITS;
    }
    return kept_count;
}

INLINE PairQuery *apply_merges(const Merges *merges, MergeArrays arrays, Lane *const *lanes, size_t count,
                               PairQuery *query) {
    const uint32_t sentinel = get_sentinel_symbol(merges);
    for (Lane *const *active = lanes; active < lanes + count; active++) {
        Lane lane = **active;
        size_t position = lane.next_merge & LAST_POSITION, base_index = (size_t)lane.first_index - lane.first_position;
        uint64_t following = lane.live_mask & ~1ull << position, after_pair = following & (following - 1);
        (*active)->live_mask = lane.live_mask ^ following ^ after_pair;
        arrays.ranks[base_index + (size_t)__builtin_ctzll(following)] = UINT32_MAX;
        size_t merged = base_index + position,
               previous = base_index + (63 ^ (size_t)__builtin_clzll(lane.live_mask & ~(~0ull << position)));
        uint32_t symbol = arrays.symbols[merged] = arrays.results[merged] & sentinel, left = arrays.symbols[previous],
                 right = arrays.symbols[base_index + (size_t)__builtin_ctzll(after_pair)];
        bool is_first = previous < lane.first_index, is_last = after_pair == 1ull << LAST_POSITION;
        query = queue_pair(merges, arrays, query, previous, left, symbol, !is_first);
        query = queue_pair(merges, arrays, query, merged, symbol, right, !is_last);
    }
    return query;
}

OUT_OF_LINE void merge_lanes(Workspace *workspace, ActiveLanes *active) {
    const Merges merges = MODEL(workspace)->merges;
    const BpeScratch *scratch = &workspace->scratch.models.bpe;
    const MergeArrays arrays = {scratch->symbols.data, scratch->ranks.data, scratch->results.data};
    const uint32_t sentinel = get_sentinel_symbol(&merges);
    PairQuery *first = SCRATCH_REUSE(models.bpe.pair_queries, scratch->symbols.count), *query = first;
    for (size_t range_index = 0; range_index < scratch->unranked.count; range_index++)
        for (size_t index = scratch->unranked.data[range_index].start, end = scratch->unranked.data[range_index].end;
             index < end; index++) {
            uint32_t left = arrays.symbols[index], right = arrays.symbols[index + 1];
            query = queue_pair(&merges, arrays, query, index, left, right, (left != sentinel) & (right != sentinel));
        }
    for (size_t short_count = active->short_count, long_count = active->long_count; short_count + long_count;) {
        resolve_pairs(&merges, arrays, first, query);
        short_count = select_merges(&merges, arrays.ranks, active->short_lanes, short_count, true);
        long_count = select_merges(&merges, arrays.ranks, active->long_lanes, long_count, false);
        query = apply_merges(&merges, arrays, active->short_lanes, short_count, first);
        query = apply_merges(&merges, arrays, active->long_lanes, long_count, query);
    }
}
