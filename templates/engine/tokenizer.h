/* A model with its overlay and kernel, and the workspaces that calls borrow. */
#pragma once
#include "engine/workspace.h"

enum { DEFAULT_CACHE_BYTES = 32 << 20, MIN_CACHE_BYTES = 64 << 10 };

/* A cache reserves its addresses at once, so a larger one could fail in every call. */
#define MAX_CACHE_BYTES (4ll << 30)

/* Idle workspaces. It takes no lock, so it is valid in the child of a fork. */
typedef struct {
    Workspace *_Atomic idle[MAX_THREADS];
    size_t cache_bytes;
} WorkspacePool;

typedef struct {
    const Model *model;
    const Overlay *overlay;
    const Kernel *kernel;
    WorkspacePool *pool;
} Tokenizer;

/* The kernels that this CPU can run, fastest first, ending with null. */
enum { MAX_KERNELS = 4 };
void list_kernels(const Kernel *kernels[MAX_KERNELS]);

/* Returns the fastest if `name` is null or empty; null if the CPU lacks it. */
const Kernel *find_kernel(const char *name);

/* These return null if out of memory. */
Workspace *create_workspace(size_t cache_bytes);
Workspace *borrow_workspace(const Tokenizer *tokenizer);

/* Makes a workspace ready for another call, even after a failure, and frees its scratch memory if that is large. */
void reset_workspace(Workspace *workspace);
void return_workspace(const Tokenizer *tokenizer, Workspace *workspace);
void free_workspace(Workspace *workspace);
void drain_workspace_pool(WorkspacePool *pool);
