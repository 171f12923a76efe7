/* A character is merge-isolated if its UTF-8 bytes merge into one symbol before any of them merges with a neighbor. BPE
 * can then start from that symbol. compiler/analysis/merge_isolation.py derives the masks. */
#pragma once
#include "engine/base.h"

/* The masks of the surrogates and of 0xFFFF hold for any character. */
INLINE const MergeConflictMasks *get_conflict_masks(const Model *model, size_t c) {
    return model->conflict_masks + model->conflict_indexes[min_size(c, 0xFFFF)];
}

INLINE bool is_merge_isolated(const MergeConflictMasks *previous, const MergeConflictMasks *current,
                              const MergeConflictMasks *next) {
    return !((current->left_conflicts & previous->left_group_bit) | (current->right_conflicts & next->right_group_bit));
}
