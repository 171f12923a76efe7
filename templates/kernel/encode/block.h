/* Encodes one block: finds the raw added tokens, normalizes each text run between them, finds the normalized added
 * tokens, and puts what remains in the unit buffer, for the fast or the slow path to turn into ids. */
#pragma once
#include "kernel/encode/fast_path.h"
#include "kernel/encode/slow_path.h"
#include "kernel/input/added_tokens.h"
#include "kernel/input/direct.h"

enum { UNITS_BETWEEN_POLLS = 4 << 20 };

/* The range of `input` between two partition points. */
typedef struct {
    InputText input;
    PartitionPoint start, end;
    size_t position; /* of `start` in the whole text, in characters; see `may_partition` for UTF-8 */
    size_t id_limit;
} Block;

typedef enum { PATH_FAST, PATH_SLOW } EncodePath;

/* The state of one pass over a block. */
typedef struct {
    Workspace *workspace;
    const Block *block;
    EncodePath path;
    bool tracks_spans;
    size_t matched_control_token_count; /* the added tokens that matched, of those that the model must not produce */
    bool needs_slow_path;               /* the special-token policy needed a position that the pass does not have */
    bool has_span_lag;                  /* see `Rewriter.span_lag` */
} BlockEncoder;

INLINE EncodePath choose_path(const Workspace *workspace, bool at_text_start) {
    bool is_slow =
        workspace->request.tracks_alignment || (MODEL(workspace)->has_text_start_prefix_stage && at_text_start);
    return is_slow ? PATH_SLOW : PATH_FAST;
}

/* Whether the unit buffer takes a whole block, added tokens included, or one text run at a time. */
INLINE bool buffers_whole_block(const Workspace *workspace, EncodePath path) {
    return path == PATH_FAST && !MODEL(workspace)->score_spans_text;
}

INLINE BlockEncoder start_block_encoder(Workspace *workspace, EncodePath path, bool at_text_start) {
    const Model *model = MODEL(workspace);
    bool prefix_needs_spans = model->prefix_flags & PREFIX_AT_TEXT_START && model->normalizer_count && at_text_start;
    clear_unit_buffer(workspace);
    return (BlockEncoder){workspace, .path = path, .tracks_spans = path == PATH_SLOW || prefix_needs_spans};
}

static void add_normalized_run(void *context, Text text, TextBounds bounds) {
    const BlockEncoder *encoder = context;
    Workspace *workspace = encoder->workspace;
    bool has_prefix = needs_leading_space(MODEL(workspace), text.chars[0], bounds);
    if (has_prefix) append_space_unit(workspace);
    append_text_units(workspace, text);
    if (buffers_whole_block(workspace, encoder->path)) return;
    workspace->scratch.buffer.left = bounds.starts_text_run ? EDGE_OF_TEXT : encoder->block->start.edge;
    workspace->scratch.buffer.right = bounds.ends_text_run ? EDGE_OF_TEXT : encoder->block->end.edge;
    if (bounds.starts_text_run) workspace->progress.score = 0;
    if (encoder->path == PATH_SLOW) {
        if (has_prefix) SCRATCH_APPEND(buffer.spans, text.spans[0]);
        SCRATCH_EXTEND(buffer.spans, text.spans, text.length);
        encode_buffer_slow(workspace, encoder->block->input);
    } else {
        encode_buffer_fast(workspace, encoder->block->id_limit);
    }
    clear_unit_buffer(workspace);
}

static void add_matched_token(void *context, Text text, uint32_t id) {
    BlockEncoder *encoder = context;
    Workspace *workspace = encoder->workspace;
    encoder->matched_control_token_count += is_control_id(workspace->overlay, id);
    if (buffers_whole_block(workspace, encoder->path)) {
        append_token_units(workspace, id);
        return;
    }
    SCRATCH_APPEND(output.ids, id);
    if (!workspace->request.tracks_alignment) return;
    TokenAlignment alignment = {join_spans(text.spans, 0, text.length),
                                .word_index = workspace->progress.pre_token_count++};
    store_token_text(workspace, &alignment, text.chars, text.length);
    SCRATCH_APPEND(output.alignments, alignment);
}

static void add_raw_run(void *context, Text text, TextBounds bounds) {
    BlockEncoder *encoder = context;
    Workspace *workspace = encoder->workspace;
    const Model *model = MODEL(workspace);
    const Matcher *matcher = &workspace->overlay->normalized;
    /* In the unit buffer a space stands for its replacement. Only added tokens could tell them apart. */
    size_t stage_count = model->normalizer_count - (model->normalizer_replaces_spaces && !has_tokens(matcher));
    StageContext stages = {workspace, bounds, .keeps_spans_exact = workspace->request.trusted_count};
    text = run_stages(&stages, model->normalizer, stage_count, text);
    encoder->has_span_lag |= stages.has_span_lag;
    TokenSearch search = {workspace, matcher, text, bounds, .is_raw = !stage_count};
    split_at_added_tokens(&search, encoder, add_normalized_run, add_matched_token);
    encoder->needs_slow_path |= search.needs_spans;
}

INLINE void poll_interruption(Workspace *workspace, size_t unit_count) {
    Interruption interruption = workspace->request.interruption;
    if (!interruption.is_requested || (workspace->progress.unpolled_units += unit_count) < UNITS_BETWEEN_POLLS) return;
    workspace->progress.unpolled_units = 0;
    if (interruption.is_requested(interruption.context)) throw_failure(&workspace->memory, STATUS_INTERRUPTED, 0, 0);
}

OUT_OF_LINE size_t read_block_as_chars(BlockEncoder *encoder, const Block *block, TextBounds bounds) {
    Workspace *workspace = encoder->workspace;
    transcode_block(workspace, block->input, &(size_t){block->start.position}, block->end.position);
    TextBuffer *buffer = &workspace->scratch.input.block;
    Text text = view_text_buffer(buffer, false);
    if (encoder->tracks_spans) {
        if (block->position + text.length > UINT32_MAX) throw_failure(&workspace->memory, STATUS_TOO_LONG, 0, 0);
        text.spans = fill_identity_spans(workspace, buffer, block->position, text.length);
    }
    encoder->block = block;
    TokenSearch search = {workspace, &workspace->overlay->raw, text, bounds, .is_raw = true};
    split_at_added_tokens(&search, encoder, add_raw_run, add_matched_token);
    encoder->needs_slow_path |= search.needs_spans;
    encoder->block = NULL;
    return text.length;
}

/* Appends a block to the unit buffer, or encodes its text runs one by one. Returns its length in characters. */
INLINE size_t read_block(BlockEncoder *encoder, const Block *block) {
    Workspace *workspace = encoder->workspace;
    InputText input = slice_input(block->input, block->start.position, block->end.position);
    TextBounds bounds = {block->start.edge == EDGE_OF_TEXT, block->end.edge == EDGE_OF_TEXT, block->position};
    poll_interruption(workspace, input.length);
    if (bounds.starts_text_run) workspace->progress.score = 0;
    if (encoder->path == PATH_FAST && append_input_directly(workspace, input, bounds)) return input.length;
    return read_block_as_chars(encoder, block, bounds);
}

/* Whether the fast path's ids from `first_id` on have to be discarded. The model produced a control token exactly if
 * the ids have more of them than the matcher accepted. */
INLINE bool needs_slow_path(const BlockEncoder *encoder, size_t first_id) {
    const Workspace *workspace = encoder->workspace;
    if (encoder->needs_slow_path || !must_check_model_output(workspace)) return encoder->needs_slow_path;
    size_t count = 0;
    for (size_t index = first_id; index < workspace->scratch.output.ids.count; index++)
        count += is_control_id(workspace->overlay, workspace->scratch.output.ids.data[index]);
    return count != encoder->matched_control_token_count;
}

/* Returns the block's length in characters. It starts again in two cases: on the slow path, if the fast path could not
 * apply the special-token policy; and with `block` extended to the end of its input, if spans lag at its end,
 * since they lag to the end of their text run. */
static size_t encode_block(Workspace *workspace, Block *block) {
    __auto_type output = &workspace->scratch.output;
    const size_t id_count = output->ids.count, alignment_count = output->alignments.count;
    const size_t text_count = output->token_texts.count;
    const uint32_t pre_token_count = workspace->progress.pre_token_count;
    const double score = workspace->progress.score;
    for (EncodePath path = choose_path(workspace, !block->position);;) {
        BlockEncoder encoder = start_block_encoder(workspace, path, !block->position);
        size_t length = read_block(&encoder, block);
        workspace->scratch.buffer.left = block->start.edge, workspace->scratch.buffer.right = block->end.edge;
        if (get_buffer_length(workspace) > BUFFER_START) encode_buffer_fast(workspace, block->id_limit);

        if (workspace->request.tracks_alignment && encoder.has_span_lag)
            block->end = (PartitionPoint){block->input.length, EDGE_OF_TEXT};
        else if (path == PATH_FAST && needs_slow_path(&encoder, id_count)) path = PATH_SLOW;
        else return length;
        output->ids.count = id_count, output->alignments.count = alignment_count;
        output->token_texts.count = text_count;
        workspace->progress.pre_token_count = pre_token_count, workspace->progress.score = score;
    }
}
