/* os.h for Windows. */
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

#include "engine/os/os.h"

_Static_assert(sizeof(Mutex) == sizeof(SRWLOCK), "a Mutex holds an SRWLOCK");
_Static_assert(sizeof(Condition) == sizeof(CONDITION_VARIABLE), "a Condition holds a CONDITION_VARIABLE");

/* Unix's default, where Windows has 1 MiB. It is only reserved. */
enum { THREAD_STACK_BYTES = 8 << 20 };

void *map_pages(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void unmap_pages(void *pages, size_t bytes) {
    (void)bytes;
    if (pages) VirtualFree(pages, 0, MEM_RELEASE);
}

/* Large pages need a privilege, and no call faults in untouched pages. */
void advise_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }
void populate_pages(void *pages, size_t bytes) { (void)pages, (void)bytes; }
void populate_read_only_pages(const void *pages, size_t bytes) { (void)pages, (void)bytes; }

size_t count_usable_cores(void) {
    /* The masks cover one processor group, of up to 64 cores. They are equal unless the affinity was restricted. */
    DWORD_PTR allowed, available;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &available) && allowed != available)
        return max_size((size_t)__builtin_popcountll(allowed), 1);
    return min_size(max_size(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1), MAX_THREADS);
}

void lock_mutex(Mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void unlock_mutex(Mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void wake_one(Condition *condition) { WakeConditionVariable((CONDITION_VARIABLE *)condition); }
void wake_all(Condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void wait_on_condition(Condition *condition, Mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

static unsigned __stdcall run_thread(void *thread) {
    ((Thread *)thread)->run();
    return 0;
}

bool start_thread(Thread *thread) {
    HMODULE module;
    DWORD pin_flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    if (!GetModuleHandleExW(pin_flags, (const wchar_t *)(uintptr_t)run_thread, &module)) return false;
    thread->handle = (ThreadHandle)_beginthreadex(NULL, THREAD_STACK_BYTES, run_thread, thread,
                                                  STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle != NULL;
}

void join_thread(Thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

/* Windows has no call for this. */
bool may_be_main_thread(void) { return true; }

/* Windows has no fork. */
bool register_fork_handlers(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
    return true;
}
