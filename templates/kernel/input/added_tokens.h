/* Finds added tokens: leftmost, then longest. A nibble filter on a token's first two characters rejects most positions,
 * a vector at a time, and a trie confirms the rest. */
#pragma once
#include "kernel/input/special_policy.h"
#include "kernel/input/transcode.h"
#include "kernel/normalizer/normalize.h"

/* A Teddy prefilter: the tokens are divided into eight buckets. Returns a bit for each bucket that may have a token
 * whose character number `position` has the lane's low byte. */
INLINE Bytes get_token_buckets(const Matcher *matcher, size_t position, Bytes low_bytes) {
    return look_up_bytes(matcher->nibbles[2 * position], 16, low_bytes & 15) &
           look_up_bytes(matcher->nibbles[2 * position + 1], 16, low_bytes >> 4);
}

INLINE Bytes load_low_bytes(InputText text, size_t offset) {
    if (text.encoding == TEXT_LATIN1) return load_bytes((const uint8_t *)text.data + offset);
    return text.encoding == TEXT_UCS2 ? get_unit_low_bytes((const uint16_t *)text.data + offset)
                                      : get_char_low_bytes((const uint32_t *)text.data + offset);
}

/* Returns a bit for each of LANES positions where a token might start. `text` needs padding. */
INLINE uint64_t find_token_candidates(const Matcher *matcher, InputText text, size_t offset) {
    Bytes buckets = get_token_buckets(matcher, 0, load_low_bytes(text, offset));
    if (text.encoding != TEXT_LATIN1 && LIKELY(!get_nonzero_bits(buckets))) return 0;
    return get_nonzero_bits(buckets & get_token_buckets(matcher, 1, load_low_bytes(text, offset + 1)));
}

typedef struct {
    const AddedToken *token;
    size_t start, end;
    uint32_t node; /* of the trie, at `end` */
} TokenMatch;

/* Returns the longest added token at `match.start`, by resuming the trie walk at `match.end`. */
INLINE TokenMatch extend_match(const Overlay *overlay, const Matcher *matcher, InputText text, TokenMatch match) {
    const AddedToken *tokens = get_overlay_data(overlay, overlay->tokens_offset);
    uint32_t node = match.node;
    for (size_t index = match.end; index < text.length;) {
        const MatcherEdge *edge =
            find_matcher_edge(overlay, matcher, node, get_code_unit(text.data, text.encoding, index++));
        if (!(node = edge->child)) break;
        if (edge->token) match = (TokenMatch){tokens + edge->token - 1, match.start, index, node};
    }
    return match;
}

INLINE TokenMatch match_longest_token(const Overlay *overlay, const Matcher *matcher, InputText text, size_t start) {
    return extend_match(overlay, matcher, text, (TokenMatch){.start = start, .end = start});
}

enum { RECENT_MATCH_COUNT = 8 };

/* Earlier matches in one text. A prompt repeats a few tokens, and comparing with one is faster than walking the trie.
 */
typedef struct {
    unsigned used_slots; /* a bit for each */
    TokenMatch slots[RECENT_MATCH_COUNT];
} RecentMatches;

typedef struct {
    Workspace *workspace;
    const Matcher *matcher;
    Text text;
    TextBounds bounds;
    bool is_raw;      /* character `index` is at `bounds.start + index` in the caller's text */
    bool needs_spans; /* set if the policy needed a position that is not known; the matches are then not valid */
} TokenSearch;

INLINE bool is_adjacent_to_word_char(const Model *model, Text text, TokenMatch match) {
    return (match.start && get_char_value(model->char_properties, text.chars[match.start - 1]) & CHAR_PROPERTY_WORD) ||
           (match.end < text.length &&
            get_char_value(model->char_properties, text.chars[match.end]) & CHAR_PROPERTY_WORD);
}

/* Applies the policy to a control token, and throws STATUS_SPECIAL_TOKEN under SPECIAL_ERROR. */
static bool allows_control_token(TokenSearch *search, TokenMatch match) {
    const Request *request = &search->workspace->request;
    const Span *spans = search->text.spans;
    if (!request->trusted_count && request->special == SPECIAL_TEXT) return false;
    search->needs_spans |= !spans && !search->is_raw;
    if (search->needs_spans) return false;
    SourceRange source = spans ? get_source_range(search->text, match.start, match.end)
                               : (SourceRange){search->bounds.start + match.start, search->bounds.start + match.end};
    if (is_token_trusted(request, source, match.token)) return true;
    /* With SPECIAL_ERROR, the model may produce a control token at a lower position, which only the slow path locates.
     */
    if (spans) report_control_token(search->workspace, spans[match.start].start, match.token->id);
    else search->needs_spans = request->special == SPECIAL_ERROR;
    return false;
}

INLINE TokenMatch match_with_recent(const TokenSearch *search, RecentMatches *recent, size_t start) {
    const uint32_t *chars = search->text.chars;
    size_t remaining = search->text.length - start;
    /* Control tokens tend to share their first two characters. */
    size_t slot = remaining < 4 ? 0 : (chars[start + 2] + chars[start + 3]) % RECENT_MATCH_COUNT;
    TokenMatch match = {.start = start, .end = start}, *earlier = recent->slots + slot;
    if (recent->used_slots >> slot & 1) {
        size_t length = earlier->end - earlier->start;
        if (length <= remaining && !memcmp(chars + start, chars + earlier->start, length * sizeof *chars))
            match = (TokenMatch){earlier->token, start, start + length, earlier->node};
    }
    match = extend_match(search->workspace->overlay, search->matcher,
                         (InputText){chars, search->text.length, TEXT_UCS4}, match);
    if (match.token) *earlier = match, recent->used_slots |= 1u << slot;
    return match;
}

/* Returns the longest token at `start` that its flags and the special-token policy permit, if any. Its `end` is where
 * the search resumes, even if there is none. */
static TokenMatch match_permitted_token(TokenSearch *search, RecentMatches *recent, size_t start) {
    const Workspace *workspace = search->workspace;
    for (TokenMatch match = match_with_recent(search, recent, start);;) {
        if (!match.token) return (TokenMatch){.end = start + 1};
        uint32_t flags = match.token->flags;
        if (flags & ADDED_SINGLE_WORD && is_adjacent_to_word_char(MODEL(workspace), search->text, match))
            return (TokenMatch){.end = match.end};
        if (flags & ADDED_SPECIAL && workspace->request.special == SPECIAL_UNMATCHED)
            return (TokenMatch){.end = match.end};
        if (!(flags & ADDED_CONTROL) || !restricts_control_tokens(&workspace->request) ||
            allows_control_token(search, match))
            return match;
        match = match_longest_token(workspace->overlay, search->matcher,
                                    (InputText){search->text.chars, match.end - 1, TEXT_UCS4}, start);
    }
}

INLINE TextBounds get_run_bounds(Text text, TextBounds bounds, size_t start, size_t end) {
    size_t position = text.spans && start < end ? text.spans[start].start : bounds.start + start;
    return (TextBounds){bounds.starts_text_run || start, bounds.ends_text_run || end < text.length, position};
}

/* Reports the tokens and the text runs between them, in order. As in the reference, the spaces that `rstrip` adds to a
 * token are still searched. */
INLINE void split_at_added_tokens(TokenSearch *search, void *context, void (*on_run)(void *context, Text, TextBounds),
                                  void (*on_token)(void *context, Text, uint32_t id)) {
    const Model *model = MODEL(search->workspace);
    const Text text = search->text;
    size_t reported_end = 0, resume_offset = 0, spaces_end = 0;
    RecentMatches recent;
    recent.used_slots = 0;
    for (size_t offset = 0; has_tokens(search->matcher) && offset < text.length; offset += LANES) {
        uint64_t mask = find_token_candidates(search->matcher, (InputText){text.chars, text.length, TEXT_UCS4}, offset);
        for (; UNLIKELY(mask); mask &= mask - 1) {
            size_t start = offset + (size_t)__builtin_ctzll(mask);
            if (start < resume_offset || start >= text.length) continue;
            TokenMatch match = match_permitted_token(search, &recent, start);
            size_t end = resume_offset = match.end;
            if (!match.token) continue;
            if (match.token->flags & ADDED_LSTRIP)
                for (start = max_size(start, reported_end);
                     start > reported_end && is_space(model, text.chars[start - 1]);)
                    start--;
            if (match.token->flags & ADDED_RSTRIP) {
                for (end = max_size(end, spaces_end); end < text.length && is_space(model, text.chars[end]);) end++;
                spaces_end = end;
            }
            if (reported_end < start)
                on_run(context, slice_text(text, reported_end, start),
                       get_run_bounds(text, search->bounds, reported_end, start));
            if (start < end) on_token(context, slice_text(text, start, end), match.token->id);
            reported_end = end;
        }
    }
    if (reported_end < text.length)
        on_run(context, slice_text(text, reported_end, text.length),
               get_run_bounds(text, search->bounds, reported_end, text.length));
}
