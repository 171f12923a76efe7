/* All that the engine needs from the operating system. */
#pragma once
#include "engine/base.h"

#ifdef _WIN32
#include "engine/os/win32.h"
#else
#include "engine/os/posix.h"
#endif

enum { MAX_THREADS = 256, HUGE_PAGE_BYTES = 2 << 20 };

/* Returns zeroed pages, or null. They take memory only once touched. */
void *map_pages(size_t bytes);
void unmap_pages(void *pages, size_t bytes);

/* Hints, which may have no effect. The first two fault in a range at once, which is cheaper than page by page. */
void populate_pages(void *pages, size_t bytes);
void populate_read_only_pages(const void *pages, size_t bytes);
void advise_huge_pages(void *start, size_t bytes);

/* The cores that the process may use, within its affinity mask and its container's quota, up to MAX_THREADS. */
size_t count_usable_cores(void);

typedef struct {
    ThreadHandle handle;
    void (*run)(void);
} Thread;

/* Runs `thread->run` with all signals blocked. Returns false if the thread cannot be created. */
bool start_thread(Thread *thread);
void join_thread(Thread *thread);

/* False only on a thread that is not the first of the process. */
bool may_be_main_thread(void);

/* As `pthread_atfork`. Returns false on failure. */
bool register_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
