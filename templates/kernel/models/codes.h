/* Translates pre-tokens into the alphabet of the model's trie. No trie edge has the code 0, so that ends every walk. */
#pragma once
#include "kernel/models/tokens.h"
#include "kernel/tables/trie.h"

/* Fills `codes`, with a zero after its end. */
INLINE uint32_t *translate_chars(Workspace *workspace, const uint32_t *chars, size_t length) {
    const CharMap map = MODEL(workspace)->trie.codes;
    uint32_t *codes = SCRATCH_REUSE(models.codes, length + 1);
    for (size_t index = 0; index < length; index++) codes[index] = get_char_value(map, chars[index]);
    codes[length] = 0;
    workspace->scratch.models.codes.count = length;
    return codes;
}

/* Fills `codes` with consecutive pre-tokens, each followed by a zero. Returns their length, zeros included. */
INLINE uint32_t translate_pre_tokens(Workspace *workspace, const PreToken *first, size_t count) {
    uint32_t length = get_batch_length(first, count);
    uint32_t *codes = translate_chars(workspace, get_pre_token_chars(workspace, first), length);
    for (const PreToken *pre_token = first; pre_token < first + count; pre_token++)
        codes[pre_token->text_offset + pre_token->length - first->text_offset] = 0;
    return length;
}
