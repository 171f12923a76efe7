/* A persistent thread pool, shared by all calls of one module. */
#pragma once
#include "engine/os/os.h"

/* Returns false to stop further tasks from starting. */
typedef bool Task(void *context, size_t worker_index, size_t task_index);

/* Starts tasks in order on up to `worker_count` threads, and returns when all have finished. The caller is worker 0,
 * and runs whatever no pool thread takes, so the call succeeds even if no thread can be created. */
void run_tasks(Task *task, void *context, size_t task_count, size_t worker_count);
