/* The Precompiled normalizer of `tokenizers`: a grapheme of under six bytes is replaced whole by the shortest rule
 * that starts it, and any other is mapped character by character. */
#pragma once
#include "kernel/normalizer/charsmap.h"
#include "kernel/normalizer/rewriter.h"

enum { SHORT_GRAPHEME_BYTES = 5, ZERO_WIDTH_JOINER = 0x200D };

INLINE uint32_t get_grapheme_properties(const Rewriter *rewriter, size_t index) {
    return get_char_value(rewriter->stage->properties, rewriter->in.chars[index]);
}

/* Whether character `index` is in the grapheme of the previous one. Flag emoji are ignored: no short grapheme has one.
 */
static bool continues_grapheme_cluster(const Rewriter *rewriter, size_t index) {
    if (!index) return false;
    uint32_t before = get_grapheme_properties(rewriter, index - 1), after = get_grapheme_properties(rewriter, index);
    if ((before | after) & GRAPHEME_CONTROL)
        return rewriter->in.chars[index - 1] == '\r' && rewriter->in.chars[index] == '\n';
    if (after & GRAPHEME_EXTENDS || before & GRAPHEME_PREPENDS) return true;
    if (before << 3 & after & GRAPHEME_HANGUL_AFTER) return true;
    if (after & GRAPHEME_PICTOGRAPHIC && rewriter->in.chars[index - 1] == ZERO_WIDTH_JOINER) {
        for (index--; index && get_grapheme_properties(rewriter, index - 1) & GRAPHEME_IN_PICTOGRAPHIC;) index--;
        return index && get_grapheme_properties(rewriter, index - 1) & GRAPHEME_PICTOGRAPHIC;
    }
    if (!(after & GRAPHEME_CONSONANT)) return false;
    uint32_t between = 0;
    for (; index && get_grapheme_properties(rewriter, index - 1) & GRAPHEME_IN_CONJUNCT; index--)
        between |= get_grapheme_properties(rewriter, index - 1);
    return index && between & GRAPHEME_LINKER && get_grapheme_properties(rewriter, index - 1) & GRAPHEME_CONSONANT;
}

/* Returns the length of the short grapheme that starts at `start`, or 0 if there is none. */
static size_t measure_short_grapheme(const Rewriter *rewriter, size_t start) {
    size_t end = start + 1, bytes = get_utf8_width(rewriter->in.chars[start]);
    for (; end < rewriter->in.length && continues_grapheme_cluster(rewriter, end); end++)
        if ((bytes += get_utf8_width(rewriter->in.chars[end])) > SHORT_GRAPHEME_BYTES) return 0;
    return continues_grapheme_cluster(rewriter, start) ? 0 : end - start;
}

/* The reference records a deletion on the character before it. If there is none, all later spans shift by the deleted
 * length. If that character was inserted, it takes the span of the deleted one. */
static void apply_rule(Rewriter *rewriter, const uint8_t *replacement, size_t length) {
    size_t written = 0, source = rewriter->index - rewriter->span_lag;
    for (uint32_t c; (c = read_replacement_char(&replacement)); written++)
        append_char(rewriter, c, source + min_size(written, length - 1));
    size_t count = rewriter->out->chars.count;
    if (!count && !rewriter->context->keeps_spans_exact) rewriter->span_lag += length;
    else if (!written && count && rewriter->inserted_end == count && rewriter->in.spans)
        rewriter->out->spans.data[count - 1] = rewriter->in.spans[source];
    rewriter->context->has_span_lag |= rewriter->span_lag && !rewriter->context->bounds.ends_text_run;
    rewriter->inserted_end = written > length ? count : 0;
    rewriter->index += length;
}

static void handle_grapheme(Rewriter *rewriter) {
    size_t start = rewriter->index - (rewriter->index > rewriter->quick_mapped_start &&
                                      continues_grapheme_cluster(rewriter, rewriter->index));
    size_t length = measure_short_grapheme(rewriter, start);
    CharsmapMatch rule =
        length > 1 ? find_rule(rewriter->stage, rewriter->in.chars + start, length, 1) : (CharsmapMatch){0};
    if (rule.replacement) {
        if (start < rewriter->index) rewind_last_char(rewriter);
        apply_rule(rewriter, rule.replacement, length);
    } else if ((rule = find_rule(rewriter->stage, rewriter->in.chars + rewriter->index, 1, 1)).replacement) {
        apply_rule(rewriter, rule.replacement, 1);
    } else {
        append_char(rewriter, rewriter->in.chars[rewriter->index], rewriter->index - rewriter->span_lag);
        rewriter->index++;
    }
}
