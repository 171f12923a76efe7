/* Preload this to count a process's heap allocations. It needs glibc, whose allocator has a second set of names. */
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

_Atomic uint64_t allocation_count;

static void *count_allocation(void *block) {
    atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed);
    return block;
}

void *malloc(size_t size) { return count_allocation(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return count_allocation(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return count_allocation(__libc_realloc(block, size)); }
void *memalign(size_t alignment, size_t size) { return count_allocation(__libc_memalign(alignment, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return count_allocation(__libc_memalign(alignment, size)); }

int posix_memalign(void **out, size_t alignment, size_t size) {
    void *block = count_allocation(__libc_memalign(alignment, size));
    if (!block) return ENOMEM;
    *out = block;
    return 0;
}
