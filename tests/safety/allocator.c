/* Preload this to count the allocations that one module makes, and to make one of them fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>

/* The test sets the first three. The allocation whose index is `failure_index` fails. */
uintptr_t code_start, code_end;
_Atomic int64_t failure_index = -1, allocation_count, mapped_bytes;

#define IS_CALLER_IN_MODULE() ((uintptr_t)__builtin_return_address(0) - code_start < code_end - code_start)
#define SHOULD_FAIL() (IS_CALLER_IN_MODULE() && allocation_count++ == failure_index && (errno = ENOMEM))
#define NEXT(name) \
    ({ \
        static __typeof__(name) *next; \
        if (!next) next = dlsym(RTLD_NEXT, #name); \
        next; \
    })

void *malloc(size_t size) { return SHOULD_FAIL() ? NULL : NEXT(malloc)(size); }
void *calloc(size_t count, size_t size) { return SHOULD_FAIL() ? NULL : NEXT(calloc)(count, size); }
void *realloc(void *block, size_t size) { return SHOULD_FAIL() ? NULL : NEXT(realloc)(block, size); }

void *mmap(void *start, size_t bytes, int access, int flags, int file, off_t offset) {
    void *pages = SHOULD_FAIL() ? MAP_FAILED : NEXT(mmap)(start, bytes, access, flags, file, offset);
    if (IS_CALLER_IN_MODULE() && pages != MAP_FAILED) mapped_bytes += (int64_t)bytes;
    return pages;
}

int munmap(void *pages, size_t bytes) {
    if (IS_CALLER_IN_MODULE()) mapped_bytes -= (int64_t)bytes;
    return NEXT(munmap)(pages, bytes);
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* The heap of the whole process, and the module's own mappings. */
int64_t get_allocated_bytes(void) {
    if (__sanitizer_get_current_allocated_bytes)
        return mapped_bytes + (int64_t)__sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return mapped_bytes + (int64_t)(heap.uordblks + heap.hblkhd);
}
