/* A chained hash table with least-recently-used eviction. A hit compares the whole key, so a hash is never trusted. */
#include "python/chat/memo.h"

enum { BYTES_PER_BUCKET = 2048, MIN_ENTRIES_THAT_FIT = 4 };

bool init_memo(Memo *memo, size_t max_size) {
    size_t bucket_count = 1;
    while (2 * bucket_count * BYTES_PER_BUCKET <= max_size) bucket_count *= 2;
    /* Python's string hash is keyed randomly in each process. */
    *memo = (Memo){.buckets = PyMem_RawCalloc(bucket_count, sizeof(MemoBucket)),
                   .bucket_mask = bucket_count - 1,
                   .max_size = max_size - bucket_count * sizeof(MemoBucket),
                   .seed = (uint64_t)Py_HashBuffer("tokc chat memo", 14)};
    return memo->buckets;
}

void release_memo_entry(MemoEntry *entry) {
    if (atomic_fetch_sub_explicit(&entry->reference_count, 1, memory_order_acq_rel) == 1) PyMem_RawFree(entry);
}

void free_memo(Memo *memo) {
    for (MemoEntry *entry = memo->oldest, *newer; entry; entry = newer) newer = entry->newer, release_memo_entry(entry);
    PyMem_RawFree(memo->buckets);
}

/* A key is serialized as the salt and then each run, each as a tag followed by its characters. */
static TextRun get_key_part(const MemoKey *key, size_t index) { return index ? key->runs[index - 1] : key->salt; }
static size_t get_run_size(TextRun run) { return (size_t)run.length * run.width; }

static uint64_t get_part_tag(const MemoKey *key, size_t index) {
    TextRun run = get_key_part(key, index);
    uint64_t trust_or_mode = index ? run.origin & (ORIGIN_TRUST_MASK | ORIGIN_ROLE) : key->mode;
    return run.length | (uint64_t)run.width << 32 | trust_or_mode << 40 | (uint64_t)(index == key->run_count) << 48;
}

static uint64_t mix_words(uint64_t left, uint64_t right) {
    unsigned __int128 product = (unsigned __int128)left * right;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_memo_key(const Memo *memo, const MemoKey *key) {
    uint64_t round_key = memo->seed ^ 0x9E3779B97F4A7C15, hash = memo->seed, other_hash = ~memo->seed;
    for (size_t index = 0; index <= key->run_count; index++) {
        const uint8_t *data = get_key_part(key, index).data;
        size_t size = get_run_size(get_key_part(key, index));
        uint64_t words[4] = {0};
        for (; size > 32; data += 32, size -= 32) {
            memcpy(words, data, 32);
            hash = mix_words(words[0] ^ round_key, words[1] ^ hash);
            other_hash = mix_words(words[2] ^ round_key, words[3] ^ other_hash);
        }
        /* Overlapping loads cover the last 1 to 32 bytes. */
        if (size >= 16) memcpy(words, data, 16), memcpy(words + 2, data + size - 16, 16);
        else if (size >= 8) memcpy(words, data, 8), memcpy(words + 2, data + size - 8, 8);
        else
            for (size_t offset = 0; offset < size; offset++) words[0] = words[0] << 8 | data[offset];
        hash = mix_words(words[0] ^ round_key, words[1] ^ hash) + get_part_tag(key, index);
        other_hash = mix_words(words[2] ^ round_key, words[3] ^ other_hash);
    }
    return mix_words(hash ^ round_key, other_hash ^ round_key);
}

/* A tag gives the size of its part and marks the last one, so equal tags keep the reads inside the entry. */
static bool has_key(const MemoEntry *entry, const MemoKey *key) {
    const char *cursor = (const char *)(entry->ids + entry->id_count);
    for (size_t index = 0; index <= key->run_count; index++) {
        uint64_t tag = get_part_tag(key, index);
        TextRun run = get_key_part(key, index);
        if (memcmp(cursor, &tag, sizeof tag) || memcmp(cursor + sizeof tag, run.data, get_run_size(run))) return false;
        cursor += sizeof tag + get_run_size(run);
    }
    return true;
}

MemoEntry *create_memo_entry(const MemoKey *key, size_t id_count) {
    size_t size = sizeof(MemoEntry) + id_count * sizeof(uint32_t);
    for (size_t index = 0; key && index <= key->run_count; index++)
        size += sizeof(uint64_t) + get_run_size(get_key_part(key, index));
    MemoEntry *entry = PyMem_RawMalloc(size);
    if (!entry) return NULL;
    *entry = (MemoEntry){.reference_count = 1, .hash = key ? key->hash : 0, .size = size, .id_count = id_count};
    char *cursor = (char *)(entry->ids + id_count);
    for (size_t index = 0; key && index <= key->run_count; index++) {
        uint64_t tag = get_part_tag(key, index);
        TextRun run = get_key_part(key, index);
        memcpy(cursor, &tag, sizeof tag);
        memcpy(cursor + sizeof tag, run.data, get_run_size(run));
        cursor += sizeof tag + get_run_size(run);
    }
    return entry;
}

static void unlink_entry(Memo *memo, MemoEntry *entry) {
    *(entry->newer ? &entry->newer->older : &memo->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &memo->oldest) = entry->newer;
}

/* Makes `entry` the most recently used, and adds a reference. */
static MemoEntry *link_entry(Memo *memo, MemoEntry *entry) {
    entry->older = memo->newest, entry->newer = NULL;
    *(memo->newest ? &memo->newest->newer : &memo->oldest) = entry;
    atomic_fetch_add_explicit(&entry->reference_count, 1, memory_order_relaxed);
    return memo->newest = entry;
}

static MemoEntry *search_bucket(const Memo *memo, const MemoKey *key) {
    MemoEntry *entry = get_memo_bucket(memo, key->hash)->first;
    while (entry && (entry->hash != key->hash || !has_key(entry, key))) entry = entry->next_in_bucket;
    return entry;
}

MemoEntry *find_memo_entry(Memo *memo, const MemoKey *key) {
    MemoEntry *entry = search_bucket(memo, key);
    if (!entry) return NULL;
    unlink_entry(memo, entry);
    return link_entry(memo, entry);
}

bool record_memo_miss(Memo *memo, const MemoKey *key) {
    MemoBucket *bucket = get_memo_bucket(memo, key->hash);
    bool is_repeated = bucket->last_missed_hash == key->hash;
    bucket->last_missed_hash = key->hash;
    return is_repeated;
}

void store_memo_entry(Memo *memo, const MemoKey *key, MemoEntry *entry) {
    if (entry->size > memo->max_size / MIN_ENTRIES_THAT_FIT || search_bucket(memo, key)) return;
    for (memo->size += entry->size; memo->size > memo->max_size;) {
        MemoEntry *oldest = memo->oldest, **link = &get_memo_bucket(memo, oldest->hash)->first;
        while (*link != oldest) link = &(*link)->next_in_bucket;
        *link = oldest->next_in_bucket, memo->size -= oldest->size;
        unlink_entry(memo, oldest);
        release_memo_entry(oldest);
    }
    MemoEntry **bucket = &get_memo_bucket(memo, key->hash)->first;
    entry->next_in_bucket = *bucket, *bucket = link_entry(memo, entry);
}
