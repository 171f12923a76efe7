#include "engine/vocabulary.h"

const AddedToken *find_added_token(const Overlay *overlay, uint32_t id) {
    const AddedToken *token = get_added_tokens(overlay);
    for (size_t remaining = overlay->token_count; remaining > 1; remaining -= remaining / 2)
        token += token[remaining / 2].id <= id ? remaining / 2 : 0;
    return overlay->token_count && token->id == id ? token : NULL;
}

ByteSlice get_token_text(const Tokenizer *tokenizer, uint32_t id) {
    const AddedToken *added = find_added_token(tokenizer->overlay, id);
    return added ? get_overlay_text(tokenizer->overlay, added->normalized_content)
                 : get_model_token(MODEL(tokenizer), id);
}

static int compare_byte_slices(ByteSlice a, ByteSlice b) {
    int order = memcmp(a.bytes, b.bytes, min_size(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

INLINE uint32_t search_sorted_tokens(const void *owner, const uint32_t *sorted, size_t count, ByteSlice token,
                                     ByteSlice (*get_text)(const void *, uint32_t)) {
    for (size_t low = 0; low < count;) {
        size_t middle = (low + count) / 2;
        int order = compare_byte_slices(get_text(owner, sorted[middle]), token);
        if (!order) return sorted[middle];
        if (order < 0) low = middle + 1;
        else count = middle;
    }
    return NO_ID;
}

static ByteSlice get_model_entry_text(const void *model, uint32_t id) { return get_model_token(model, id); }

static ByteSlice get_added_content(const void *overlay, uint32_t index) {
    return get_overlay_text(overlay, get_added_tokens(overlay)[index].content);
}

uint32_t find_model_token_id(const Model *model, ByteSlice token) {
    return search_sorted_tokens(model, model->ids_by_text, model->token_count, token, get_model_entry_text);
}

uint32_t find_token_id(const Tokenizer *tokenizer, ByteSlice token) {
    const Overlay *overlay = tokenizer->overlay;
    uint32_t index = search_sorted_tokens(overlay, get_overlay_data(overlay, overlay->content_order_offset),
                                          overlay->token_count, token, get_added_content);
    return index != NO_ID ? get_added_tokens(overlay)[index].id : find_model_token_id(MODEL(tokenizer), token);
}
