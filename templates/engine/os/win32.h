/* The types of os.h for Windows. They are opaque, so that the macros of <windows.h> reach only win32.c. */
#pragma once

/* A DLL's destructor holds the loader lock, which an exiting thread needs, so it cannot join one. Instead
 * `start_thread` pins the DLL, and the threads end with the process. */
#define RUN_ON_UNLOAD __attribute__((unused))

typedef void *ThreadHandle;
typedef struct {
    void *state;
} Mutex;
typedef struct {
    void *state;
} Condition;
#define MUTEX_INITIALIZER {0}
#define CONDITION_INITIALIZER {0}

void lock_mutex(Mutex *mutex);
void unlock_mutex(Mutex *mutex);
void wait_on_condition(Condition *condition, Mutex *mutex);
void wake_one(Condition *condition);
void wake_all(Condition *condition);
