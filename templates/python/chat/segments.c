/* Splits rendered text into segments whose ids do not depend on the text around them.
 *
 * The tokenizer first splits a text at its raw (unnormalized) added tokens, and then encodes each run between two of
 * them independently. So a text can be split just before such a token if the matcher is certain to find it there. */
#include "python/chat/call.h"

/* A segment ends at the first split point after some request content, or after this much of the template's text. */
enum { MIN_TEMPLATE_SEGMENT_LENGTH = 256 };

/* Returns the longest raw token at `offset` in `run`, or null if there is none or if it might reach request text. */
static const AddedToken *match_template_token(const Overlay *overlay, const TextRun *run, const TextRun *end,
                                              size_t offset) {
    const AddedToken *tokens = get_overlay_data(overlay, overlay->tokens_offset), *token = NULL;
    for (uint32_t node = 0; run < end; run++, offset = 0)
        for (; offset < run->length; offset++) {
            const MatcherEdge *edge = find_matcher_edge(overlay, &overlay->raw, node, get_char(*run, offset));
            if (!(node = edge->child)) return token;
            if (run->origin != ORIGIN_TEMPLATE) return NULL;
            if (edge->token) token = tokens + edge->token - 1;
        }
    return token;
}

/* The matcher reaches the token, because no added token contains `previous` followed by its first character. It accepts
 * the token, which is trusted and has no condition on its neighbors. And no neighboring token is affected by the split,
 * since one with rstrip or single_word treats a first character that is neither a space nor a word character like the
 * end. */
static bool is_split_point(const Tokenizer *tokenizer, const TextRun *run, const TextRun *end, size_t offset) {
    const Overlay *overlay = tokenizer->overlay;
    const uint8_t *pair_filter = get_overlay_data(overlay, overlay->added_token_pair_filter_offset);
    uint32_t first = get_char(*run, offset),
             previous = offset ? get_char(*run, offset - 1) : get_char(run[-1], run[-1].length - 1);
    if (pair_filter[hash_char_pair(previous, first, PAIR_TABLE_BITS)] & PAIR_INSIDE) return false;
    if (get_char_value(MODEL(tokenizer)->char_properties, first) & (CHAR_PROPERTY_SPACE | CHAR_PROPERTY_WORD))
        return false;
    const AddedToken *token = match_template_token(overlay, run, end, offset);
    return token && !(token->flags & (ADDED_LSTRIP | ADDED_SINGLE_WORD));
}

/* Returns the first split point in `run` at or after `offset`, or else its length, which `offset` is less than. */
static size_t find_split_point(const ChatCall *call, const TextRun *run, const TextRun *end, size_t offset) {
    const uint8_t *starts_token = call->state->starts_added_token, *bytes = run->data;
    for (size_t length = run->length; offset < length; offset++) {
        while (run->width == 1 && offset + 1 < length && !starts_token[bytes[offset]]) offset++;
        if (starts_token[get_char(*run, offset) & 0xFF] && is_split_point(&call->tokenizer->engine, run, end, offset))
            break;
    }
    return offset;
}

SegmentCursor start_segments(ChatCall *call, Value text) {
    const String *string = text.string;
    /* Each split adds one run. A run has one split after content, and one more for each minimum length. */
    size_t max_run_count = 2 * string->run_count;
    for (const TextRun *run = string->runs; run < string->runs + string->run_count; run++)
        max_run_count += run->origin == ORIGIN_TEMPLATE ? run->length / MIN_TEMPLATE_SEGMENT_LENGTH : 0;
    release_segments(call);
    return (SegmentCursor){string->runs, string->runs + string->run_count, 0,
                           ALLOCATE(&call->renderer, TextRun, max_run_count)};
}

void append_segment(ChatCall *call, SegmentCursor *cursor, bool takes_rest) {
    const TextRun *run = cursor->run, *end = cursor->end;
    TextRun *first = cursor->free_runs, *part = first;
    size_t start = cursor->offset, length = 0;
    for (size_t min_length = takes_rest ? SIZE_MAX : MIN_TEMPLATE_SEGMENT_LENGTH; run < end; run++, start = 0) {
        size_t stop = run->length;
        if (run->origin == ORIGIN_TEMPLATE && length + stop - start > min_length)
            stop = find_split_point(call, run, end, start + min_length - Py_MIN(length, min_length));
        if (stop > start) *part++ = slice_run(*run, start, stop), length += stop - start;
        if ((start = stop) < run->length) break;
        if (run->origin != ORIGIN_TEMPLATE && !(run->origin & ORIGIN_ROLE) && !takes_rest) min_length = 0;
    }
    *cursor = (SegmentCursor){run, end, start, part};
    PUSH(&call->renderer, call->segments,
         (Segment){.key = {call->options.special, call->salt, first, .run_count = (size_t)(part - first)},
                   .length = length});
}

void release_segments(ChatCall *call) {
    for (size_t index = 0; index < call->segments.count; index++)
        if (call->segments.items[index].entry) release_memo_entry(call->segments.items[index].entry);
    call->segments.count = 0;
}
