/* Looks a pre-token up in the baked dictionary. compiler/codegen/tables/dictionary.py mirrors the hash. */
#pragma once
#include "kernel/models/tokens.h"

INLINE uint64_t load_u64(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* `bytes` is padded with 16 zeros. */
INLINE uint64_t hash_dictionary_key(const Dictionary *dictionary, const uint8_t *bytes, size_t length) {
    uint64_t hash = length * dictionary->multiplier;
    for (size_t offset = 0; !offset || offset < length; offset += 16) {
        hash = (hash ^ load_u64(bytes + offset)) * dictionary->multiplier;
        hash = (hash ^ hash >> 32 ^ load_u64(bytes + offset + 8)) * dictionary->multiplier;
        hash ^= hash >> 32;
    }
    return hash * dictionary->multiplier;
}

/* Returns the id and its ENTRY_ flags, or NO_ID. */
static uint32_t find_in_dictionary(Workspace *workspace, const uint32_t *chars, size_t char_count) {
    const Dictionary *dictionary = &MODEL(workspace)->dictionary;
    if (char_count > dictionary->max_key_length) return NO_ID;
    size_t length = encode_utf8(workspace, chars, char_count);
    const uint8_t *bytes = workspace->scratch.models.utf8.data;
    uint64_t hash = hash_dictionary_key(dictionary, bytes, length);
    size_t home_slot = (hash << dictionary->bucket_bits) >> (64 - dictionary->slot_bits);
    const uint32_t *entry =
        dictionary->entry_words +
        dictionary->slots[home_slot ^ dictionary->displacements[hash >> (64 - dictionary->bucket_bits)]];
    return entry[1] == length && !memcmp(entry + 2, bytes, length) ? entry[0] : NO_ID;
}

/* A Bloom filter on the length and the first and last characters. It is null if the dictionary is empty. */
INLINE bool may_be_in_dictionary(const Dictionary *dictionary, const uint32_t *chars, size_t length) {
    return dictionary->filter &&
           has_bit(dictionary->filter,
                   hash_char_pair(chars[0] + (uint32_t)length, chars[length - 1], dictionary->filter_bits));
}
