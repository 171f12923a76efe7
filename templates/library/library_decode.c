/* The C interface: decoding. */
#include "engine/decode_stream.h"
#include "library/public.h"

static tokc_status record_decode_failure(PublicWorkspace *workspace, Failure failure) {
    workspace->failure_location = (tokc_place){.position = failure.position};
    return to_public_status(failure.status);
}

static tokc_status decode_to_buffer(PublicWorkspace *workspace, const uint32_t *ids, size_t count, uint32_t flags,
                                    DecodeMode mode, char *text, size_t capacity, size_t *length) {
    if (!workspace || !length || (!ids && count) || (!text && capacity) ||
        flags > (TOKC_KEEP_SPECIAL_TOKENS | TOKC_RAW_BYTES))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    DecodeCall call =
        make_decode_call(&workspace->tokenizer, workspace->engine_workspace, !(flags & TOKC_KEEP_SPECIAL_TOKENS));
    start_decoding(&call, mode);
    tokc_status status = record_decode_failure(workspace, decode_ids(&call, ids, count, true));
    ByteList output = call.decoder->output;
    *length = status ? 0 : mode == OUTPUT_TEXT ? replace_invalid_utf8(NULL, output.data, output.count) : output.count;
    if (*length > capacity) status = TOKC_BUFFER_TOO_SMALL;
    else if (*length && mode == OUTPUT_TEXT) replace_invalid_utf8((uint8_t *)text, output.data, output.count);
    else if (*length) memcpy(text, output.data, output.count);
    reset_workspace(workspace->engine_workspace);
    return status;
}

tokc_status PUBLIC(decode)(PublicWorkspace *workspace, const uint32_t *ids, size_t count, uint32_t flags, char *text,
                           size_t capacity, size_t *length) {
    DecodeMode mode = flags & TOKC_RAW_BYTES ? OUTPUT_BYTES : OUTPUT_TEXT;
    return decode_to_buffer(workspace, ids, count, flags, mode, text, capacity, length);
}

tokc_status PUBLIC(id_to_bytes)(PublicWorkspace *workspace, uint32_t id, uint32_t flags, char *bytes, size_t capacity,
                                size_t *length) {
    return decode_to_buffer(workspace, &id, 1, flags, OUTPUT_TOKEN_BYTES, bytes, capacity, length);
}

typedef PUBLIC(stream) PublicStream;
struct PUBLIC(stream) {
    Tokenizer tokenizer; /* a copy, so that the stream can outlive the workspace that created it */
    DecodeStream decode_stream;
    bool has_allocation_failure; /* permanent, since it can leave a decoder stage in the middle of a token */
};

static tokc_status start_public_stream(PublicWorkspace *workspace, DecodeStream *decode_stream, const uint32_t *prompt,
                                       size_t prompt_count, const tokc_text *stops, size_t stop_count) {
    for (size_t k = 0; k < stop_count; k++) {
        workspace->failure_location = (tokc_place){.row = k};
        if (!stops[k].data || !stops[k].length) return TOKC_INVALID_ARGUMENT;
        size_t char_count = 0,
               valid_length = workspace->failure_location.position = scan_utf8_text(stops[k], &char_count);
        if (valid_length < stops[k].length) return TOKC_INVALID_UTF8;
        if (add_stop_string(decode_stream, get_text_bytes(stops[k]), stops[k].length).status) return TOKC_NO_MEMORY;
    }
    DecodeCall call = begin_stream_step(decode_stream, workspace->engine_workspace);
    Failure failure = decode_ids(&call, prompt, prompt_count, false);
    if (!failure.status) failure = end_stream_prompt(decode_stream, &call);
    reset_workspace(workspace->engine_workspace);
    return record_decode_failure(workspace, failure);
}

tokc_status PUBLIC(stream_new)(PublicWorkspace *workspace, const uint32_t *prompt, size_t prompt_count,
                               const tokc_text *stops, size_t stop_count, uint32_t flags, PublicStream **out) {
    if (!out) return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    *out = NULL;
    if (!workspace || (!prompt && prompt_count) || (!stops && stop_count) || flags > TOKC_KEEP_SPECIAL_TOKENS)
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    PublicStream *stream = malloc(sizeof *stream);
    if (!stream) return fail_without_location(workspace, TOKC_NO_MEMORY);
    stream->tokenizer = workspace->tokenizer, stream->tokenizer.pool = NULL, stream->has_allocation_failure = false;
    init_decode_stream(&stream->decode_stream, &stream->tokenizer, !flags);
    tokc_status status =
        start_public_stream(workspace, &stream->decode_stream, prompt, prompt_count, stops, stop_count);
    if (status) PUBLIC(stream_free)(stream);
    else *out = stream;
    return status;
}

void PUBLIC(stream_free)(PublicStream *stream) {
    if (stream) free_decode_stream(&stream->decode_stream);
    free(stream);
}

static tokc_status advance_public_stream(PublicWorkspace *workspace, PublicStream *stream, const uint32_t *ids,
                                         size_t count, bool finish, tokc_text *text) {
    if (!workspace || !stream || !text || (!ids && count))
        return fail_without_location(workspace, TOKC_INVALID_ARGUMENT);
    *text = (tokc_text){"", 0};
    if (stream->has_allocation_failure) return fail_without_location(workspace, TOKC_NO_MEMORY);
    DecodeStream *decode_stream = &stream->decode_stream;
    DecodeCall call = begin_stream_step(decode_stream, workspace->engine_workspace);
    Failure failure = decode_ids(&call, ids, decode_stream->matched_stop ? 0 : count, false);
    if (!failure.status) failure = end_stream_step(decode_stream, &call, finish);
    reset_workspace(workspace->engine_workspace);
    stream->has_allocation_failure = failure.status == STATUS_NO_MEMORY;
    if (decode_stream->returned_length)
        *text = (tokc_text){(const char *)decode_stream->text.data, decode_stream->returned_length};
    return record_decode_failure(workspace, failure);
}

tokc_status PUBLIC(stream_step)(PublicWorkspace *workspace, PublicStream *stream, const uint32_t *ids, size_t count,
                                tokc_text *text) {
    return advance_public_stream(workspace, stream, ids, count, false, text);
}

tokc_status PUBLIC(stream_finish)(PublicWorkspace *workspace, PublicStream *stream, tokc_text *text) {
    return advance_public_stream(workspace, stream, NULL, 0, true, text);
}

int64_t PUBLIC(stream_stop_index)(const PublicStream *stream) {
    return stream->decode_stream.matched_stop
               ? stream->decode_stream.matched_stop - stream->decode_stream.stop_strings.data
               : -1;
}
