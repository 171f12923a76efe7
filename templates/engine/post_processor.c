#include "engine/post_processor.h"

#include "engine/utf8.h"
#include "engine/vocabulary.h"

typedef struct {
    uint32_t leading, trailing;
    bool is_past_leading;
} OuterSpaces;

static void count_outer_space(const Model *model, OuterSpaces *spaces, uint32_t c) {
    bool is_space = c == model->byte_chars[' '] || get_char_value(model->char_properties, c) & CHAR_PROPERTY_SPACE;
    spaces->is_past_leading |= !is_space;
    spaces->leading += !spaces->is_past_leading;
    spaces->trailing = is_space ? spaces->trailing + 1 : 0;
}

Span trim_token_span(const Tokenizer *tokenizer, uint32_t id, const TokenAlignment *alignment,
                     const uint32_t *token_texts, bool is_first) {
    const Model *model = MODEL(tokenizer);
    OuterSpaces spaces = {0};
    for (size_t k = 0; k < alignment->text_length; k++)
        count_outer_space(model, &spaces, token_texts[alignment->text_offset + k]);
    ByteSlice token = alignment->text_length ? (ByteSlice){0} : get_model_token(model, id);
    for (uint32_t k = 0, c; k < token.length; count_outer_space(model, &spaces, c))
        k += (uint32_t)read_utf8(token.bytes + k, token.length - k, &c);

    Span span = alignment->span;
    const uint32_t *keeps_prefix_space =
        get_overlay_data(tokenizer->overlay, tokenizer->overlay->trim_step_flags_offset);
    for (size_t trim = 0; trim < tokenizer->overlay->trim_count; trim++) {
        bool keeps_space = keeps_prefix_space[trim] && spaces.leading == 1 && (is_first || !span.start);
        if (spaces.leading)
            span.start = (uint32_t)min_size((size_t)span.start + (keeps_space ? 0 : spaces.leading), span.end);
        if (spaces.trailing && span.end >= spaces.trailing)
            span.end = (uint32_t)max_size(span.end - spaces.trailing, span.start);
    }
    return span;
}
