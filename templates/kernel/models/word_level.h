/* The models that look up whole pre-tokens. */
#pragma once
#include "kernel/models/dictionary.h"

/* SentencePiece's word model splits before each space symbol itself. */
static void tokenize_word_level(Workspace *workspace, PreToken *pre_tokens, size_t count) {
    for (PreToken *pre_token = pre_tokens; pre_token < pre_tokens + count; pre_token++) {
        const uint32_t *chars = get_pre_token_chars(workspace, pre_token);
        begin_tokens(workspace, pre_token);
        for (size_t start = 0, end; start < pre_token->length; start = end) {
            end = MODEL(workspace)->is_sentencepiece ? start + 1 : pre_token->length;
            while (end < pre_token->length && chars[end] != SPACE_SYMBOL) end++;
            uint32_t id = find_in_dictionary(workspace, chars + start, end - start);
            if (id != NO_ID) append_token(workspace, id, start, end);
            else if (MODEL(workspace)->is_sentencepiece) append_sentencepiece_unknown(workspace, pre_token, start, end);
            else append_token(workspace, require_unknown_id(workspace), start, end);
        }
        end_tokens(workspace, pre_token);
    }
}
