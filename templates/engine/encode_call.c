/* Partitions the texts of a call, encodes them on threads, and truncates the rows. */
#include "engine/encode_call.h"

#include "engine/post_processor.h"
#include "engine/threads.h"
#include "engine/truncation.h"

/* Costs are in characters. Each text adds TEXT_COST to its length, and each thread needs MIN_THREAD_COST to offset its
 * wake-up. */
enum { MIN_TASK_COST = 8 << 10, MIN_THREAD_COST = 32 << 10, PARTITION_COST = 32 << 10, TEXT_COST = 48 };

static bool set_call_failure(EncodeCall *call, Failure failure, size_t sequence_index) {
    call->failure = failure, call->failed_sequence = sequence_index;
    return false;
}

static bool set_max_length_failure(EncodeCall *call, size_t length, size_t sequence_index) {
    Failure failure = {STATUS_MAX_LENGTH_TOO_SMALL, length, (uint32_t)call->options.max_length};
    return set_call_failure(call, failure, sequence_index);
}

bool begin_encode_call(EncodeCall *call, const Tokenizer *tokenizer, Workspace *workspace, const EncodeOptions *options,
                       bool has_pairs) {
    call->tokenizer = tokenizer, call->options = *options, call->sequence_count = has_pairs ? 2 : 1;
    call->template = &tokenizer->overlay->templates[has_pairs][options->add_special_tokens];
    call->cost = call->worker_count = call->failed_sequence = 0;
    call->interruption = (Interruption){0}, call->failure = (Failure){0}, call->failed_text = (InputText){0};
    call->owns_workspace = !workspace;
    size_t special_token_count = call->template->special_token_count;
    if (UNLIKELY(options->max_length < special_token_count))
        return set_max_length_failure(call, special_token_count, 0);
    call->max_text_id_count = options->max_length == SIZE_MAX ? SIZE_MAX : options->max_length - special_token_count;
    if (!workspace && !(workspace = borrow_workspace(tokenizer)))
        return set_call_failure(call, (Failure){.status = STATUS_NO_MEMORY}, 0);
    workspace->model = tokenizer->model, workspace->overlay = tokenizer->overlay;
    call->workspaces[call->worker_count++] = workspace;
    return true;
}

void end_encode_call(EncodeCall *call) {
    if (call->worker_count && !call->owns_workspace) reset_workspace(call->workspaces[0]);
    for (size_t index = !call->owns_workspace; index < call->worker_count; index++)
        return_workspace(call->tokenizer, call->workspaces[index]);
    call->worker_count = 0;
}

/* Out of line, so that its callers do not pay for `setjmp`. */
OUT_OF_LINE bool grow_call_lists(EncodeCall *call) {
    Workspace *workspace = call->workspaces[0];
    if (CATCH_FAILURE(&workspace->memory)) return set_call_failure(call, workspace->memory.failure, 0);
    SCRATCH_RESERVE(call.sequences, 1);
    SCRATCH_RESERVE(call.partitions, 1);
    return true;
}

INLINE bool append_sequence(EncodeCall *call, Sequence sequence) {
    __auto_type sequences = &call->workspaces[0]->scratch.call.sequences;
    if (UNLIKELY(sequences->count == sequences->capacity) && !grow_call_lists(call)) return false;
    sequences->data[sequences->count++] = sequence;
    return true;
}

bool add_input_sequence(EncodeCall *call) {
    size_t next = call->workspaces[0]->scratch.call.partitions.count;
    return append_sequence(call, (Sequence){.first_partition = next, .end_partition = next});
}

bool repeat_input_sequence(EncodeCall *call) {
    __auto_type sequences = &call->workspaces[0]->scratch.call.sequences;
    return append_sequence(call, sequences->data[sequences->count - call->sequence_count]);
}

INLINE bool append_partition(EncodeCall *call, InputText text, PartitionPoint start, PartitionPoint end) {
    __auto_type lists = &call->workspaces[0]->scratch.call;
    if (UNLIKELY(lists->partitions.count == lists->partitions.capacity) && !grow_call_lists(call)) return false;
    lists->partitions.data[lists->partitions.count++] =
        (Partition){.input = slice_input(text, start.position, end.position),
                    .offset = start.position,
                    .left = (uint8_t)start.edge,
                    .right = (uint8_t)end.edge};
    lists->sequences.data[lists->sequences.count - 1].end_partition = lists->partitions.count;
    call->cost += end.position - start.position + TEXT_COST;
    return true;
}

/* One id past `max_text_id_count` shows that truncation is needed. An error must not depend on `max_length`, so if the
 * model or SPECIAL_ERROR can report one, they see all the text. */
INLINE size_t get_id_limit(const EncodeCall *call) {
    const EncodeOptions *options = &call->options;
    bool needs_all = call->max_text_id_count == SIZE_MAX || options->keeps_overflow ||
                     options->special == SPECIAL_ERROR || call->tokenizer->model->unknown_is_error;
    return needs_all ? SIZE_MAX : call->max_text_id_count + 1;
}

static bool may_partition(const EncodeCall *call, InputText text) {
    const EncodeOptions *options = &call->options;
    /* A partition's offset is in code units, so in UTF-8 it does not give the positions of characters. */
    bool needs_positions = options->trusted_count || options->special == SPECIAL_ERROR;
    return !options->tracks_alignment && !(needs_positions && text.encoding == TEXT_UTF8) &&
           get_id_limit(call) == SIZE_MAX;
}

bool add_input_slice(EncodeCall *call, InputText text, size_t start, size_t end) {
    PartitionPoint last = {start, EDGE_OF_TEXT};
    text.length = end;
    if (UNLIKELY(end - start > 2 * PARTITION_COST) && may_partition(call, text))
        for (size_t from = start + PARTITION_COST; from + PARTITION_COST < end; from += PARTITION_COST) {
            PartitionPoint point = call->tokenizer->kernel->find_partition_point(call->workspaces[0], text, from);
            if (!point.position) continue;
            if (!append_partition(call, text, last, point)) return false;
            last = point;
        }
    return append_partition(call, text, last, (PartitionPoint){end, EDGE_OF_TEXT});
}

bool add_input_text(EncodeCall *call, InputText text) { return add_input_slice(call, text, 0, text.length); }

static bool encode_partitions(EncodeCall *call, size_t worker_index, size_t first, size_t end, size_t id_limit) {
    Workspace *workspace = call->workspaces[worker_index];
    const EncodeOptions *options = &call->options;
    if (CATCH_FAILURE(&workspace->memory)) return false;
    Partition *partitions = call->workspaces[0]->scratch.call.partitions.data;
    for (size_t index = first; index < end; index++) partitions[index].worker_index = (uint16_t)worker_index;
    workspace->request = (Request){.special = options->special,
                                   .tracks_alignment = options->tracks_alignment,
                                   .truncates_left = options->truncates_left,

                                   .id_limit = id_limit,
                                   .trusted = options->trusted,
                                   .trusted_count = options->trusted_count,
                                   .interruption = worker_index ? (Interruption){0} : call->interruption};
    call->tokenizer->kernel->encode(workspace, partitions, first, end);
    return true;
}

static bool run_encode_task(void *context, size_t worker_index, size_t task_index) {
    EncodeCall *call = context;
    const size_t *bounds = call->workspaces[0]->scratch.call.task_bounds.data + task_index;
    return encode_partitions(call, worker_index, bounds[0], bounds[1], get_id_limit(call));
}

OUT_OF_LINE bool group_partitions_into_tasks(EncodeCall *call) {
    Workspace *workspace = call->workspaces[0];
    if (CATCH_FAILURE(&workspace->memory)) return set_call_failure(call, workspace->memory.failure, 0);
    size_t partition_count = workspace->scratch.call.partitions.count;
    /* A longer task has more cache misses to tokenize together, and shorter ones balance threads better. */
    size_t task_cost = min_size(max_size(call->cost / 64, MIN_TASK_COST), PARTITION_COST), cost = task_cost;
    workspace->scratch.call.task_bounds.count = 0;
    for (size_t index = 0; index < partition_count; index++) {
        if (cost >= task_cost) SCRATCH_APPEND(call.task_bounds, index), cost = 0;
        cost += get_partition(call, index)->input.length + TEXT_COST;
    }
    SCRATCH_APPEND(call.task_bounds, partition_count);
    return true;
}

static void borrow_worker_workspaces(EncodeCall *call, size_t task_count) {
    size_t count = min_size(call->cost / MIN_THREAD_COST, task_count), max_count = call->options.max_thread_count;
    if (count < 2 || call->options.tracks_alignment) return;
    count = min_size(count, max_count ? min_size(max_count, MAX_THREADS) : count_usable_cores());
    while (call->worker_count < count && (call->workspaces[call->worker_count] = borrow_workspace(call->tokenizer)))
        call->worker_count++;
}

/* Reports the failure of the earliest partition, if any, with its position counted in the whole text. */
static bool collect_worker_failure(EncodeCall *call) {
    const Workspace *failed = NULL;
    for (size_t index = 0; index < call->worker_count; index++) {
        const Workspace *workspace = call->workspaces[index];
        bool is_earlier = !failed || workspace->progress.partition_index < failed->progress.partition_index;
        if (workspace->memory.failure.status && is_earlier) failed = workspace;
    }
    if (!failed) return true;
    if (call->workspaces[0]->memory.failure.status == STATUS_INTERRUPTED) failed = call->workspaces[0];
    size_t sequence_index = 0;
    while (get_row_sequences(call, 0)[sequence_index].end_partition <= failed->progress.partition_index)
        sequence_index++;
    const Partition *partition = get_partition(call, failed->progress.partition_index), *last = partition;
    while (last->right != EDGE_OF_TEXT) last++;
    Failure failure = failed->memory.failure;
    if (failure.status != STATUS_SPECIAL_TOKEN) failure.position += partition->offset;
    const uint8_t *start = (const uint8_t *)partition->input.data - partition->offset * get_unit_size(partition->input);
    call->failed_text = (InputText){start, last->offset + last->input.length, partition->input.encoding};
    return set_call_failure(call, failure, sequence_index);
}

/* Sets `count` and `kept_count`. Returns whether all the ids of the sequence are known. */
INLINE bool count_sequence_ids(const EncodeCall *call, Sequence *sequence) {
    bool is_complete = true;
    size_t count = 0;
    for (size_t index = sequence->first_partition; index < sequence->end_partition; index++)
        count += get_partition(call, index)->count, is_complete &= get_partition(call, index)->is_complete;
    sequence->kept_count = sequence->count = count;
    return is_complete;
}

/* Encodes again, with no id limit, each pair in which both sequences exceed `max_text_id_count`. If `max_text_id_count`
 * is an odd number, the remaining id goes to the longer sequence of a pair, and stopping early may have hidden which
 * that is. Rows can share a sequence, so this has to be done for all of them before any is truncated. */
OUT_OF_LINE bool reencode_long_pairs_without_limit(EncodeCall *call) {
    for (size_t row = 0, row_count = get_row_count(call); row < row_count; row++) {
        Sequence *pair = get_row_sequences(call, row);
        bool is_complete[] = {count_sequence_ids(call, pair), count_sequence_ids(call, pair + 1)};
        for (size_t index = 0; index < 2 && min_size(pair[0].count, pair[1].count) > call->max_text_id_count; index++)
            if (!is_complete[index] &&
                !encode_partitions(call, 0, pair[index].first_partition, pair[index].end_partition, SIZE_MAX))
                return collect_worker_failure(call);
    }
    return true;
}

OUT_OF_LINE bool truncate_row(EncodeCall *call, size_t row) {
    Sequence *first = get_row_sequences(call, row), *second = call->sequence_count == 2 ? first + 1 : NULL;
    Status status = apply_truncation(first, second, call->max_text_id_count, call->options.truncation);
    for (size_t index = 0; call->options.truncates_left && index < call->sequence_count; index++)
        first[index].skipped_count = first[index].count - first[index].kept_count;
    if (status) return set_call_failure(call, (Failure){.status = status}, row * call->sequence_count);
    /* `max_text_id_count` counts each sequence once, so a template that repeats one can still exceed `max_length`. */
    size_t length = get_row_length(call, row);
    return length <= call->options.max_length || set_max_length_failure(call, length, row * call->sequence_count);
}

OUT_OF_LINE bool encode_as_tasks(EncodeCall *call) {
    if (!group_partitions_into_tasks(call)) return false;
    size_t task_count = call->workspaces[0]->scratch.call.task_bounds.count - 1;
    borrow_worker_workspaces(call, task_count);
    run_tasks(run_encode_task, call, task_count, call->worker_count);
    return collect_worker_failure(call);
}

bool run_encode_call(EncodeCall *call) {
    if (call->cost > MIN_TASK_COST) {
        if (!encode_as_tasks(call)) return false;
    } else if (!encode_partitions(call, 0, 0, call->workspaces[0]->scratch.call.partitions.count, get_id_limit(call))) {
        return collect_worker_failure(call);
    }
    if (call->sequence_count == 2 && call->max_text_id_count != SIZE_MAX && call->max_text_id_count % 2 &&
        !reencode_long_pairs_without_limit(call))
        return false;
    for (size_t row = 0, row_count = get_row_count(call); row < row_count; row++) {
        for (size_t index = 0; index < call->sequence_count; index++)
            count_sequence_ids(call, get_row_sequences(call, row) + index);
        if (call->max_text_id_count != SIZE_MAX && !truncate_row(call, row)) return false;
    }
    return true;
}
