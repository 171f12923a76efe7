/* Finds partition points: positions where the caller's raw text can be divided into parts that are encoded separately.
 *
 * A position qualifies if three things hold. The characters around it are context-independent under the normalizer, so
 * normalizing the parts equals normalizing the whole. No added token can overlap it or strip spaces across it, so both
 * added-token passes find the same matches. And the normalized text has a split point there. */
#pragma once
#include "kernel/input/transcode.h"
#include "kernel/normalizer/normalize.h"
#include "kernel/pretokenizer/split_points.h"

enum { PARTITION_SEARCH_CHARS = 320, PARTITION_SEARCH_STEP = 32 };

/* The characters on each side of a position in which no added token may start or end: the two of the splitter's
 * context, and one more, since a token's edge is recognized by a pair of characters. */
enum { ADDED_TOKEN_RADIUS = 3 };

/* A partition point is never at an end of the text, so EDGE_OF_TEXT can stand for its absence. */
#define NOT_A_PARTITION_POINT EDGE_OF_TEXT

/* `match_rules` for one context. */
INLINE bool matches_any_rule(SplitRules rules, const uint8_t classes[4]) {
    for (const uint8_t *plane = rules.planes; rules.plane_count--; plane += 4 * MAX_CLASSES) {
        uint8_t common = 0xFF;
        for (size_t position = 0; position < 4; position++) common &= plane[position * MAX_CLASSES + classes[position]];
        if (common) return true;
    }
    return false;
}

/* `lstrip` and `rstrip` take any number of spaces, so two adjacent spaces also count. */
static bool may_be_near_added_token(const Workspace *workspace, const uint32_t *chars) {
    const uint8_t *filter = get_overlay_data(workspace->overlay, workspace->overlay->added_token_pair_filter_offset);
    uint8_t found = filter[hash_char_pair(chars[-1], chars[0], PAIR_TABLE_BITS)];
    for (int index = -ADDED_TOKEN_RADIUS; index < ADDED_TOKEN_RADIUS; index++) {
        found |= filter[hash_char_pair(chars[index], NO_CHAR, PAIR_TABLE_BITS)] & PAIR_AT_EDGE;
        if (index + 1 == ADDED_TOKEN_RADIUS) break;
        found |= filter[hash_char_pair(chars[index], chars[index + 1], PAIR_TABLE_BITS)] & PAIR_AT_EDGE;
        found |= is_space(MODEL(workspace), chars[index]) && is_space(MODEL(workspace), chars[index + 1]);
    }
    return found;
}

/* Returns the kind of partition point just before `chars`, or NOT_A_PARTITION_POINT. It reads
 * `partition_radius` characters on each side. */
static Edge classify_position(const Workspace *workspace, const uint32_t *chars, bool tracks_alignment) {
    const Model *model = MODEL(workspace);
    const Splitter *splitter = &model->splitter;
    uint32_t normalized_chars[2 * ADDED_TOKEN_RADIUS], *normalized = normalized_chars + ADDED_TOKEN_RADIUS;
    uint8_t classes[4];
    for (int index = -ADDED_TOKEN_RADIUS; index < ADDED_TOKEN_RADIUS; index++)
        normalized[index] = chars[index] ^ (get_char_value(splitter->composed_quick_map, chars[index]) & QUICK_VALUE);
    for (int index = 0; index < 4; index++)
        classes[index] = (uint8_t)get_char_value(splitter->classes, normalized[index - 2]);
    bool is_boundary = matches_any_rule(splitter->boundary_rules, classes);
    bool may_split_pre_token = allows_intra_splits(model, tracks_alignment) && !model->score_spans_pre_token;
    if (!is_boundary && !(may_split_pre_token && matches_any_rule(splitter->intra_rules, classes)))
        return NOT_A_PARTITION_POINT;
    uint32_t previous = 0;
    for (int index = -(int)splitter->partition_radius; index < (int)splitter->partition_radius; index++) {
        uint32_t entry = get_char_value(splitter->composed_quick_map, chars[index]);
        if (entry & QUICK_COMPLEX || entry & previous & QUICK_CONTEXTUAL) return NOT_A_PARTITION_POINT;
        previous = entry;
    }
    if (may_be_near_added_token(workspace, chars)) return NOT_A_PARTITION_POINT;
    if (model->normalizer_count && may_be_near_added_token(workspace, normalized)) return NOT_A_PARTITION_POINT;
    return is_boundary ? EDGE_BETWEEN_PRE_TOKENS : EDGE_INSIDE_PRE_TOKEN;
}

/* Returns the first partition point within PARTITION_SEARCH_CHARS after `start`. The search stops at invalid text,
 * which encoding will report. */
static PartitionPoint search_partition_point(const Workspace *workspace, InputText input, size_t start,
                                             bool tracks_alignment) {
    size_t radius = MODEL(workspace)->splitter.partition_radius, count = 0, candidate = radius;
    uint32_t chars[PARTITION_SEARCH_CHARS + LANES];
    const uint8_t *bytes = input.data;
    for (size_t end = min_size(start + 3, input.length);
         input.encoding == TEXT_UTF8 && start < end && is_utf8_continuation(bytes[start]);)
        start++;
    for (size_t cursor = start, read_count = 1;
         radius && read_count && count + PARTITION_SEARCH_STEP <= PARTITION_SEARCH_CHARS; count += read_count) {
        read_count =
            transcode_chars(chars + count, input, &cursor, min_size(cursor + PARTITION_SEARCH_STEP, input.length));
        for (; candidate + radius <= count + read_count; candidate++) {
            Edge edge = classify_position(workspace, chars + candidate, tracks_alignment);
            if (edge == NOT_A_PARTITION_POINT) continue;
            for (size_t index = 0; index < candidate; index++)
                start += input.encoding == TEXT_UTF8 ? get_utf8_width(chars[index]) : 1;
            return (PartitionPoint){start, edge};
        }
    }
    return (PartitionPoint){0};
}
