#include "engine/decode_stream.h"

#include "engine/utf8.h"

enum { MAX_RETAINED_STREAM_BYTES = 64 << 10, MAX_UNTHROTTLED_SEARCH_BYTES = 4 << 10 };

void init_decode_stream(DecodeStream *stream, const Tokenizer *tokenizer, bool skip_special_tokens) {
    *stream = (DecodeStream){.tokenizer = tokenizer, .skip_special_tokens = skip_special_tokens};
}

void free_decode_stream(DecodeStream *stream) { free_lists(&stream->memory); }

/* Returns the length of the stop string's longest prefix that ends the text, once `byte` is appended to the text. */
static size_t extend_stop_match(const DecodeStream *stream, const StopString *stop, size_t length, uint8_t byte) {
    const uint8_t *bytes = stream->stop_bytes.data + stop->offset;
    while (length && bytes[length] != byte) length = stream->stop_borders.data[stop->offset + length - 1];
    return length + (bytes[length] == byte);
}

static __attribute__((noinline)) void build_stop_matcher(DecodeStream *stream, const uint8_t *text, size_t length) {
    StopString stop = {.offset = stream->stop_bytes.count, .length = length};
    EXTEND(&stream->memory, stream->stop_bytes, text, length);
    size_t *borders = RESERVE(&stream->memory, stream->stop_borders, length);
    borders[0] = 0;
    for (size_t k = 1; k < length; k++) borders[k] = extend_stop_match(stream, &stop, borders[k - 1], text[k]);
    stream->stop_borders.count += length;
    APPEND(&stream->memory, stream->stop_strings, stop);
}

Failure add_stop_string(DecodeStream *stream, const uint8_t *text, size_t length) {
    if (CATCH_FAILURE(&stream->memory)) return stream->memory.failure;
    build_stop_matcher(stream, text, length);
    return (Failure){0};
}

static void drop_first_bytes(ByteList *list, size_t count) {
    if (count) memmove(list->data, list->data + count, list->count -= count);
}

static void shrink_byte_list(Memory *memory, ByteList *list) {
    if (list->capacity <= MAX_RETAINED_STREAM_BYTES || list->count >= MAX_RETAINED_STREAM_BYTES / 8) return;
    size_t capacity = 0;
    list->data = grow_list(memory, list->data, &capacity, list->count, 1);
    list->capacity = capacity;
}

static __attribute__((noinline)) void shrink_stream_lists(DecodeStream *stream) {
    shrink_byte_list(&stream->memory, &stream->text);
    shrink_byte_list(&stream->memory, &stream->decoder.output);
    for (size_t k = 0; k < MODEL(stream->tokenizer)->decoder_count; k++) {
        DecodeState *stage = stream->decoder.stages + k;
        stage->output.count = 0; /* the next stage has consumed it */
        shrink_byte_list(&stream->memory, &stage->output);
        shrink_byte_list(&stream->memory, &stage->pending);
    }
}

void release_stream_text(DecodeStream *stream) {
    drop_first_bytes(&stream->text, stream->returned_length);
    stream->returned_length = 0;
    if (stream->memory.bytes <= MAX_RETAINED_STREAM_BYTES) return;
    /* A list that could not be reallocated stays as it was. */
    if (CATCH_FAILURE(&stream->memory)) return;
    shrink_stream_lists(stream);
}

DecodeCall begin_stream_step(DecodeStream *stream, Workspace *workspace) {
    DecodeCall call = {stream->tokenizer, workspace, &stream->decoder, &stream->memory, stream->skip_special_tokens};
    release_stream_text(stream);
    if (stream->is_finished) {
        start_decoding(&call, OUTPUT_TEXT);
        stream->is_finished = false, stream->matched_stop = NULL;
        stream->prompt_char_count = stream->previewed_length = 0;
        for (size_t k = 0; k < stream->stop_strings.count; k++) stream->stop_strings.data[k].matched_length = 0;
    }
    return call;
}

/* Reads one character, or U+FFFD for an invalid sequence, and advances `*offset`. */
INLINE uint32_t read_char_or_replacement(const uint8_t *bytes, size_t length, size_t *offset) {
    uint32_t c;
    int width = read_utf8(bytes + *offset, length - *offset, &c);
    *offset += (size_t)(width < 0 ? -width : width);
    return width < 0 ? REPLACEMENT_CHAR : c;
}

static __attribute__((noinline)) void skip_prompt_text(DecodeStream *stream, const DecodeCall *call) {
    ByteList *output = &stream->decoder.output;
    drop_first_bytes(output, output->count - count_incomplete_bytes(output));
    mark_pending_as_prompt(call);
    ByteList pending_text = preview_output(call);
    for (size_t offset = 0; offset < pending_text.count; stream->prompt_char_count++)
        read_char_or_replacement(pending_text.data, pending_text.count, &offset);
}

Failure end_stream_prompt(DecodeStream *stream, const DecodeCall *call) {
    CATCH_DECODE_FAILURE(call);
    skip_prompt_text(stream, call);
    return (Failure){0};
}

/* Advances every matcher over the character that ends the text. Text and stop strings are valid UTF-8, so a match can
 * only end where a character does. Of those that end here the longest is selected, so no part of a stop string is
 * output. */
static void match_stop_strings(DecodeStream *stream, const uint8_t *bytes, size_t width) {
    for (size_t index = 0; index < stream->stop_strings.count; index++) {
        StopString *stop = stream->stop_strings.data + index;
        for (size_t k = 0; k < width; k++)
            stop->matched_length = extend_stop_match(stream, stop, stop->matched_length, bytes[k]);
        if (stop->matched_length == stop->length &&
            (!stream->matched_stop || stop->length > stream->matched_stop->length))
            stream->matched_stop = stop;
    }
    if (stream->matched_stop) stream->text.count -= stream->matched_stop->length;
}

static void append_stream_text(DecodeStream *stream, const uint8_t *bytes, size_t length) {
    for (size_t offset = 0; offset < length && !stream->matched_stop;) {
        uint32_t c = read_char_or_replacement(bytes, length, &offset);
        if (stream->prompt_char_count) {
            stream->prompt_char_count--;
            continue;
        }
        uint8_t *out = RESERVE(&stream->memory, stream->text, 4);
        size_t width = write_utf8(out, c);
        stream->text.count += width;
        match_stop_strings(stream, out, width);
    }
}

/* A stop string can end in text that is pending in the stages: Llama 2 and Mistral encode a newline as a byte token.
 * Stopping makes that text final, so it is searched too, and rolled back if it has no match. Past a few kilobytes it is
 * searched only when it has grown by a sixteenth, which keeps the total time linear. */
static void search_pending_text(DecodeStream *stream, const DecodeCall *call) {
    size_t pending_length = 0;
    for (size_t k = 0; k < MODEL(stream->tokenizer)->decoder_count; k++)
        pending_length += stream->decoder.stages[k].pending.count;
    bool should_search = pending_length < MAX_UNTHROTTLED_SEARCH_BYTES ||
                         pending_length >= stream->previewed_length + stream->previewed_length / 16;
    if (should_search) stream->previewed_length = pending_length;
    if (!should_search || !pending_length) return;

    StopString *stops = stream->stop_strings.data;
    size_t text_length = stream->text.count, prompt_char_count = stream->prompt_char_count;
    for (size_t k = 0; k < stream->stop_strings.count; k++) stops[k].saved_matched_length = stops[k].matched_length;
    ByteList pending_text = preview_output(call);
    append_stream_text(stream, pending_text.data, pending_text.count);
    if (stream->matched_stop) return;
    stream->text.count = text_length, stream->prompt_char_count = prompt_char_count;
    for (size_t k = 0; k < stream->stop_strings.count; k++) stops[k].matched_length = stops[k].saved_matched_length;
}

static __attribute__((noinline)) void collect_stream_text(DecodeStream *stream, const DecodeCall *call, bool finish) {
    ByteList *output = &stream->decoder.output;
    RESERVE(&stream->memory, *output, 0);
    if (finish) flush_stages(call);
    size_t length = output->count - (finish ? 0 : count_incomplete_bytes(output)), withheld_length = 0;
    append_stream_text(stream, output->data, length);
    drop_first_bytes(output, length);
    if (!finish && stream->stop_strings.count && !stream->matched_stop) search_pending_text(stream, call);
    for (size_t k = 0; !finish && !stream->matched_stop && k < stream->stop_strings.count; k++)
        withheld_length = max_size(withheld_length, stream->stop_strings.data[k].matched_length);
    stream->returned_length = stream->text.count - withheld_length;
    stream->is_finished = finish;
}

Failure end_stream_step(DecodeStream *stream, const DecodeCall *call, bool finish) {
    CATCH_DECODE_FAILURE(call);
    collect_stream_text(stream, call, finish);
    return (Failure){0};
}
