/* What the models share: their mode, and writing the tokens of a pre-token. */
#pragma once
#include "engine/utf8.h"
#include "engine/workspace.h"

/* Enough to hide the latency of memory, and few enough that their state stays in the CPU's first-level cache. */
enum { BATCH_PRE_TOKENS = 128 };

/* A longer pre-token is tokenized alone, in windows, so that it takes little memory per character. */
enum { LONG_PRE_TOKEN = 4096 };

typedef struct {
    bool aligns_tokens;             /* each token's range must equal the reference's, and not only its id */
    bool suppresses_control_tokens; /* tokenize as if the vocabulary lacked them */
    double *score;                  /* Unigram: if not null, the cumulative score to start from and to update */
    size_t token_limit;             /* a long pre-token may omit its tokens after this many, which is at least 1 */
} ModelMode;

/* Byte fallback also encodes a prefix or suffix, which can carry a token past the end of its pre-token. This bit in
 * `Token.end` says so. The range is then in bytes, which the reference counts from the start of the text. */
#define PAST_PRE_TOKEN 0x80000000u

INLINE bool ends_past_pre_token(const Model *model, uint32_t end) {
    return model->fallback_ids && (model->prefix.length || model->suffix.length) && end & PAST_PRE_TOKEN;
}

INLINE const uint32_t *get_pre_token_chars(const Workspace *workspace, const PreToken *pre_token) {
    return workspace->scratch.models.text.chars.data + pre_token->text_offset;
}

/* The number of characters from the first of `count` consecutive pre-tokens to the zero after the last, inclusive. */
INLINE uint32_t get_batch_length(const PreToken *first, size_t count) {
    return first[count - 1].text_offset + first[count - 1].length + 1 - first->text_offset;
}

INLINE bool is_suppressed(const Workspace *workspace, ModelMode mode, uint32_t id) {
    return UNLIKELY(mode.suppresses_control_tokens) && is_control_id(workspace->overlay, id);
}

INLINE void append_token(Workspace *workspace, uint32_t id, size_t start, size_t end) {
    SCRATCH_APPEND(models.tokens, (Token){id, (uint32_t)start, (uint32_t)end});
}

INLINE void begin_tokens(const Workspace *workspace, PreToken *pre_token) {
    pre_token->first_token = (uint32_t)workspace->scratch.models.tokens.count;
}

INLINE uint32_t count_tokens(const Workspace *workspace, const PreToken *pre_token) {
    return (uint32_t)workspace->scratch.models.tokens.count - pre_token->first_token;
}

INLINE void end_tokens(const Workspace *workspace, PreToken *pre_token) {
    pre_token->token_count = count_tokens(workspace, pre_token);
}

/* Fails if the model treats out-of-vocabulary text as an error. */
INLINE uint32_t require_unknown_id(Workspace *workspace) {
    if (MODEL(workspace)->unknown_is_error) throw_failure(&workspace->memory, STATUS_NO_UNKNOWN_TOKEN, 0, 0);
    return MODEL(workspace)->unknown_id;
}

/* Fills `utf8`, with 16 zeros after its end, and returns the number of bytes. */
static size_t encode_utf8(Workspace *workspace, const uint32_t *chars, size_t length) {
    uint8_t *out = SCRATCH_REUSE(models.utf8, 4 * length);
    size_t count = 0;
    for (size_t index = 0; index < length; index++) count += write_utf8(out + count, chars[index]);
    memset(out + count, 0, 16);
    return count;
}

/* Appends a byte token for each UTF-8 byte of the characters [start, end), or returns false if one is missing.
 * SentencePiece gives the range to the last token alone. */
static bool append_byte_fallback(Workspace *workspace, const PreToken *pre_token, size_t start, size_t end) {
    const Model *model = MODEL(workspace);
    if (!model->fallback_ids) return false;
    size_t count = encode_utf8(workspace, get_pre_token_chars(workspace, pre_token) + start, end - start);
    const uint8_t *bytes = workspace->scratch.models.utf8.data;
    for (size_t index = 0; index < count; index++)
        if (model->fallback_ids[bytes[index]] == NO_ID) return false;
    for (size_t index = 0; index < count; index++)
        append_token(workspace, model->fallback_ids[bytes[index]], start,
                     model->is_sentencepiece && index + 1 < count ? start : end);
    return true;
}

/* SentencePiece joins adjacent unknown tokens. */
static void append_sentencepiece_unknown(Workspace *workspace, const PreToken *pre_token, size_t start, size_t end) {
    if (append_byte_fallback(workspace, pre_token, start, end)) return;
    __auto_type tokens = &workspace->scratch.models.tokens;
    if (count_tokens(workspace, pre_token) && tokens->data[tokens->count - 1].id == MODEL(workspace)->unknown_id)
        tokens->data[tokens->count - 1].end = (uint32_t)end;
    else append_token(workspace, MODEL(workspace)->unknown_id, start, end);
}
