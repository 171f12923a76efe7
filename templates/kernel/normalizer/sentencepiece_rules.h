/* SentencePiece's normalizer: the longest rule at each position, and its treatment of spaces. */
#pragma once
#include "kernel/normalizer/charsmap.h"
#include "kernel/normalizer/rewriter.h"
#include "kernel/tables/trie.h"

enum { MAX_RULE_CANDIDATES = 32 };

/* Returns the rule at `rewriter->index`. Text with no replacement is copied. */
static CharsmapMatch find_next_rule(const Rewriter *rewriter) {
    const Stage *stage = rewriter->stage;
    const uint32_t *chars = rewriter->in.chars + rewriter->index;
    size_t remaining = rewriter->in.length - rewriter->index;
    size_t literal =
        stage->user_defined_pieces.nodes ? match_longest_key(&stage->user_defined_pieces, chars, remaining).length : 0;
    if (literal) return (CharsmapMatch){NULL, literal};
    CharsmapMatch rule = find_rule(stage, chars, remaining, MAX_RULE_CANDIDATES);
    return rule.replacement ? rule : (CharsmapMatch){NULL, 1};
}

static void apply_next_rule(Rewriter *rewriter) {
    CharsmapMatch rule = find_next_rule(rewriter);
    size_t count = rewriter->out->chars.count;
    bool after_space = count ? rewriter->out->chars.data[count - 1] == ' ' : rewriter->context->bounds.starts_text_run;
    bool is_skipping_spaces = after_space && rewriter->stage->flags & SPACES_COLLAPSE;
    for (size_t index = 0; rule.replacement ? *rule.replacement != 0 : index < rule.length; index++) {
        uint32_t c =
            rule.replacement ? read_replacement_char(&rule.replacement) : rewriter->in.chars[rewriter->index + index];
        is_skipping_spaces &= c == ' ';
        if (!is_skipping_spaces) append_char(rewriter, c, rewriter->index);
    }
    rewriter->index += rule.length;
}

/* Continues until the remaining text cannot depend on the output so far. */
static void handle_sentencepiece(Rewriter *rewriter) {
    size_t min_end = rewriter->index + 1;
    rewind_last_char(rewriter);
    do apply_next_rule(rewriter);
    while (rewriter->index < rewriter->in.length &&
           (rewriter->index < min_end || get_quick_entry(rewriter, rewriter->index) > QUICK_VALUE));
}

static void skip_leading_spaces(Rewriter *rewriter) {
    while (rewriter->index < rewriter->in.length) {
        CharsmapMatch rule = find_next_rule(rewriter);
        bool is_space = rule.replacement ? !strcmp((const char *)rule.replacement, " ")
                                         : rule.length == 1 && rewriter->in.chars[rewriter->index] == ' ';
        if (!is_space) return;
        rewriter->index += rule.length;
    }
}

/* A character's span runs to the start of the next one's, and the last one's to `end`. */
static void finish_sentencepiece(Rewriter *rewriter) {
    uint32_t flags = rewriter->stage->flags,
             end = rewriter->in.spans ? rewriter->in.spans[rewriter->in.length - 1].end : 0;
    TextBuffer *out = rewriter->out;
    while (rewriter->context->bounds.ends_text_run && flags & SPACES_COLLAPSE && out->chars.count) {
        uint32_t c = out->chars.data[out->chars.count - 1];
        if (c != ' ' && !(c == SPACE_SYMBOL && flags & SPACES_ESCAPED)) break;
        out->chars.count--;
        if (rewriter->in.spans) end = out->spans.data[--out->spans.count].start;
    }
    if (rewriter->context->bounds.ends_text_run && flags & ADD_DUMMY_SUFFIX) {
        append_char(rewriter, ' ', 0);
        if (rewriter->in.spans) out->spans.data[out->spans.count - 1].start = end;
    }
    for (size_t index = rewriter->in.spans ? out->spans.count : 0; index-- > 0; end = out->spans.data[index].start)
        out->spans.data[index].end = end;
}

static void rewrite_sentencepiece(Rewriter *rewriter) {
    if (rewriter->context->bounds.starts_text_run && rewriter->stage->flags & SPACES_COLLAPSE)
        skip_leading_spaces(rewriter);
    if (rewriter->index == rewriter->in.length) return;
    if (rewriter->context->bounds.starts_text_run && rewriter->stage->flags & ADD_DUMMY_PREFIX)
        append_char(rewriter, ' ', rewriter->index);
    run_rewriter(rewriter, handle_sentencepiece);
    finish_sentencepiece(rewriter);
}
