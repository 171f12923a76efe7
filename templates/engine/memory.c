#include "engine/memory.h"

#include <stdlib.h>

enum { SMALL_LIST_BYTES = 16 << 10 };

/* The header of a list's items, in a doubly linked list. `padding` keeps the items aligned to 16 bytes. */
struct Allocation {
    Allocation *next, **link;
    size_t bytes, padding;
};

void *realloc_large(void *block, size_t bytes) {
    block = realloc(block, bytes);
    if (block && bytes >= 2 * HUGE_PAGE_BYTES) advise_huge_pages(block, bytes);
    return block;
}

void throw_failure(Memory *memory, Status status, size_t position, uint32_t id) {
    memory->failure = (Failure){status, position, id};
    LONG_JUMP(memory->failure_handler, 1);
}

void *grow_list(Memory *memory, void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed > SIZE_MAX / 8 / item_size) throw_failure(memory, STATUS_NO_MEMORY, 0, 0);
    /* Untouched pages use no memory, but each `realloc` that moves a list faults in new ones, so a small list grows in
     * large steps. */
    size_t growth = needed * item_size < SMALL_LIST_BYTES ? 3 * needed : *capacity / 2;
    size_t new_capacity = max_size(needed + 16, *capacity + growth);
    size_t bytes = sizeof(Allocation) + new_capacity * item_size + LIST_PADDING;
    Allocation *old = items ? (Allocation *)items - 1 : NULL;
    Allocation header = old ? *old : (Allocation){.next = memory->allocations, .link = &memory->allocations};
    Allocation *allocation = realloc_large(old, bytes);
    if (!allocation) throw_failure(memory, STATUS_NO_MEMORY, 0, 0);
    memory->bytes += bytes - header.bytes;
    *allocation = (Allocation){.next = header.next, .link = header.link, .bytes = bytes};
    *allocation->link = allocation;
    if (allocation->next) allocation->next->link = &allocation->next;
    *capacity = new_capacity;
    return allocation + 1;
}

void *replace_list(Memory *memory, void *items, size_t *capacity, size_t needed, size_t item_size) {
    void *replacement = grow_list(memory, NULL, capacity, needed, item_size);
    if (!items) return replacement;
    Allocation *old = (Allocation *)items - 1;
    *old->link = old->next;
    if (old->next) old->next->link = old->link;
    memory->bytes -= old->bytes;
    free(old);
    return replacement;
}

void free_lists(Memory *memory) {
    while (memory->allocations) {
        Allocation *allocation = memory->allocations;
        memory->allocations = allocation->next;
        free(allocation);
    }
    memory->bytes = 0;
}
