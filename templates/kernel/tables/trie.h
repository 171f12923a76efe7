/* Walks a double-array trie. */
#pragma once
#include <math.h>

#include "engine/base.h"

enum { TRIE_ROOT, TRIE_CONTINUATION_ROOT };

typedef struct {
    uint32_t id;
    size_t length; /* 0 if no key starts the text */
} TrieMatch;

INLINE uint32_t get_parent(const TrieNode *node) {
    return (uint32_t)(node->links >> (TRIE_LINK_BITS + TRIE_FILTER_BITS));
}

INLINE uint32_t get_child(const TrieNode *node, uint32_t code) {
    return (uint32_t)(node->links >> TRIE_FILTER_BITS & make_low_mask(TRIE_LINK_BITS)) + code;
}

/* Rejects most missing children without loading their nodes. */
INLINE bool may_have_child(const TrieNode *node, uint32_t code) { return node->links >> code % TRIE_FILTER_BITS & 1; }
INLINE bool ends_key(const TrieNode *node) { return node->score > -INFINITY; }

INLINE TrieMatch match_longest_key(const Trie *trie, const uint32_t *chars, size_t length) {
    uint32_t node = TRIE_ROOT, found = TRIE_ROOT;
    size_t found_length = 0;
    for (size_t index = 0; index < length; index++) {
        uint32_t child = get_child(trie->nodes + node, get_char_value(trie->codes, chars[index]));
        if (get_parent(trie->nodes + child) != node) break;
        node = child;
        bool is_key = ends_key(trie->nodes + node);
        found = is_key ? node : found;
        found_length = is_key ? index + 1 : found_length;
    }
    return (TrieMatch){trie->ids[found], found_length};
}
