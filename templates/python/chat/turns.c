/* Divides a conversation into the turns that max_length may drop. */
#include "python/chat/request.h"

/* Some APIs send a tool's result as a content part of a user's message. */
static bool is_tool_result(Renderer *renderer, Value message) {
    Value content = get_field(renderer, message, "content");
    for (size_t index = 0; is_array(content) && index < content.count; index++)
        if (equals_ascii(renderer, get_field(renderer, content.items[index], "type"), "tool_result")) return true;
    if (content.type == VALUE_STRING &&
        has_affix(renderer, content, make_ascii_string(renderer, "<tool_response>"), SIDE_LEFT))
        return true;
    return get_field(renderer, message, "tool_call_id").type || has_role(renderer, message, "tool") ||
           has_role(renderer, message, "ipython") || has_role(renderer, message, "function");
}

/* A turn starts at a user's message, unless that would separate a tool call from its result. */
IndexVector find_turn_starts(Renderer *renderer, Value messages) {
    IndexVector starts = {0};
    size_t index = 0, call_index = 0;
    while (index < messages.count && (has_role(renderer, messages.items[index], "system") ||
                                      has_role(renderer, messages.items[index], "developer")))
        index++;
    PUSH(renderer, starts, index);
    Dict *call_indexes = make_dict(renderer, 0); /* by the call's id */
    for (bool has_pending_call = false; index < messages.count; index++) {
        Value message = messages.items[index], calls = get_field(renderer, message, "tool_calls");
        if (is_tool_result(renderer, message)) {
            Value call_id = get_field(renderer, message, "tool_call_id");
            Value *matching_index = call_id.type == VALUE_STRING ? find_entry(renderer, call_indexes, call_id) : NULL;
            size_t first_index = matching_index ? (size_t)matching_index->integer : call_index;
            while (starts.count > 1 && starts.items[starts.count - 1] > first_index) starts.count--;
            has_pending_call = false;
        } else if (has_role(renderer, message, "assistant")) {
            call_index = index, has_pending_call = is_truthy(renderer, calls);
            /* Gemma 4's messages hold their own results. */
            has_pending_call &= !is_truthy(renderer, get_field(renderer, message, "tool_responses"));
            for (size_t position = 0; is_array(calls) && position < calls.count; position++) {
                Value call_id = get_field(renderer, calls.items[position], "id");
                if (call_id.type == VALUE_STRING)
                    set_entry(renderer, call_indexes, call_id, make_integer((int64_t)index));
            }
        } else if (index > starts.items[0] && !has_pending_call && has_role(renderer, message, "user")) {
            PUSH(renderer, starts, index);
        }
    }
    return starts;
}

Value drop_messages(Renderer *renderer, Value messages, Interval dropped) {
    Value kept = make_array(renderer, VALUE_LIST, messages.count - (dropped.end - dropped.start));
    memcpy(kept.items, messages.items, dropped.start * sizeof(Value));
    memcpy(kept.items + dropped.start, messages.items + dropped.end, (messages.count - dropped.end) * sizeof(Value));
    return kept;
}
