/* The types and inline functions of os.h for Linux and macOS. */
#pragma once
#include <pthread.h>

#include "engine/base.h"

#define RUN_ON_UNLOAD __attribute__((destructor))

typedef pthread_t ThreadHandle;
typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define CONDITION_INITIALIZER PTHREAD_COND_INITIALIZER

INLINE void lock_mutex(Mutex *mutex) { pthread_mutex_lock(mutex); }
INLINE void unlock_mutex(Mutex *mutex) { pthread_mutex_unlock(mutex); }
INLINE void wait_on_condition(Condition *condition, Mutex *mutex) { pthread_cond_wait(condition, mutex); }
INLINE void wake_one(Condition *condition) { pthread_cond_signal(condition); }
INLINE void wake_all(Condition *condition) { pthread_cond_broadcast(condition); }
