/* The encoder's entry points. This file is compiled once for each instruction set.
 *
 * A long text is encoded in blocks that end at partition points. Short texts share a block. */
#include "kernel/encode/block.h"
#include "kernel/pretokenizer/partition.h"

/* The length of a block, in code units. It has enough cache misses for their memory accesses to overlap. */
enum { BLOCK_CODE_UNITS = 16384 };

/* Separates the texts that share a block, as an added token would. It exceeds the largest id. */
enum { TEXT_SEPARATOR_ID = 0x1FFFFF };

/* Truncated text must still be valid, so that what is an error does not depend on `max_length`. */
static void validate_input(Workspace *workspace, InputText input, size_t start) {
    while (input.encoding != TEXT_LATIN1 && start < input.length)
        transcode_block(workspace, input, &start, min_size(start + BLOCK_CODE_UNITS, input.length));
}

/* An estimate of the characters that yield `id_count` ids, up to BLOCK_CODE_UNITS. */
INLINE size_t estimate_block_length(size_t id_count) {
    return id_count < BLOCK_CODE_UNITS / 4 ? 4 * id_count + 64 : BLOCK_CODE_UNITS;
}

/* Returns the end of a block of about `length` code units, or of more if there is no partition point there. */
INLINE PartitionPoint find_block_end(const Workspace *workspace, const Partition *partition, size_t start,
                                     size_t length) {
    for (size_t from = start + length; from + length / 4 < partition->input.length;
         from += length + PARTITION_SEARCH_CHARS) {
        PartitionPoint point =
            search_partition_point(workspace, partition->input, from, workspace->request.tracks_alignment);
        if (point.position) return point;
    }
    return (PartitionPoint){partition->input.length, partition->right};
}

/* Encodes from `start` until `id_limit` ids are known. Returns false if later ids may be missing. */
static bool encode_blocks(Workspace *workspace, const Partition *partition, PartitionPoint start, size_t id_limit) {
    size_t first_id = workspace->scratch.output.ids.count, id_count = 0;
    Block block = {
        .input = partition->input, .end = start, .position = partition->offset + start.position, .id_limit = id_limit};
    workspace->progress.pre_token_count = 0;
    while (block.end.position < block.input.length && id_count < id_limit) {
        block.start = block.end;
        block.end =
            find_block_end(workspace, partition, block.start.position, estimate_block_length(id_limit - id_count));
        block.position += encode_block(workspace, &block);
        id_count = workspace->scratch.output.ids.count - first_id;
    }
    if (id_count < id_limit) return true;
    validate_input(workspace, block.input, block.end.position);
    return false;
}

/* For left truncation: encodes ever longer suffixes until one has enough ids. Their lengths grow geometrically, so the
 * total work is linear. Returns false if earlier ids are missing. */
OUT_OF_LINE bool encode_suffix(Workspace *workspace, const Partition *partition) {
    const Request *request = &workspace->request;
    InputText input = partition->input;
    size_t first_id = workspace->scratch.output.ids.count;
    bool needs_preceding_text = request->tracks_alignment || MODEL(workspace)->score_spans_text ||
                                (request->trusted_count && input.encoding == TEXT_UTF8);
    size_t length = needs_preceding_text ? input.length : 6 * min_size(request->id_limit, input.length) + 64;
    if (length < input.length / 2) validate_input(workspace, input, 0);
    for (; length < input.length / 2; length *= 4) {
        PartitionPoint start = search_partition_point(workspace, input, input.length - length, false);
        if (!start.position) continue;
        encode_blocks(workspace, partition, start, SIZE_MAX);
        if (workspace->scratch.output.ids.count - first_id >= request->id_limit) return false;
        workspace->scratch.output.ids.count = first_id;
    }
    return encode_blocks(workspace, partition, (PartitionPoint){0, partition->left}, SIZE_MAX);
}

INLINE bool is_short_text(const Workspace *workspace, const Partition *partition) {
    return partition->left == EDGE_OF_TEXT && partition->right == EDGE_OF_TEXT &&
           partition->input.length <= estimate_block_length(workspace->request.id_limit);
}

/* The short-call path: a whole text that has no added token goes straight to the unit buffer, with no search for a
 * partition point and no state saved for a retry. Returns false, having written no id, if the text may need
 * the slow path, or cannot take the direct path. */
INLINE bool try_short_call_path(Workspace *workspace, const Partition *partition) {
    if (!is_short_text(workspace, partition) || !partition->input.length || must_check_model_output(workspace) ||
        !buffers_whole_block(workspace, choose_path(workspace, true)))
        return false;
    clear_unit_buffer(workspace);
    if (!append_input_directly(workspace, partition->input, (TextBounds){true, true, partition->offset})) return false;
    poll_interruption(workspace, partition->input.length);
    workspace->progress.score = 0;
    encode_buffer_fast(workspace, SIZE_MAX);
    return true;
}

INLINE void encode_partition(Workspace *workspace, Partition *partition) {
    const Request *request = &workspace->request;
    partition->first_id = workspace->scratch.output.ids.count;
    if (try_short_call_path(workspace, partition)) partition->is_complete = true;
    else if (request->truncates_left && request->id_limit != SIZE_MAX)
        partition->is_complete = encode_suffix(workspace, partition);
    else
        partition->is_complete =
            encode_blocks(workspace, partition, (PartitionPoint){0, partition->left}, request->id_limit);
    partition->count = workspace->scratch.output.ids.count - partition->first_id;
}

/* The list's padding makes it safe to read a whole vector at the separator. */
INLINE size_t count_ids_before_separator(const uint32_t *ids) {
    for (size_t count = 0;; count += U32_LANES) {
        unsigned found = get_sign_bits((U32s)(load_u32s(ids + count) == TEXT_SEPARATOR_ID));
        if (found) return count + (size_t)__builtin_ctz(found);
    }
}

/* Encodes as many short texts from `first` on as fill a block, so that their cache misses are tokenized together.
 * Returns the index after the last. */
static size_t encode_short_texts(Workspace *workspace, Partition *partitions, size_t first, size_t end) {
    size_t first_id = workspace->scratch.output.ids.count, next = first;
    BlockEncoder encoder = start_block_encoder(workspace, PATH_FAST, true);
    for (; next < end && is_short_text(workspace, partitions + next) && get_buffer_length(workspace) < BLOCK_CODE_UNITS;
         next++) {
        const Partition *partition = partitions + next;
        Block block = {partition->input, .end.position = partition->input.length, .position = partition->offset};
        workspace->progress.partition_index = next;
        if (partition->input.length) read_block(&encoder, &block);
        append_token_units(workspace, TEXT_SEPARATOR_ID);
        if (encoder.needs_slow_path) end = next + 1;
    }
    workspace->progress.partition_index = first;
    encode_buffer_fast(workspace, SIZE_MAX);
    bool keeps_fast_path_ids = !needs_slow_path(&encoder, first_id);
    if (!keeps_fast_path_ids) workspace->scratch.output.ids.count = first_id;
    for (Partition *partition = partitions + first; partition < partitions + next; partition++) {
        workspace->progress.partition_index = (size_t)(partition - partitions);
        if (!keeps_fast_path_ids) {
            encode_partition(workspace, partition);
            continue;
        }
        partition->first_id = first_id, partition->is_complete = true;
        partition->count = count_ids_before_separator(workspace->scratch.output.ids.data + first_id);
        first_id += partition->count + 1;
    }
    return next;
}

/* An out-of-vocabulary failure in a shared block cannot be attributed to one text. With SPECIAL_ERROR, an earlier
 * text's failure must also come before a later one's. */
INLINE bool may_share_block(const Workspace *workspace) {
    return buffers_whole_block(workspace, choose_path(workspace, true)) && !MODEL(workspace)->unknown_is_error &&
           workspace->request.special != SPECIAL_ERROR;
}

static void encode_all_partitions(Workspace *workspace, Partition *partitions, size_t first, size_t end) {
    while (first < end) {
        workspace->progress.partition_index = first;
        if (first + 1 < end && is_short_text(workspace, partitions + first) && may_share_block(workspace))
            first = encode_short_texts(workspace, partitions, first, end);
        else encode_partition(workspace, partitions + first++);
    }
}

/* Returns position 0 (no partition point) if the model's cumulative score runs through the whole text. */
static PartitionPoint find_partition_point(Workspace *workspace, InputText input, size_t start) {
    return MODEL(workspace)->score_spans_text ? (PartitionPoint){0}
                                              : search_partition_point(workspace, input, start, false);
}

static Text rewrite_text(Workspace *workspace, InputText input, const Stage *stages, size_t stage_count) {
    transcode_block(workspace, input, &(size_t){0}, input.length);
    StageContext context = {workspace, .bounds = {.starts_text_run = true, .ends_text_run = true}};
    return run_stages(&context, stages, stage_count, view_text_buffer(&workspace->scratch.input.block, false));
}

const Kernel KERNEL = {KERNEL_NAME, encode_all_partitions, find_partition_point, rewrite_text};
