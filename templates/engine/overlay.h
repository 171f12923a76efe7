/* Reads an overlay. */
#pragma once
#include "engine/base.h"
#include "engine/overlay_layout.h"

INLINE const void *get_overlay_data(const Overlay *overlay, uint32_t offset) {
    return (const uint32_t *)overlay + offset;
}

/* `bytes` is null if there is no text. */
INLINE ByteSlice get_overlay_text(const Overlay *overlay, OverlayText text) {
    return (ByteSlice){text.offset ? get_overlay_data(overlay, text.offset) : NULL, text.length};
}

INLINE bool has_tokens(const Matcher *matcher) { return matcher->edge_bits; }

/* Returns the edge that leaves `node` with the character `c`. Its `child` is 0 if there is none. */
INLINE const MatcherEdge *find_matcher_edge(const Overlay *overlay, const Matcher *matcher, uint32_t node, uint32_t c) {
    const MatcherEdge *edges = get_overlay_data(overlay, matcher->edges_offset);
    uint32_t slot = hash_char_pair(node, c, matcher->edge_bits);
    while (edges[slot].child && (edges[slot].parent != node || edges[slot].c != c))
        slot = (slot + 1) & ((1u << matcher->edge_bits) - 1);
    return edges + slot;
}

INLINE bool is_control_id(const Overlay *overlay, uint32_t id) {
    return id < overlay->id_count && has_bit(get_overlay_data(overlay, overlay->control_ids_offset), id);
}
