/* The special-token policy: decides whether a range of the caller's text may yield a control token. */
#pragma once
#include "engine/workspace.h"

typedef struct {
    size_t start, end;
} SourceRange;

/* The source of the characters [start, end), widened to their neighbors' sources, so that it includes any characters
 * that the normalizer deleted or merged. */
INLINE SourceRange get_source_range(Text text, size_t start, size_t end) {
    return (SourceRange){min_size(text.spans[start].start, start ? text.spans[start - 1].end : SIZE_MAX),
                         max_size(text.spans[end - 1].end, end < text.length ? text.spans[end].start : 0)};
}

/* Whether adjacent ranges of at least `level` cover `source`. */
static bool is_range_trusted(const Request *request, SourceRange source, TrustLevel level, bool allows_interior) {
    if (!request->trusted_count) return false;
    const TrustedRange *range = request->trusted, *last = range + request->trusted_count - 1;
    for (size_t count = request->trusted_count; count > 1; count -= count / 2)
        range += range[count / 2].start <= source.start ? count / 2 : 0;
    if (range->start > source.start || range->level < level) return false;
    for (; range->end < source.end; range++) {
        bool is_allowed = range->level >= level || (allows_interior && range->level == TRUST_INTERIOR);
        if (!is_allowed || range == last || range[1].start != range->end) return false;
    }
    return range->level >= level;
}

static bool is_token_trusted(const Request *request, SourceRange source, const AddedToken *token) {
    return is_range_trusted(request, source, token->flags & ADDED_MARKUP ? TRUST_MARKUP : TRUST_ALL, true);
}

INLINE void report_control_token(Workspace *workspace, size_t position, uint32_t id) {
    if (workspace->request.special == SPECIAL_ERROR)
        throw_failure(&workspace->memory, STATUS_SPECIAL_TOKEN, position, id);
}

INLINE bool restricts_control_tokens(const Request *request) {
    return request->special == SPECIAL_TEXT || request->special == SPECIAL_ERROR;
}

/* Whether the model itself could produce a control token that the policy forbids. */
INLINE bool must_check_model_output(const Workspace *workspace) {
    return restricts_control_tokens(&workspace->request) && workspace->overlay->model_has_control_ids;
}
