/* A bounded cache from a segment of rendered text to its ids. The caller serializes every call but release_memo_entry.
 */
#pragma once
#include "python/chat/value.h"

#include <stdatomic.h>

/* Two keys are equal if they have the same mode and salt, and the same characters, width and trust level in each run.
 */
typedef struct {
    uint32_t mode;
    TextRun salt;
    const TextRun *runs;
    size_t run_count;
    uint64_t hash;
} MemoKey;

/* The ids and the key never change. The serialized key, if any, follows `ids`. */
typedef struct MemoEntry {
    struct MemoEntry *next_in_bucket, *newer, *older;
    _Atomic size_t reference_count;
    uint64_t hash;
    size_t size, id_count;
    bool has_shared_ints; /* each id has a shared Python int object: see cpython_internals.c */
    uint32_t ids[];
} MemoEntry;

typedef struct {
    MemoEntry *first;
    uint64_t last_missed_hash;
} MemoBucket;

typedef struct {
    MemoBucket *buckets;
    MemoEntry *newest, *oldest;
    size_t bucket_mask, size, max_size;
    uint64_t seed;
} Memo;

/* Returns false if there is no memory. */
bool init_memo(Memo *memo, size_t max_size);
void free_memo(Memo *memo);

uint64_t hash_memo_key(const Memo *memo, const MemoKey *key);
static inline MemoBucket *get_memo_bucket(const Memo *memo, uint64_t hash) {
    return memo->buckets + (hash & memo->bucket_mask);
}
/* Returns whether the previous miss in the key's bucket had the same hash. */
bool record_memo_miss(Memo *memo, const MemoKey *key);
/* These return a new reference, or null. The caller of create_memo_entry fills `ids`, and needs no lock. An entry with
 * a null `key` cannot be stored. */
MemoEntry *find_memo_entry(Memo *memo, const MemoKey *key);
MemoEntry *create_memo_entry(const MemoKey *key, size_t id_count);
/* Evicts the least recently used entries to make space. */
void store_memo_entry(Memo *memo, const MemoKey *key, MemoEntry *entry);
void release_memo_entry(MemoEntry *entry);
