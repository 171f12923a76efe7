/* The C interface: encoding. */
#include "engine/output.h"
#include "engine/text_offsets.h"
#include "library/public.h"

_Static_assert((int)TOKC_SPECIAL_TEXT == SPECIAL_TEXT && (int)TOKC_SPECIAL_ERROR == SPECIAL_ERROR &&
                   (int)TOKC_ONLY_FIRST == TRUNCATE_ONLY_FIRST && (int)TOKC_ONLY_SECOND == TRUNCATE_ONLY_SECOND,
               "convert_options casts these");

static bool convert_options(const tokc_options *input, EncodeOptions *options) {
    static const tokc_options default_options;
    if (!input) input = &default_options;
    *options = DEFAULT_ENCODE_OPTIONS;
    options->max_thread_count = 1;
    if (input->max_length) options->max_length = input->max_length;
    if (input->threads) options->max_thread_count = input->threads == SIZE_MAX ? 0 : input->threads;
    options->special = (SpecialMode)input->special;
    if (options->special == SPECIAL_MATCH && get_baked_tokenizer().overlay->default_special_is_text)
        options->special = SPECIAL_TEXT;
    options->truncation = (Truncation)input->truncation;
    options->truncates_left = input->truncate_left;
    options->add_special_tokens = !input->omit_template;
    return (unsigned)input->special <= TOKC_SPECIAL_ERROR && (unsigned)input->truncation <= TOKC_ONLY_SECOND;
}

typedef struct {
    const tokc_text *texts, *pairs; /* `pairs` may be null */
    size_t count;
} InputRows;

static bool are_valid_rows(InputRows rows) {
    for (size_t row = 0; row < rows.count; row++)
        if (!rows.texts || !is_valid_text(rows.texts[row]) || (rows.pairs && !is_valid_text(rows.pairs[row])))
            return false;
    return true;
}

static bool add_public_text(EncodeCall *call, tokc_text text) {
    return add_input_sequence(call) && add_input_text(call, (InputText){get_text_bytes(text), text.length, TEXT_UTF8});
}

/* Encodes the rows, and passes the finished call to `write`. */
static tokc_status encode_and_write(PublicWorkspace *workspace, InputRows rows, const EncodeOptions *options,
                                    tokc_status (*write)(const EncodeCall *, void *output), void *output) {
    if (!workspace || !are_valid_rows(rows)) return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    EncodeCall call;
    bool has_succeeded =
        begin_encode_call(&call, &workspace->tokenizer, workspace->engine_workspace, options, rows.pairs != NULL);
    for (size_t row = 0; has_succeeded && row < rows.count; row++)
        has_succeeded =
            add_public_text(&call, rows.texts[row]) && (!rows.pairs || add_public_text(&call, rows.pairs[row]));
    tokc_status status =
        has_succeeded && run_encode_call(&call) ? write(&call, output) : to_public_status(call.failure.status);
    workspace->failure_location = (tokc_place){call.failed_sequence / call.sequence_count, call.failure.position,
                                               call.failed_sequence % call.sequence_count == 1};
    end_encode_call(&call);
    return status;
}

typedef struct {
    uint32_t *ids;
    size_t capacity;
    int64_t *bounds;
} FlatOutput;

static tokc_status write_flat_output(const EncodeCall *call, void *context) {
    const FlatOutput *output = context;
    size_t id_count = write_row_bounds(call, output->bounds);
    if (id_count > output->capacity) return TOKC_BUFFER_TOO_SMALL;
    if (id_count) write_flat_rows(call, output->bounds, output->ids);
    return TOKC_OK;
}

tokc_status PUBLIC(encode_batch)(PublicWorkspace *workspace, const tokc_text *texts, const tokc_text *pairs,
                                 size_t row_count, const tokc_options *input_options, uint32_t *ids, size_t capacity,
                                 int64_t *bounds) {
    EncodeOptions options;
    if (!bounds || (!ids && capacity) || !convert_options(input_options, &options))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    return encode_and_write(workspace, (InputRows){texts, pairs, row_count}, &options, write_flat_output,
                            &(FlatOutput){ids, capacity, bounds});
}

tokc_status PUBLIC(encode)(PublicWorkspace *workspace, tokc_text text, const tokc_text *pair,
                           const tokc_options *options, uint32_t *ids, size_t capacity, size_t *count) {
    if (!count) return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    int64_t bounds[2] = {0};
    tokc_status status = PUBLIC(encode_batch)(workspace, &text, pair, 1, options, ids, capacity, bounds);
    *count = (size_t)bounds[1];
    return status;
}

typedef struct {
    const tokc_padding *padding;
    const tokc_padded *arrays;
    size_t *width;
} PaddedRequest;

static tokc_status write_padded_output(const EncodeCall *call, void *context) {
    const PaddedRequest *request = context;
    const tokc_padding *padding = request->padding;
    const Overlay *overlay = call->tokenizer->overlay;
    PaddedOutput padded = {.ids = request->arrays->ids,
                           .mask = request->arrays->attention_mask,
                           .types = request->arrays->type_ids,
                           .pad_id = padding->has_pad_id ? padding->pad_id : overlay->named_tokens[ROLE_PAD].id,
                           .pad_type = padding->pad_type_id,
                           .pad_left = padding->side ? padding->side == TOKC_PAD_LEFT : overlay->pads_left,
                           .is_32_bit = padding->is_32_bit};
    bool needs_padding = set_padded_width(call, padding->min_width, max_size(padding->multiple, 1), &padded);
    if (needs_padding && !padding->has_pad_id && padded.pad_id == NO_ID) return TOKC_INVALID_ARGUMENT;
    *request->width = padded.width;
    if (!padded.width || !get_row_count(call)) return TOKC_OK;
    if (padded.width > request->arrays->capacity / get_row_count(call)) return TOKC_BUFFER_TOO_SMALL;
    write_padded_rows(call, &padded);
    return TOKC_OK;
}

tokc_status PUBLIC(encode_padded)(PublicWorkspace *workspace, const tokc_text *texts, const tokc_text *pairs,
                                  size_t row_count, const tokc_options *input_options, const tokc_padding *padding,
                                  tokc_padded arrays, size_t *width) {
    static const tokc_padding default_padding;
    EncodeOptions options;
    if (!padding) padding = &default_padding;
    if (!width || ((!arrays.ids || !arrays.attention_mask) && arrays.capacity) ||
        !convert_options(input_options, &options) || (unsigned)padding->side > TOKC_PAD_LEFT ||
        max_size(padding->min_width, padding->multiple) > SIZE_MAX / 2 ||
        (padding->is_32_bit && (padding->pad_id | padding->pad_type_id) > INT32_MAX))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    *width = 0;
    return encode_and_write(workspace, (InputRows){texts, pairs, row_count}, &options, write_padded_output,
                            &(PaddedRequest){padding, &arrays, width});
}

typedef struct {
    tokc_text texts[2];
    tokc_token *tokens;
    size_t capacity, *count;
} TokenOutput;

/* With alignments, a text is one partition and one thread encodes it, so its tokens are contiguous. */
static tokc_token *write_sequence_tokens(const EncodeCall *call, const TemplateItem *item, tokc_text text,
                                         tokc_token *out) {
    const Sequence *sequence = get_row_sequences(call, 0) + (item->id - ITEM_FIRST);
    const Scratch *scratch = &call->workspaces[0]->scratch;
    size_t first = get_partition(call, sequence->first_partition)->first_id + sequence->skipped_count;
    ByteCursor start = {0}, end = {0};
    for (size_t k = 0; k < sequence->kept_count; k++) {
        uint32_t id = scratch->output.ids.data[first + k];
        const TokenAlignment *alignment = scratch->output.alignments.data + first + k;
        Span span = trim_token_span(call->tokenizer, id, alignment, scratch->output.token_texts.data, k == 0);
        start = seek_char_offset(get_text_bytes(text), text.length, start, span.start);
        end = seek_char_offset(get_text_bytes(text), text.length, end, span.end);
        *out++ = (tokc_token){id,
                              item->type,
                              start.byte_offset,
                              end.byte_offset,
                              alignment->word_index,
                              (int32_t)(item->id - ITEM_FIRST)};
    }
    return out;
}

static tokc_status write_token_output(const EncodeCall *call, void *context) {
    const TokenOutput *output = context;
    if ((*output->count = get_row_length(call, 0)) > output->capacity) return TOKC_BUFFER_TOO_SMALL;
    const TemplateItem *item = get_template_items(call->tokenizer->overlay, call->template);
    tokc_token *out = output->tokens;
    for (const TemplateItem *end = item + call->template->item_count; item < end; item++)
        if (item->id < ITEM_FIRST) *out++ = (tokc_token){item->id, item->type, 0, 0, TOKC_NO_INDEX, TOKC_NO_INDEX};
        else out = write_sequence_tokens(call, item, output->texts[item->id - ITEM_FIRST], out);
    return TOKC_OK;
}

tokc_status PUBLIC(encode_tokens)(PublicWorkspace *workspace, tokc_text text, const tokc_text *pair,
                                  const tokc_options *input_options, tokc_token *tokens, size_t capacity,
                                  size_t *count) {
    EncodeOptions options;
    if (!count || (!tokens && capacity) || !convert_options(input_options, &options))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    *count = 0;
    TokenOutput output = {{text, pair ? *pair : (tokc_text){0}}, tokens, capacity, count};
    if (max_size(text.length, output.texts[1].length) > UINT32_MAX)
        return fail_without_location(workspace, TOKC_TOO_LONG);
    options.tracks_alignment = true;
    return encode_and_write(workspace, (InputRows){&text, pair, 1}, &options, write_token_output, &output);
}

/* Copies the segments to `joined`, and sets the trusted ranges in `options`. */
static tokc_status join_public_segments(PublicWorkspace *workspace, const tokc_segment *segments, size_t segment_count,
                                        char *joined, TrustedRange *ranges, EncodeOptions *options) {
    size_t char_count = 0, range_count = 0;
    for (size_t k = 0; k < segment_count; k++) {
        tokc_text text = segments[k].text;
        size_t start = char_count, valid_length = scan_utf8_text(text, &char_count);
        if (valid_length < text.length) {
            workspace->failure_location = (tokc_place){.row = k, .position = valid_length};
            return TOKC_INVALID_UTF8;
        }
        joined = (char *)memcpy(joined, get_text_bytes(text), text.length) + text.length;
        if (segments[k].is_trusted) range_count = append_trusted_range(ranges, range_count, start, char_count);
    }
    set_trusted_ranges(options, ranges, range_count, char_count);
    return TOKC_OK;
}

tokc_status PUBLIC(encode_segments)(PublicWorkspace *workspace, const tokc_segment *segments, size_t segment_count,
                                    const tokc_options *input_options, uint32_t *ids, size_t capacity, size_t *count) {
    EncodeOptions options;
    if (!workspace || !count || (!ids && capacity) || (!segments && segment_count) ||
        !convert_options(input_options, &options))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    *count = 0;
    if (options.special == SPECIAL_MATCH) options.special = SPECIAL_TEXT;
    size_t length = 0;
    for (size_t k = 0; k < segment_count; length += segments[k++].text.length) {
        if (!is_valid_text(segments[k].text)) return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
        if (segments[k].text.length > UINT32_MAX - length) return fail_without_location(workspace, TOKC_TOO_LONG);
    }
    TrustedRange *ranges = malloc(segment_count * sizeof *ranges + length + 1);
    if (!ranges) return fail_without_location(workspace, TOKC_NO_MEMORY);
    char *joined = (char *)(ranges + segment_count);
    int64_t bounds[2] = {0};
    tokc_status status = join_public_segments(workspace, segments, segment_count, joined, ranges, &options);
    if (!status)
        status = encode_and_write(workspace, (InputRows){&(tokc_text){joined, length}, NULL, 1}, &options,
                                  write_flat_output, &(FlatOutput){ids, capacity, bounds});
    *count = (size_t)bounds[1];
    free(ranges);
    return status;
}
