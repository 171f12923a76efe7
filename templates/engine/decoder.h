/* Turns ids into UTF-8. Decoding at once and streaming are the same operation: ids are pushed through a chain of
 * stages, and text is output as soon as no later id can change it. The output of a byte-level model can be invalid
 * UTF-8. */
#pragma once
#include "engine/vocabulary.h"

typedef struct {
    const Tokenizer *tokenizer;
    Workspace *workspace;
    Decoder *decoder;
    Memory *memory; /* owns the decoder's lists */
    bool skip_special_tokens;
} DecodeCall;

/* A call that uses the workspace's own decoder. */
INLINE DecodeCall make_decode_call(const Tokenizer *tokenizer, Workspace *workspace, bool skip_special_tokens) {
    return (DecodeCall){tokenizer, workspace, &workspace->scratch.decoder, &workspace->memory, skip_special_tokens};
}

/* Sets the handlers of the call's two Memory owners. If either throws later, the calling function returns the failure.
 */
#define CATCH_DECODE_FAILURE(call) \
    do { \
        if (CATCH_FAILURE(&(call)->workspace->memory)) return (call)->workspace->memory.failure; \
        if ((call)->memory != &(call)->workspace->memory) { \
            if (CATCH_FAILURE((call)->memory)) return (call)->memory->failure; \
        } \
    } while (0)

void start_decoding(const DecodeCall *call, DecodeMode mode);

/* Appends to `decoder->output`. With `finish`, it also flushes the text that is pending in the stages. */
Failure decode_ids(const DecodeCall *call, const uint32_t *ids, size_t count, bool finish);

/* Copies `text` with U+FFFD for each invalid sequence, as Python does, and returns the new length. If `out` is null, it
 * only measures. */
size_t replace_invalid_utf8(uint8_t *out, const uint8_t *text, size_t length);

/* The length of the suffix of `bytes` that starts a valid character without completing it. */
size_t count_incomplete_bytes(const ByteList *bytes);

/* decode_stages.c. These throw failures. */
void reset_stages(const DecodeCall *call);
void push_token(const DecodeCall *call, size_t stage_index, const uint8_t *token, size_t length);
void push_piece(const DecodeCall *call, ByteSlice piece, uint32_t piece_type);
void flush_stages(const DecodeCall *call);

/* Whether no stage has pending text, and each would treat a token as it treats any in the middle of a text. */
bool are_stages_idle(const DecodeCall *call);

/* Records that the pending bytes belong to a prompt, whose characters a later invalid byte must not replace. */
void mark_pending_as_prompt(const DecodeCall *call);

/* Returns what the output would be if the text ended here, without an incomplete last character. The call's decoder,
 * which must not be the workspace's own, is unchanged. */
ByteList preview_output(const DecodeCall *call);
