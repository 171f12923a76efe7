/* The arena, the owned references, and the limits on memory, steps, length and depth. */
#include "python/chat/renderer.h"

#include <stdatomic.h>

enum { BLOCK_SIZE = 64 << 10, INITIAL_REFERENCE_COUNT = 64, STEPS_BETWEEN_SIGNAL_CHECKS = 1 << 22 };

/* Each limit is a constant plus a multiple of the request's size, so that a long conversation is never refused only
 * because of its length. Real templates scan the messages once per message, hence the quadratic terms. */
#define BASE_STEPS ((size_t)50 << 20)
#define MAX_STEPS ((size_t)8 << 30)
#define BASE_BYTES ((size_t)64 << 20)
#define MAX_BYTES ((size_t)4 << 30)
#define BASE_LENGTH ((size_t)4 << 20)
#define MAX_LENGTH ((size_t)1 << 30)

struct ArenaBlock {
    ArenaBlock *next;
    size_t size;
    char data[];
};

void init_renderer(Renderer *renderer, PyObject *package, SlabCache *slab_cache, void *buffer, size_t buffer_size) {
    *renderer = (Renderer){.package = package,
                           .slab_cache = USES_SEPARATE_BLOCKS ? NULL : slab_cache,
                           .cursor = (char *)buffer + INITIAL_REFERENCE_COUNT * sizeof(PyObject *),
                           .block_end = (char *)buffer + buffer_size,
                           .stack_check_address = UINTPTR_MAX,
                           .max_bytes = MAX_BYTES,
                           .max_length = MAX_LENGTH,
                           .max_steps = MAX_STEPS,
                           .step_budget = STEPS_BETWEEN_SIGNAL_CHECKS,
                           .step_reserve = MAX_STEPS};
    renderer->references.items = buffer, renderer->references.capacity = INITIAL_REFERENCE_COUNT;
}

static ArenaBlock *create_block(size_t size) {
    ArenaBlock *block = PyMem_RawMalloc(sizeof *block + size);
    if (block) block->size = size;
    return block;
}

/* Returns null if the slab has no space for the block. */
static char *allocate_from_slab(Renderer *renderer, size_t size) {
    if (!renderer->slab_cache) return NULL;
    size_t offset = renderer->total_block_size;
    if (!offset) renderer->slab = atomic_exchange(&renderer->slab_cache->slab, NULL);
    renderer->total_block_size += size;
    return renderer->slab && offset + size <= renderer->slab->size ? renderer->slab->data + offset : NULL;
}

static void return_slab(Renderer *renderer) {
    ArenaBlock *slab = renderer->slab;
    size_t used_size = renderer->total_block_size, max_size = renderer->slab_cache->max_size;
    if (!slab || slab->size < Py_MIN(used_size, max_size)) {
        PyMem_RawFree(slab);
        slab = create_block(Py_MIN(2 * used_size, max_size));
    }
    PyMem_RawFree(atomic_exchange(&renderer->slab_cache->slab, slab));
}

void release_renderer(Renderer *renderer) {
    for (size_t index = 0; index < renderer->references.count; index++) Py_DECREF(renderer->references.items[index]);
    for (ArenaBlock *block = renderer->blocks, *next; block; block = next) {
        next = block->next;
        PyMem_RawFree(block);
    }
    if (renderer->total_block_size) return_slab(renderer);
}

void reset_limits(Renderer *renderer, size_t message_count) {
    size_t size = renderer->request_size, pair_count = message_count * message_count;
    renderer->max_steps = (int64_t)Py_MIN(BASE_STEPS + 256 * size + 256 * pair_count, MAX_STEPS);
    renderer->step_budget = STEPS_BETWEEN_SIGNAL_CHECKS;
    renderer->step_reserve = renderer->max_steps - STEPS_BETWEEN_SIGNAL_CHECKS;
    renderer->max_bytes = Py_MIN(BASE_BYTES + 256 * size + 64 * pair_count, MAX_BYTES);
    renderer->max_length = Py_MIN(BASE_LENGTH + 64 * size, MAX_LENGTH);
    renderer->allocated_bytes = renderer->depth = 0;
}

void charge_bytes(Renderer *renderer, size_t size) {
    if (size > renderer->max_bytes - renderer->allocated_bytes)
        raise_error(renderer, PyExc_ValueError, "rendering exceeds the memory limit of %zu bytes", renderer->max_bytes);
    renderer->allocated_bytes += size;
}

void *allocate_block(Renderer *renderer, size_t size) {
    bool is_dedicated = USES_SEPARATE_BLOCKS || size > BLOCK_SIZE / 4;
    size_t block_size = is_dedicated ? size : BLOCK_SIZE;
    charge_bytes(renderer, block_size);
    char *data = allocate_from_slab(renderer, block_size);
    if (!data) {
        ArenaBlock *block = create_block(block_size);
        if (!block) {
            PyErr_NoMemory();
            propagate_error(renderer);
        }
        block->next = renderer->blocks, renderer->blocks = block, data = block->data;
    }
    if (!is_dedicated) renderer->cursor = data + size, renderer->block_end = data + block_size;
    return data;
}

void *grow_vector(Renderer *renderer, void *items, size_t *capacity, size_t item_size) {
    size_t new_capacity = *capacity ? 2 * *capacity : 16;
    void *new_items = allocate_bytes(renderer, new_capacity * item_size);
    if (items) memcpy(new_items, items, *capacity * item_size);
    *capacity = new_capacity;
    return new_items;
}

void refill_steps(Renderer *renderer) {
    renderer->step_reserve -= STEPS_BETWEEN_SIGNAL_CHECKS - renderer->step_budget;
    renderer->step_budget = STEPS_BETWEEN_SIGNAL_CHECKS;
    if (renderer->step_reserve < 0)
        raise_error(renderer, PyExc_ValueError, "rendering exceeds the limit of %lld steps",
                    (long long)renderer->max_steps);
    if (PyErr_CheckSignals() < 0) propagate_error(renderer);
}

void check_length(Renderer *renderer, size_t length) {
    if (UNLIKELY(length > renderer->max_length))
        raise_error(renderer, PyExc_ValueError, "a string or list exceeds the length limit of %zu",
                    renderer->max_length);
}

void extend_checked_stack(Renderer *renderer) {
    /* Python compares the stack pointer with the thread's real stack size, which may be small. */
    if (Py_EnterRecursiveCall(" while rendering a chat template")) propagate_error(renderer);
    Py_LeaveRecursiveCall();
    renderer->stack_check_address = (uintptr_t)__builtin_frame_address(0) - STACK_BYTES_BETWEEN_CHECKS;
}

void enter_nesting(Renderer *renderer) {
    if (++renderer->depth > MAX_NESTING_DEPTH)
        raise_error(renderer, PyExc_ValueError, "macro calls or data exceed the nesting limit of %d",
                    MAX_NESTING_DEPTH);
    extend_checked_stack(renderer);
}

PyObject *own_reference(Renderer *renderer, PyObject *object) {
    if (!object) propagate_error(renderer);
    /* The vector always has a spare slot, except after a failure to grow, so such a failure cannot leak `object`. */
    if (UNLIKELY(renderer->references.count == renderer->references.capacity)) {
        Py_DECREF(object);
        raise_error(renderer, PyExc_MemoryError, "no memory for the chat template's references");
    }
    renderer->references.items[renderer->references.count++] = object;
    if (UNLIKELY(renderer->references.count == renderer->references.capacity))
        renderer->references.items =
            grow_vector(renderer, renderer->references.items, &renderer->references.capacity, sizeof object);
    return object;
}
