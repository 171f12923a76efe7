/* Incremental decoding: outputs valid UTF-8 only, omits the text of a prompt, and ends at a stop string.
 *
 *     init_decode_stream; add_stop_string...;
 *     optionally: begin_stream_step; decode_ids of the prompt; end_stream_prompt;
 *     for each step: begin_stream_step; decode_ids, unless it has stopped; end_stream_step;
 *     free_decode_stream */
#pragma once
#include "engine/decoder.h"

/* A Knuth-Morris-Pratt matcher. */
typedef struct {
    size_t offset, length; /* in `stop_bytes` and `stop_borders` */
    size_t matched_length; /* of its longest prefix that ends the text */
    size_t saved_matched_length;
} StopString;

typedef struct {
    const Tokenizer *tokenizer;
    bool skip_special_tokens, is_finished;
    Memory memory;
    Decoder decoder;
    size_t prompt_char_count; /* the prompt's characters that the decoder has yet to output */

    ByteList text;          /* the last step's text, then text that could be the start of a stop string */
    size_t returned_length; /* of the last step's text */

    LIST(StopString) stop_strings;
    ByteList stop_bytes;
    LIST(size_t) stop_borders; /* for each prefix, the length of its longest proper prefix that is also its suffix */
    const StopString *matched_stop; /* null until the stream stops */
    size_t previewed_length;        /* of the stages' pending text, when it was last searched */
} DecodeStream;

void init_decode_stream(DecodeStream *stream, const Tokenizer *tokenizer, bool skip_special_tokens);
void free_decode_stream(DecodeStream *stream);

/* `text` must be valid UTF-8 and not empty. It is copied. */
Failure add_stop_string(DecodeStream *stream, const uint8_t *text, size_t length);

/* Returns the call to pass to `decode_ids`. After a finishing step, this starts a new text. */
DecodeCall begin_stream_step(DecodeStream *stream, Workspace *workspace);

/* Discards the text of the ids so far, except for an incomplete last character. */
Failure end_stream_prompt(DecodeStream *stream, const DecodeCall *call);

/* Leaves the step's text in the first `returned_length` bytes of `text`. With `finish`, nothing stays pending. */
Failure end_stream_step(DecodeStream *stream, const DecodeCall *call, bool finish);

/* Discards the last step's text, and the memory that a large step needed. The next step also does that. */
void release_stream_text(DecodeStream *stream);
