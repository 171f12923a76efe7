/* Tokens by id, and ids by token. Added tokens take precedence over the model's own. */
#pragma once
#include "engine/tokenizer.h"

/* `bytes` is null if there is no such id. */
INLINE ByteSlice get_model_token(const Model *model, uint32_t id) {
    if (id >= model->id_count || !model->piece_types[id]) return (ByteSlice){0};
    const uint32_t *bounds = model->token_text_bounds + id;
    return (ByteSlice){model->token_texts + bounds[0], bounds[1] - bounds[0]};
}

/* Sorted by id. */
INLINE const AddedToken *get_added_tokens(const Overlay *overlay) {
    return get_overlay_data(overlay, overlay->tokens_offset);
}

const AddedToken *find_added_token(const Overlay *overlay, uint32_t id);
ByteSlice get_token_text(const Tokenizer *tokenizer, uint32_t id);

/* These return NO_ID if there is no such token. */
uint32_t find_model_token_id(const Model *model, ByteSlice token);
uint32_t find_token_id(const Tokenizer *tokenizer, ByteSlice token);
