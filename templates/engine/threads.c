/* Threads start on demand and sleep between jobs. They are joined before a fork and when the module is unloaded, so a
 * child process never inherits a pool whose threads are gone. The next job starts new ones. */
#include "engine/threads.h"

#include <stdatomic.h>

/* The last task of a job usually ends sooner than a sleeping thread could be woken. */
enum { POLLS_BEFORE_SLEEP = 200000 };

typedef struct Job {
    Task *task;
    void *context;
    size_t task_count, worker_count;
    size_t assigned_worker_count; /* the workers that have joined, the caller included */
    _Atomic size_t next_task, active_thread_count;
    struct Job *next;
} Job;

/* `mutex` guards the rest. `stop_mutex` is held from `stop_threads` to `resume_threads`. */
static struct {
    Mutex mutex, stop_mutex;
    Condition job_added, thread_finished;
    Job *jobs; /* those that accept more workers */
    Thread threads[MAX_THREADS];
    size_t thread_count;
    size_t requested_count; /* the threads that all running jobs asked for */
    _Atomic bool is_stopping, has_fork_handlers;
} thread_pool = {.mutex = MUTEX_INITIALIZER,
                 .stop_mutex = MUTEX_INITIALIZER,
                 .job_added = CONDITION_INITIALIZER,
                 .thread_finished = CONDITION_INITIALIZER};

static void run_job_tasks(Job *job, size_t worker_index) {
    while (!(worker_index && thread_pool.is_stopping)) {
        size_t task_index = atomic_fetch_add(&job->next_task, 1);
        if (task_index >= job->task_count) return;
        if (!job->task(job->context, worker_index, task_index)) job->next_task = job->task_count;
    }
}

static void dequeue_job(const Job *job) {
    Job **link = &thread_pool.jobs;
    while (*link && *link != job) link = &(*link)->next;
    if (*link) *link = job->next;
}

static void serve_jobs(void) {
    lock_mutex(&thread_pool.mutex);
    while (!thread_pool.is_stopping) {
        Job *job = thread_pool.jobs;
        if (!job) {
            wait_on_condition(&thread_pool.job_added, &thread_pool.mutex);
            continue;
        }
        size_t worker_index = job->assigned_worker_count++;
        if (job->assigned_worker_count == job->worker_count) dequeue_job(job);
        job->active_thread_count++;
        unlock_mutex(&thread_pool.mutex);
        run_job_tasks(job, worker_index);
        lock_mutex(&thread_pool.mutex);
        if (!--job->active_thread_count) wake_all(&thread_pool.thread_finished);
    }
    unlock_mutex(&thread_pool.mutex);
}

/* Returns with both mutexes locked. A running job loses its pool threads, and its caller finishes it. */
static void stop_threads(void) {
    lock_mutex(&thread_pool.stop_mutex);
    lock_mutex(&thread_pool.mutex);
    thread_pool.is_stopping = true;
    wake_all(&thread_pool.job_added);
    unlock_mutex(&thread_pool.mutex);
    for (size_t index = 0; index < thread_pool.thread_count; index++) join_thread(thread_pool.threads + index);
    lock_mutex(&thread_pool.mutex);
    thread_pool.thread_count = 0;
}

static void resume_threads(void) {
    thread_pool.is_stopping = false;
    unlock_mutex(&thread_pool.mutex);
    unlock_mutex(&thread_pool.stop_mutex);
}

/* The callers of the parent's jobs do not exist in the child. */
static void resume_threads_in_child(void) {
    thread_pool.jobs = NULL, thread_pool.requested_count = 0;
    thread_pool.job_added = (Condition)CONDITION_INITIALIZER;
    thread_pool.thread_finished = (Condition)CONDITION_INITIALIZER;
    resume_threads();
}

__attribute__((constructor)) static void install_fork_handlers(void) {
    thread_pool.has_fork_handlers = register_fork_handlers(stop_threads, resume_threads, resume_threads_in_child);
}

/* `is_stopping` stays set, so that no thread starts afterwards. */
RUN_ON_UNLOAD static void shut_down_threads(void) {
    stop_threads();
    unlock_mutex(&thread_pool.mutex);
    unlock_mutex(&thread_pool.stop_mutex);
}

static void submit_job(Job *job) {
    lock_mutex(&thread_pool.mutex);
    job->next = thread_pool.jobs, thread_pool.jobs = job;
    thread_pool.requested_count += job->worker_count - 1;
    /* Concurrent jobs share the threads. Their number is at most that of the usable cores, or what this job requests.
     */
    size_t target_count = min_size(thread_pool.requested_count, max_size(job->worker_count - 1, count_usable_cores()));
    while (thread_pool.thread_count < target_count && thread_pool.has_fork_handlers && !thread_pool.is_stopping) {
        Thread *thread = thread_pool.threads + thread_pool.thread_count;
        thread->run = serve_jobs;
        if (!start_thread(thread)) break;
        thread_pool.thread_count++;
    }
    unlock_mutex(&thread_pool.mutex);
    for (size_t index = 1; index < job->worker_count; index++) wake_one(&thread_pool.job_added);
}

static void wait_for_job(Job *job) {
    for (size_t poll = 0; poll < POLLS_BEFORE_SLEEP && job->active_thread_count; poll++) continue;
    lock_mutex(&thread_pool.mutex);
    dequeue_job(job);
    thread_pool.requested_count -= job->worker_count - 1;
    while (job->active_thread_count) wait_on_condition(&thread_pool.thread_finished, &thread_pool.mutex);
    unlock_mutex(&thread_pool.mutex);
}

void run_tasks(Task *task, void *context, size_t task_count, size_t worker_count) {
    Job job = {task, context, task_count, worker_count, .assigned_worker_count = 1};
    if (worker_count > 1) submit_job(&job);
    run_job_tasks(&job, 0);
    if (worker_count > 1) wait_for_job(&job);
}
