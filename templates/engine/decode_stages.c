/* The semantics of each kind of decoder stage. A stage receives tokens and pushes tokens to the next one. */
#include "engine/decoder.h"
#include "engine/utf8.h"

#define UTF8_LITERAL(text) \
    { (const uint8_t *)(text), sizeof(text) - 1 }
static const ByteSlice empty_text = UTF8_LITERAL(""), space_text = UTF8_LITERAL(" "),
                       replacement_text = UTF8_LITERAL("\xEF\xBF\xBD"),
                       space_symbol_text = UTF8_LITERAL("\xE2\x96\x81");

static bool has_byte_prefix(const uint8_t *text, size_t length, ByteSlice prefix) {
    return length >= prefix.length &&
           (!prefix.length || (*text == *prefix.bytes && !memcmp(text, prefix.bytes, prefix.length)));
}

static bool is_valid_utf8(const uint8_t *text, size_t length) {
    int width = 1;
    uint32_t c;
    for (size_t k = 0; width > 0 && k < length; k += (size_t)width) width = read_utf8(text + k, length - k, &c);
    return width > 0;
}

static void append_bytes(const DecodeCall *call, ByteList *out, const uint8_t *bytes, size_t length) {
    EXTEND(call->memory, *out, bytes, length);
}

/* An empty pattern matches before and after every character. */
static void append_replaced_text(const DecodeCall *call, ByteList *out, const uint8_t *text, size_t length,
                                 ByteSlice pattern, ByteSlice content) {
    size_t copied = 0;
    for (size_t k = 0; k + pattern.length <= length; k++) {
        if (!has_byte_prefix(text + k, length - k, pattern) || (k < length && is_utf8_continuation(text[k]))) continue;
        append_bytes(call, out, text + copied, k - copied);
        append_bytes(call, out, content.bytes, content.length);
        copied = k + pattern.length;
        if (pattern.length) k = copied - 1;
    }
    append_bytes(call, out, text + copied, length - copied);
}

static void append_valid_utf8(const DecodeCall *call, ByteList *out, const uint8_t *text, size_t length) {
    uint8_t *end = RESERVE(call->memory, *out, replacement_text.length * length);
    out->count += replace_invalid_utf8(end, text, length);
}

static void append_rewritten_text(const DecodeCall *call, ByteList *out, const DecodeStage *stage, const uint8_t *token,
                                  size_t length) {
    Text text = call->tokenizer->kernel->rewrite_text(call->workspace, (InputText){token, length, TEXT_UTF8},
                                                      stage->rewrite, stage->rewrite_count);
    RESERVE(call->memory, *out, 4 * text.length);
    for (size_t k = 0; k < text.length; k++) out->count += write_utf8(out->data + out->count, text.chars[k]);
}

/* Rewrites each run of valid UTF-8 separately, and copies the bytes between them. Invalid bytes reach this stage only
 * in OUTPUT_BYTES and OUTPUT_TOKEN_BYTES. */
static void append_rewritten_bytes(const DecodeCall *call, ByteList *out, const DecodeStage *stage,
                                   const uint8_t *token, size_t length) {
    size_t start = 0;
    for (size_t offset = 0; offset < length;) {
        int width = read_utf8(token + offset, length - offset, &(uint32_t){0});
        if (width < 0) {
            if (start < offset) append_rewritten_text(call, out, stage, token + start, offset - start);
            append_bytes(call, out, token + offset, (size_t)-width);
            start = offset + (size_t)-width;
        }
        offset += (size_t)(width < 0 ? -width : width);
    }
    if (start < length || !length) append_rewritten_text(call, out, stage, token + start, length - start);
}

/* Inverts the byte-level alphabet. A token with a character outside that alphabet is copied unchanged. */
static void append_byte_level_bytes(const DecodeCall *call, ByteList *out, const uint8_t *token, size_t length) {
    uint8_t *bytes = RESERVE(call->memory, *out, length);
    size_t count = 0;
    for (size_t k = 0; k < length;) {
        uint32_t c;
        int width = read_utf8(token + k, length - k, &c);
        int byte = width > 0 && c < 0x200 ? MODEL(call->tokenizer)->char_bytes[c] : -1;
        if (byte < 0) {
            append_bytes(call, out, token, length);
            return;
        }
        bytes[count++] = (uint8_t)byte, k += (size_t)width;
    }
    out->count += count;
}

static int parse_hex_digit(uint8_t c) {
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 32) >= 'a' && (c | 32) <= 'f' ? (c | 32) - 'a' + 10 : -256;
}

/* Returns the byte that <0xNN> stands for, or a negative number. The reference's parser also accepts a plus sign. */
static int parse_byte_token(const uint8_t *token, size_t length) {
    if (length != 6 || memcmp(token, "<0x", 3) || token[5] != '>') return -1;
    return (token[3] == '+' ? 0 : 16 * parse_hex_digit(token[3])) + parse_hex_digit(token[4]);
}

static void push_byte_list(const DecodeCall *call, size_t stage_index, const ByteList *list) {
    push_token(call, stage_index, list->count ? list->data : empty_text.bytes, list->count);
}

static void push_replacement(const DecodeCall *call, size_t stage_index) {
    push_token(call, stage_index, replacement_text.bytes, replacement_text.length);
}

/* One invalid byte turns every byte of its run into U+FFFD, so a run stays pending until it ends. */
static void flush_byte_run(const DecodeCall *call, size_t stage_index) {
    DecodeState *state = call->decoder->stages + stage_index;
    size_t length = state->pending.count;
    if (!length) return;
    bool is_kept = call->decoder->mode != OUTPUT_TEXT || is_valid_utf8(state->pending.data, length);
    size_t kept_length = is_kept ? length : state->prompt_length;
    if (kept_length) push_token(call, stage_index + 1, state->pending.data, kept_length);
    for (size_t k = kept_length; k < length; k++) push_replacement(call, stage_index + 1);
    state->pending.count = state->prompt_length = 0;
}

/* DECODE_SUFFIX: `separator` replaces the end-of-word suffix of the pending token. */
static void flush_suffixed_token(const DecodeCall *call, size_t stage_index, ByteSlice separator) {
    DecodeState *state = call->decoder->stages + stage_index;
    state->output.count = 0;
    append_replaced_text(call, &state->output, state->pending.data, state->pending.count,
                         MODEL(call->tokenizer)->decoder[stage_index].pattern, separator);
    push_byte_list(call, stage_index + 1, &state->output);
}

/* Returns how many copies of `pattern` it removed. */
static size_t strip_token_start(const uint8_t **token, size_t *length, ByteSlice pattern, size_t max_count) {
    size_t count = 0;
    for (; count < max_count && has_byte_prefix(*token, *length, pattern); count++)
        *token += pattern.length, *length -= pattern.length;
    return count;
}

static void strip_token_end(const uint8_t *token, size_t *length, ByteSlice pattern, size_t max_count) {
    for (; max_count && *length >= pattern.length; max_count--, *length -= pattern.length)
        if (!has_byte_prefix(token + *length - pattern.length, pattern.length, pattern)) break;
}

void push_token(const DecodeCall *call, size_t stage_index, const uint8_t *token, size_t length) {
    const Model *model = MODEL(call->tokenizer);
    if (stage_index >= model->decoder_count) {
        append_bytes(call, &call->decoder->output, token, length);
        return;
    }
    const DecodeStage *stage = model->decoder + stage_index;
    DecodeState *state = call->decoder->stages + stage_index;
    ByteList *out = &state->output;
    bool is_first = !state->is_started;
    state->is_started = true;
    out->count = 0;
    switch (stage->kind) {
    case DECODE_JOIN:
        if (!is_first) append_bytes(call, out, space_text.bytes, 1);
        append_bytes(call, out, token, length);
        break;
    case DECODE_WORDPIECE:
        if (!is_first && !strip_token_start(&token, &length, stage->pattern, 1))
            append_bytes(call, out, space_text.bytes, 1);
        append_bytes(call, out, token, length);
        break;
    case DECODE_REPLACE_TEXT: append_replaced_text(call, out, token, length, stage->pattern, stage->content); break;
    case DECODE_METASPACE:
        append_replaced_text(call, out, token, length, stage->pattern, is_first ? stage->content : space_text);
        break;
    case DECODE_BYTE_LEVEL: append_byte_level_bytes(call, out, token, length); break;
    case DECODE_REWRITE: append_rewritten_bytes(call, out, stage, token, length); break;
    case DECODE_REPLACE_INVALID_UTF8:
        (call->decoder->mode == OUTPUT_TEXT ? append_valid_utf8 : append_bytes)(call, out, token, length);
        break;
    case DECODE_STRIP:
        if (!state->is_past_text_start) {
            strip_token_start(&token, &length, stage->pattern, stage->leading_strip_count);
            strip_token_end(token, &length, stage->pattern, stage->trailing_strip_count);
        }
        append_bytes(call, out, token, length);
        break;
    case DECODE_STRIP_OUTPUT:
        if (!state->is_past_text_start)
            state->stripped_count +=
                strip_token_start(&token, &length, stage->pattern, stage->leading_strip_count - state->stripped_count);
        state->is_past_text_start |= length > 0;
        append_bytes(call, out, token, length);
        break;
    case DECODE_DROP_EMPTY:
        if (length) push_token(call, stage_index + 1, token, length);
        return;
    case DECODE_COLLAPSE_REPEATS:
    case DECODE_SUFFIX:
        if (stage->kind == DECODE_SUFFIX && !is_first) flush_suffixed_token(call, stage_index, space_text);
        if (stage->kind == DECODE_COLLAPSE_REPEATS &&
            (is_first || length != state->pending.count || memcmp(token, state->pending.data, length)))
            push_token(call, stage_index + 1, token, length);
        state->pending.count = 0;
        append_bytes(call, &state->pending, token, length);
        return;
    case DECODE_BYTE_FALLBACK:
        if (parse_byte_token(token, length) >= 0) {
            APPEND(call->memory, state->pending, (uint8_t)parse_byte_token(token, length));
            return;
        }
        flush_byte_run(call, stage_index);
        push_token(call, stage_index + 1, token, length);
        return;
    case DECODE_FUSE: append_bytes(call, &state->pending, token, length); return;
    }
    push_byte_list(call, stage_index + 1, out);
}

/* SentencePiece outputs one U+FFFD for each invalid byte, so only an incomplete character has to stay pending. An
 * invalid last byte stays too: its output depends on the mode, so it must not leave the stages idle and be cached. */
static void flush_piece_bytes(const DecodeCall *call, bool is_final) {
    ByteList *pending = &call->decoder->stages[0].pending;
    size_t offset = 0;
    while (offset < pending->count) {
        uint32_t c;
        size_t remaining = pending->count - offset;
        int width = read_utf8(pending->data + offset, remaining, &c);
        if (width < 0 && !is_final && (size_t)-width == remaining) break;
        size_t length = width < 0 ? 1 : (size_t)width;
        if (width < 0 && call->decoder->mode == OUTPUT_TEXT) push_replacement(call, 1);
        else push_token(call, 1, pending->data + offset, length);
        offset += length;
    }
    if (offset) memmove(pending->data, pending->data + offset, pending->count -= offset);
}

/* DECODE_SENTENCEPIECE, which is always the first stage. */
void push_piece(const DecodeCall *call, ByteSlice piece, uint32_t piece_type) {
    const DecodeStage *stage = MODEL(call->tokenizer)->decoder;
    DecodeState *state = call->decoder->stages;
    if (piece_type == PIECE_BYTE) {
        APPEND(call->memory, state->pending, (uint8_t)parse_byte_token(piece.bytes, piece.length));
        state->is_past_text_start = true;
        flush_piece_bytes(call, false);
        return;
    }
    flush_piece_bytes(call, true);
    if (piece_type == PIECE_CONTROL) return;
    size_t length = piece.length;
    if (!state->is_past_text_start && stage->flags & (ADD_DUMMY_PREFIX | SPACES_COLLAPSE) &&
        strip_token_start(&piece.bytes, &length, space_symbol_text, 1))
        state->is_past_text_start = !(stage->flags & SPACES_COLLAPSE);
    state->output.count = 0;
    if (piece_type == PIECE_UNKNOWN) append_bytes(call, &state->output, stage->content.bytes, stage->content.length);
    else append_replaced_text(call, &state->output, piece.bytes, length, space_symbol_text, space_text);
    state->is_past_text_start |= state->output.count > 0;
    push_byte_list(call, 1, &state->output);
}

/* For OUTPUT_TOKEN_BYTES, the stages start as they are in the middle of a text. A stage after DECODE_FUSE sees the
 * whole text as one token, so there it is the first token, but its ends are not to be stripped. */
void reset_stages(const DecodeCall *call) {
    const Model *model = MODEL(call->tokenizer);
    bool is_mid_text = call->decoder->mode == OUTPUT_TOKEN_BYTES, is_fused = false;
    for (size_t k = 0; k < model->decoder_count; k++) {
        uint32_t kind = model->decoder[k].kind;
        DecodeState *state = call->decoder->stages + k;
        state->pending.count = state->stripped_count = state->prompt_length = 0;
        state->is_started = is_mid_text && !is_fused && kind != DECODE_SUFFIX && kind != DECODE_COLLAPSE_REPEATS;
        state->is_past_text_start = is_mid_text && (is_fused || kind != DECODE_STRIP);
        is_fused |= kind == DECODE_FUSE;
    }
}

void flush_stages(const DecodeCall *call) {
    const Model *model = MODEL(call->tokenizer);
    for (size_t k = 0; k < model->decoder_count; k++) {
        DecodeState *state = call->decoder->stages + k;
        uint32_t kind = model->decoder[k].kind;
        if (kind == DECODE_SENTENCEPIECE) flush_piece_bytes(call, true);
        if (kind == DECODE_BYTE_FALLBACK) flush_byte_run(call, k);
        if (kind == DECODE_SUFFIX && state->is_started)
            flush_suffixed_token(call, k, call->decoder->mode == OUTPUT_TOKEN_BYTES ? space_text : empty_text);
        if (kind == DECODE_FUSE) push_byte_list(call, k + 1, &state->pending);
    }
}

bool are_stages_idle(const DecodeCall *call) {
    const Model *model = MODEL(call->tokenizer);
    for (size_t k = 0; k < model->decoder_count; k++) {
        const DecodeState *state = call->decoder->stages + k;
        switch (model->decoder[k].kind) {
        case DECODE_JOIN:
        case DECODE_METASPACE:
        case DECODE_WORDPIECE:
            if (!state->is_started) return false;
            break;
        case DECODE_STRIP_OUTPUT:
        case DECODE_SENTENCEPIECE:
            if (!state->is_past_text_start) return false;
            break;
        case DECODE_COLLAPSE_REPEATS:
        case DECODE_SUFFIX:
        case DECODE_FUSE: return false;
        }
        if (state->pending.count) return false;
    }
    return true;
}

void mark_pending_as_prompt(const DecodeCall *call) {
    const Model *model = MODEL(call->tokenizer);
    for (size_t k = 0; k < model->decoder_count; k++) {
        DecodeState *state = call->decoder->stages + k;
        if (model->decoder[k].kind != DECODE_BYTE_FALLBACK) continue;
        size_t length = state->pending.count - count_incomplete_bytes(&state->pending);
        state->prompt_length = is_valid_utf8(state->pending.data, length) ? length : 0;
    }
}

ByteList preview_output(const DecodeCall *call) {
    DecodeCall preview = make_decode_call(call->tokenizer, call->workspace, call->skip_special_tokens);
    start_decoding(&preview, call->decoder->mode);
    for (size_t k = 0; k < MODEL(call->tokenizer)->decoder_count; k++) {
        const DecodeState *state = call->decoder->stages + k;
        DecodeState *copy = preview.decoder->stages + k;
        *copy = (DecodeState){copy->pending,        copy->output,      state->stripped_count,
                              state->prompt_length, state->is_started, state->is_past_text_start};
        append_bytes(&preview, &copy->pending, state->pending.count ? state->pending.data : empty_text.bytes,
                     state->pending.count - count_incomplete_bytes(&state->pending));
    }
    ByteList *output = &preview.decoder->output;
    append_bytes(&preview, output, call->decoder->output.data, call->decoder->output.count);
    flush_stages(&preview);
    output->count -= count_incomplete_bytes(output);
    return *output;
}
