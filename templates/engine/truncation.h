/* Divides a row's `max_text_id_count` between its one or two sequences, as the reference does. */
#pragma once
#include "engine/encode_call.h"

/* Reduces `kept_count` of the sequences. `second` may be null. */
INLINE Status apply_truncation(Sequence *first, Sequence *second, size_t max_text_id_count, Truncation truncation) {
    if (first->count + (second ? second->count : 0) <= max_text_id_count) return STATUS_OK;
    if (!max_text_id_count || (!second && truncation != TRUNCATE_ONLY_SECOND)) {
        first->kept_count = max_text_id_count;
        if (second) second->kept_count = 0;
    } else if (!second) {
        return STATUS_NO_SECOND_TEXT;
    } else if (truncation == TRUNCATE_LONGEST_FIRST) {
        Sequence *shorter = first->count > second->count ? second : first, *longer = shorter == first ? second : first;
        shorter->kept_count = min_size(shorter->count, max_text_id_count / 2);
        longer->kept_count = max_text_id_count - shorter->kept_count;
    } else {
        Sequence *truncated = truncation == TRUNCATE_ONLY_FIRST ? first : second;
        const Sequence *other = truncated == first ? second : first;
        if (other->count >= max_text_id_count) return STATUS_TOO_SHORT_TO_TRUNCATE;
        truncated->kept_count = max_text_id_count - other->count;
    }
    return STATUS_OK;
}
