/* An Encoding's lookups between characters, tokens and words. */
#include "python/encoding.h"

static bool read_lookup_arguments(PyObject *args, PyObject *keywords, char *name, size_t *index, size_t *sequence) {
    char *names[] = {name, sequence ? "sequence_index" : NULL, NULL};
    Py_ssize_t first, second = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, sequence ? "n|n" : "n", names, &first, &second)) return false;
    if (first < 0 || second < 0) return PyErr_Format(PyExc_OverflowError, "an index cannot be negative");
    *index = (size_t)first;
    if (sequence) *sequence = (size_t)second;
    return true;
}

static PyObject *look_up_by_token(Encoding *self, PyObject *args, PyObject *keywords, EncodingField field) {
    size_t token;
    if (!read_lookup_arguments(args, keywords, "token_index", &token, NULL) ||
        (field == FIELD_OFFSETS && !get_window_spans(self)))
        return NULL;
    const EncodeResult *result = get_window_result(self, field >= FIELD_WORDS);
    for (TokenRun run = {0}; result && advance_token_run(self, result, &run);)
        if (token < run.start + run.count)
            return run.item->sequence == NO_SEQUENCE ? Py_NewRef(Py_None)
                                                     : get_token_field(self, result, &run, token - run.start, field);
    return result ? Py_NewRef(Py_None) : NULL;
}

ENCODING_LOOKUP(token_to_sequence) { return look_up_by_token(self, args, keywords, FIELD_SEQUENCES); }
ENCODING_LOOKUP(token_to_word) { return look_up_by_token(self, args, keywords, FIELD_WORDS); }
ENCODING_LOOKUP(token_to_chars) { return look_up_by_token(self, args, keywords, FIELD_OFFSETS); }

/* Reads an index and a sequence_index, and finds that sequence's run. As in the reference, an unknown sequence_index
 * selects the first sequence. */
static bool find_sequence_run(Encoding *self, PyObject *args, PyObject *keywords, char *name, size_t *index,
                              TokenRun *selected_run) {
    size_t sequence;
    const EncodeResult *result = read_lookup_arguments(args, keywords, name, index, &sequence) && get_window_spans(self)
                                     ? get_window_result(self, true)
                                     : NULL;
    *selected_run = (TokenRun){0};
    bool has_exact_match = false;
    for (TokenRun run = {0}; result && advance_token_run(self, result, &run);) {
        if (run.item->sequence == sequence || (!has_exact_match && !run.is_special && !selected_run->item))
            *selected_run = run;
        has_exact_match |= run.item->sequence == sequence;
    }
    if (selected_run->is_special) selected_run->count = 0;
    return result;
}

static PyObject *look_up_by_word(Encoding *self, PyObject *args, PyObject *keywords, bool returns_chars) {
    size_t word, start = 0, end;
    TokenRun run;
    if (!find_sequence_run(self, args, keywords, "word_index", &word, &run)) return NULL;
    while (start < run.count && run.alignments[start].word_index < word) start++;
    for (end = start; end < run.count && run.alignments[end].word_index == word;) end++;
    if (start == end) Py_RETURN_NONE;
    start += run.start, end += run.start;
    return span_to_tuple(returns_chars ? (Span){self->spans[start].start, self->spans[end - 1].end}
                                       : (Span){(uint32_t)start, (uint32_t)end});
}

static PyObject *look_up_by_char(Encoding *self, PyObject *args, PyObject *keywords, bool returns_word) {
    size_t position;
    TokenRun run;
    if (!find_sequence_run(self, args, keywords, "char_pos", &position, &run)) return NULL;
    const Span *spans = self->spans + run.start;
    for (size_t k = 0; k < run.count; k++)
        if (spans[k].start <= position && position < spans[k].end)
            return PyLong_FromSize_t(returns_word ? run.alignments[k].word_index : run.start + k);
    Py_RETURN_NONE;
}

ENCODING_LOOKUP(word_to_tokens) { return look_up_by_word(self, args, keywords, false); }
ENCODING_LOOKUP(word_to_chars) { return look_up_by_word(self, args, keywords, true); }
ENCODING_LOOKUP(char_to_token) { return look_up_by_char(self, args, keywords, false); }
ENCODING_LOOKUP(char_to_word) { return look_up_by_char(self, args, keywords, true); }
