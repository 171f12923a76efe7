/* Growable lists and failures. A `Memory` frees all its lists at once, so a failure can `longjmp` out of any depth and
 * leak nothing. */
#pragma once
#include "engine/os/jump.h"
#include "engine/os/os.h"

typedef enum {
    STATUS_OK,
    STATUS_NO_MEMORY,
    STATUS_TOO_LONG,
    STATUS_INVALID_TEXT,
    STATUS_SPECIAL_TOKEN,
    STATUS_NO_UNKNOWN_TOKEN,
    STATUS_INVALID_ID,
    STATUS_TOO_SHORT_TO_TRUNCATE,
    STATUS_NO_SECOND_TEXT,
    STATUS_MAX_LENGTH_TOO_SMALL, /* `id` is max_length, and `position` the length that the template needs */
    STATUS_INTERRUPTED
} Status;

typedef struct {
    Status status;
    size_t position; /* in the text's code units; for a special token, in characters; for an id, its index */
    uint32_t id;
} Failure;

typedef struct Allocation Allocation;
typedef struct {
    Allocation *allocations;
    size_t bytes;
    Failure failure;
    jmp_buf failure_handler;
} Memory;

/* Vector code may read and write this many bytes past a list's capacity. */
enum { LIST_PADDING = 512 };

#define LIST(Item) \
    struct { \
        Item *data; \
        size_t count, capacity; \
    }

/* Ensures capacity for `extra` more items, and returns a pointer to the first of them. */
#define RESERVE(memory, list, extra) \
    ({ \
        size_t needed_ = (list).count + (extra); \
        if (UNLIKELY(needed_ >= (list).capacity)) \
            (list).data = grow_list(memory, (list).data, &(list).capacity, needed_, sizeof *(list).data); \
        (list).data + (list).count; \
    })
#define CLEAR_AND_RESERVE(memory, list, size) \
    ({ \
        size_t needed_ = (size); \
        (list).count = 0; \
        if (UNLIKELY(needed_ >= (list).capacity)) \
            (list).data = replace_list(memory, (list).data, &(list).capacity, needed_, sizeof *(list).data); \
        (list).data; \
    })
#define APPEND(memory, list, ...) \
    ({ \
        __typeof__(*(list).data) item_ = (__VA_ARGS__); \
        *RESERVE(memory, list, 1) = item_; \
        (list).count++; \
    })
#define EXTEND(memory, list, items, size) \
    ({ \
        size_t size_ = (size); \
        memcpy(RESERVE(memory, list, size_), items, size_ * sizeof *(list).data); \
        (list).count += size_; \
    })

typedef LIST(uint8_t) ByteList;
typedef LIST(uint32_t) U32List;

/* False at first, and true when `throw_failure` has jumped back here. */
#define CATCH_FAILURE(memory) SET_JUMP((memory)->failure_handler)

__attribute__((noreturn, cold)) void throw_failure(Memory *memory, Status status, size_t position, uint32_t id);
__attribute__((cold)) void *grow_list(Memory *memory, void *items, size_t *capacity, size_t needed, size_t item_size);
/* As `grow_list`, but discards the items. Copying them would fault in capacity that was never used. */
__attribute__((cold)) void *replace_list(Memory *memory, void *items, size_t *capacity, size_t needed,
                                         size_t item_size);
void free_lists(Memory *memory);

/* As `realloc`, but a large block gets huge pages: faulting in small ones costs as much as encoding. */
void *realloc_large(void *block, size_t bytes);
