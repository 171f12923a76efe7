/* os.h for Linux and macOS. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "engine/os/cgroup.h"
#include "engine/os/os.h"

enum { SMALL_PAGE_BYTES = 4096 };

/* Linux's numbers for `madvise`, since old headers lack the last two. */
enum { ADVICE_HUGE = 14, ADVICE_NOT_HUGE = 15, ADVICE_POPULATE_READ = 22, ADVICE_POPULATE_WRITE = 23 };

static void advise_pages(const void *start, size_t bytes, int advice) {
#ifdef __linux__
    size_t misalignment = (uintptr_t)start % SMALL_PAGE_BYTES;
    madvise((void *)((uintptr_t)start - misalignment), misalignment + bytes, advice);
#else
    (void)start, (void)bytes, (void)advice;
#endif
}

void *map_pages(size_t bytes) {
    /* A multiple of the huge page size is aligned to it, by mapping more and trimming both ends. */
    size_t extra = bytes % HUGE_PAGE_BYTES ? 0 : HUGE_PAGE_BYTES;
    uint8_t *pages = mmap(NULL, bytes + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    size_t skipped = extra ? -(uintptr_t)pages % HUGE_PAGE_BYTES : 0;
    if (skipped) munmap(pages, skipped);
    if (extra) munmap(pages + skipped + bytes, extra - skipped);
    advise_pages(pages + skipped, bytes, ADVICE_NOT_HUGE);
    return pages + skipped;
}

void unmap_pages(void *pages, size_t bytes) {
    if (pages) munmap(pages, bytes);
}

void advise_huge_pages(void *start, size_t bytes) { advise_pages(start, bytes, ADVICE_HUGE); }

void populate_pages(void *pages, size_t bytes) {
    if (bytes >= HUGE_PAGE_BYTES) advise_huge_pages(pages, bytes);
    advise_pages(pages, bytes, ADVICE_POPULATE_WRITE);
}

void populate_read_only_pages(const void *pages, size_t bytes) { advise_pages(pages, bytes, ADVICE_POPULATE_READ); }

size_t count_usable_cores(void) {
    static _Atomic size_t quota;
    if (!quota) quota = min_size(read_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"), MAX_THREADS);
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return min_size(quota, (size_t)CPU_COUNT(&allowed));
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return min_size(quota, online > 0 ? (size_t)online : 1);
}

static void *run_thread(void *thread) {
    ((Thread *)thread)->run();
    return NULL;
}

/* Linux may queue a new thread behind its parent, for longer than a batch takes. Excluding the parent's core for an
 * instant migrates it. */
static void move_to_another_core(pthread_t thread) {
#ifdef __linux__
    cpu_set_t allowed, others;
    int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR((size_t)current, &others);
    if (CPU_COUNT(&others) && !pthread_setaffinity_np(thread, sizeof others, &others))
        pthread_setaffinity_np(thread, sizeof allowed, &allowed);
#else
    (void)thread;
#endif
}

bool start_thread(Thread *thread) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = !pthread_create(&thread->handle, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started) move_to_another_core(thread->handle);
    return started;
}

void join_thread(Thread *thread) { pthread_join(thread->handle, NULL); }

bool may_be_main_thread(void) {
#ifdef __APPLE__
    return pthread_main_np();
#else
    return syscall(SYS_gettid) == getpid();
#endif
}

bool register_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return !pthread_atfork(before, in_parent, in_child);
}
