/* The fragment cache's part of a workspace. */
#pragma once
#include "engine/memory.h"

enum { KEY_UNITS = 16, SLOT_PAYLOAD_WORDS = 7 };

typedef struct {
    uint16_t key[KEY_UNITS];
    uint32_t payload[SLOT_PAYLOAD_WORDS], count;
} Slot;
_Static_assert(sizeof(Slot) == 64, "a slot is one cache line");

typedef struct {
    Slot *slots;
    uint32_t *records; /* a ring buffer, for the payloads that do not fit a slot */
    size_t slot_count, store_count, record_offset;
    size_t max_bytes; /* half for `slots`, a quarter for `records` and a quarter for the DecodeCache */
    uint64_t seed;
    uint32_t ring_generation;
} Cache;

/* A fragment of the unit buffer, from its first cache miss to its ids. */
typedef struct {
    uint16_t key[KEY_UNITS];
    uint32_t start, length;
    uint32_t primary_index; /* the index of its primary slot */
    uint32_t output_index;  /* on the fast path, its insertion index in `hit_ids` */
    Span result;            /* a range of `CacheScratch.results` */
    bool is_hashed;         /* `key` is only a hash of the fragment */
    bool is_cached;         /* on the slow path: `result` is a cached payload, and not a range of pre-tokens */
} Query;

typedef struct {
    U32List hit_ids; /* the ids of the fragments that the probe found */
    LIST(Query) queries;
    U32List results;        /* the payloads that the queries resolved to */
    U32List hashed_payload; /* a payload followed by its fragment's characters, while it is being stored */
    struct {
        size_t probed_count, miss_count; /* fragments, in the current sample */
        size_t bypassed_count;           /* the fragments that are still to bypass the table */
    } table_usage;                       /* of the vocabulary table: see probe.h */
} CacheScratch;
