/* Creates workspaces, and pools the idle ones. */
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/decoder.h"

enum { MAX_IDLE_SCRATCH_BYTES = 16 << 20, MIN_POOL_CAPACITY = 2 };

Workspace *create_workspace(size_t cache_bytes) {
    Workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) return NULL;
    workspace->cache.max_bytes = max_size(cache_bytes, MIN_CACHE_BYTES) & ~(size_t)0xFFFF;
    /* The address differs from run to run. The hash is not cryptographic, and need not be: see cache.h. */
    workspace->cache.seed = (uintptr_t)workspace * 0x9E3779B97F4A7C15;
    return workspace;
}

static void free_scratch(Workspace *workspace) {
    free_lists(&workspace->memory);
    memset(&workspace->scratch, 0, sizeof workspace->scratch);
    workspace->memory.failure.status = STATUS_OK;
}

void reset_workspace(Workspace *workspace) {
    if (UNLIKELY(workspace->memory.bytes > MAX_IDLE_SCRATCH_BYTES || workspace->memory.failure.status))
        free_scratch(workspace);
    workspace->scratch.call.partitions.count = workspace->scratch.call.sequences.count =
        workspace->scratch.output.ids.count = workspace->scratch.output.alignments.count =
            workspace->scratch.output.token_texts.count = 0;
}

void free_workspace(Workspace *workspace) {
    if (!workspace) return;
    free_lists(&workspace->memory);
    unmap_pages(workspace->cache.slots, workspace->cache.max_bytes / 2);
    unmap_pages(workspace->cache.records, workspace->cache.max_bytes / 4);
    unmap_pages(workspace->decode_cache.entries, workspace->cache.max_bytes / 4);
    free(workspace);
}

Workspace *borrow_workspace(const Tokenizer *tokenizer) {
    Workspace *workspace = NULL;
    for (Workspace *_Atomic *idle = tokenizer->pool->idle; !workspace && idle < tokenizer->pool->idle + MAX_THREADS;
         idle++)
        if (atomic_load_explicit(idle, memory_order_relaxed)) workspace = atomic_exchange(idle, NULL);
    if (!workspace && !(workspace = create_workspace(tokenizer->pool->cache_bytes))) return NULL;
    workspace->model = tokenizer->model, workspace->overlay = tokenizer->overlay;
    return workspace;
}

/* The pool keeps a workspace for each core, and at least two. Any more come from a burst of threads, and are freed. */
void return_workspace(const Tokenizer *tokenizer, Workspace *workspace) {
    reset_workspace(workspace);
    for (size_t index = 0, capacity = MIN_POOL_CAPACITY; index < capacity; index++) {
        Workspace *expected = NULL;
        if (atomic_compare_exchange_strong(tokenizer->pool->idle + index, &expected, workspace)) return;
        if (index + 1 == MIN_POOL_CAPACITY) capacity = count_usable_cores();
    }
    free_workspace(workspace);
}

void drain_workspace_pool(WorkspacePool *pool) {
    for (size_t index = 0; index < MAX_THREADS; index++) free_workspace(atomic_exchange(pool->idle + index, NULL));
}
