/* Applies the post-processor's template, such as `[CLS] $A [SEP]`, to the rows of a finished call. It copies nothing: a
 * row is visited as runs of ids. compiled_package/post_processor.py compiles the template. */
#pragma once
#include "engine/encode_call.h"

INLINE const TemplateItem *get_template_items(const Overlay *overlay, const Template *template) {
    return get_overlay_data(overlay, template->items_offset);
}

INLINE size_t get_row_length(const EncodeCall *call, size_t row) {
    const TemplateItem *item = get_template_items(call->tokenizer->overlay, call->template);
    size_t length = 0;
    for (const TemplateItem *end = item + call->template->item_count; item < end; item++)
        length += item->id < ITEM_FIRST ? 1 : get_row_sequences(call, row)[item->id - ITEM_FIRST].kept_count;
    return length;
}

/* Calls `visit` for each contiguous run of a row's ids, in order. */
INLINE void visit_row(const EncodeCall *call, size_t row, void *context,
                      void (*visit)(void *context, const uint32_t *ids, size_t count, uint32_t type)) {
    const TemplateItem *item = get_template_items(call->tokenizer->overlay, call->template);
    for (const TemplateItem *end = item + call->template->item_count; item < end; item++) {
        if (item->id < ITEM_FIRST) {
            visit(context, &item->id, 1, item->type);
            continue;
        }
        Sequence sequence = get_row_sequences(call, row)[item->id - ITEM_FIRST];
        for (const Partition *partition = get_partition(call, sequence.first_partition); sequence.kept_count;
             partition++) {
            size_t skipped = min_size(sequence.skipped_count, partition->count);
            size_t count = min_size(sequence.kept_count, partition->count - skipped);
            const uint32_t *ids = call->workspaces[partition->worker_index]->scratch.output.ids.data;
            if (count) visit(context, ids + partition->first_id + skipped, count, item->type);
            sequence.skipped_count -= skipped, sequence.kept_count -= count;
        }
    }
}

/* Applies the post-processor's trim_offsets: returns the token's span without its leading and trailing spaces.
 * `token_texts` is the array that the alignment's `text_offset` indexes. */
Span trim_token_span(const Tokenizer *tokenizer, uint32_t id, const TokenAlignment *alignment,
                     const uint32_t *token_texts, bool is_first);
