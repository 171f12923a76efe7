/* The caches and scratch memory that one thread uses during a call, and the entry points of a kernel. */
#pragma once
#include "engine/decoder_state.h"
#include "engine/overlay.h"
#include "engine/request.h"
#include "kernel/cache/state.h"
#include "kernel/encode/state.h"
#include "kernel/input/state.h"
#include "kernel/models/state.h"
#include "kernel/normalizer/state.h"
#include "kernel/pretokenizer/state.h"

/* Lists that are reused from call to call, grouped by the stage that writes them. `Workspace.memory` owns them. */
typedef struct {
    struct {
        LIST(Partition) partitions;
        LIST(Sequence) sequences;
        LIST(size_t) task_bounds;
    } call;
    struct {
        U32List ids, token_texts;
        LIST(TokenAlignment) alignments;
    } output;
    InputScratch input;
    UnitBuffer buffer;
    PreTokenizerScratch pretokenizer;
    CacheScratch cache;
    EncodeScratch encode;
    ModelScratch models;
    NormalizerScratch normalizer;
    Decoder decoder;
} Scratch;

typedef struct Workspace {
    const Model *model;
    const Overlay *overlay;
    Request request;
    TextProgress progress;
    Cache cache;
    DecodeCache decode_cache;
    Memory memory;
    Scratch scratch;
} Workspace;

/* The encoder, built for one instruction set. A failure jumps to the workspace's CATCH_FAILURE. */
typedef struct {
    const char *name;
    /* Appends the ids of the partitions in [first, end) to `output.ids`, and sets the result fields of each. */
    void (*encode)(Workspace *workspace, Partition *partitions, size_t first, size_t end);
    /* Returns the first partition point within a few hundred characters after `start`. */
    PartitionPoint (*find_partition_point)(Workspace *workspace, InputText input, size_t start);
    /* Runs normalizer stages on a whole text. The result is valid until the workspace is used again. */
    Text (*rewrite_text)(Workspace *workspace, InputText input, const Stage *stages, size_t stage_count);
} Kernel;

/* The list operations of engine/memory.h, for a member of `workspace->scratch`. */
#define SCRATCH_RESERVE(list, extra) RESERVE(&workspace->memory, workspace->scratch.list, extra)
#define SCRATCH_REUSE(list, size) CLEAR_AND_RESERVE(&workspace->memory, workspace->scratch.list, size)
#define SCRATCH_APPEND(list, ...) APPEND(&workspace->memory, workspace->scratch.list, __VA_ARGS__)
#define SCRATCH_EXTEND(list, items, size) EXTEND(&workspace->memory, workspace->scratch.list, items, size)
