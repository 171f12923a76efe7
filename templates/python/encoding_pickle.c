/* Pickles an Encoding. The first window is stored as the call that made it, because `overflowing` needs the whole
 * input. An overflow window is stored as its tokens. The arguments of both `_restore_*` methods are a stored format. */
#include "python/encoding.h"

static PyObject *reduce_call(const Encoding *self) {
    const EncodingState *state = self->state;
    const EncodeOptions *options = &state->options;
    return Py_BuildValue("N(OOiiiiinnii)", PyObject_GetAttrString((PyObject *)state->tokenizer, "_restore_encoding"),
                         state->inputs[0], state->inputs[1] ? state->inputs[1] : Py_None, state->pretokenized,
                         options->add_special_tokens, options->truncates_left, options->special, options->truncation,
                         (Py_ssize_t)options->max_length, (Py_ssize_t)state->stride, 0, 0);
}

static PyObject *select_window(EncodingState *state, const size_t windows[2]) {
    const EncodeResult *result = get_encode_result(state, false, windows[0] || windows[1]);
    for (size_t k = 0; result && k < 2; k++)
        if (windows[k] && windows[k] >= count_windows(state, k, result->sequences[k].count))
            return PyErr_Format(PyExc_ValueError, "the pickled Encoding is corrupt: it has no window %zu", windows[k]);
    return result ? create_encoding(state, result, windows) : NULL;
}

/* A pickle of version 0.1.0 can name any window, and can have a max_length below the template's length, which then
 * meant no truncation. */
PyObject *tokenizer_restore_encoding(TokenizerObject *self, PyObject *args) {
    PyObject *text, *pair;
    int pretokenized, add_special_tokens, truncates_left, special, truncation;
    Py_ssize_t max_length, stride, windows[2];
    if (!PyArg_ParseTuple(args, "OOpppiinnnn", &text, &pair, &pretokenized, &add_special_tokens, &truncates_left,
                          &special, &truncation, &max_length, &stride, windows, windows + 1))
        return NULL;
    if (pair == Py_None) pair = NULL;
    bool truncates =
        (size_t)max_length >= self->engine.overlay->templates[pair != NULL][add_special_tokens].special_token_count;
    EncodeOptions options = {.add_special_tokens = add_special_tokens,
                             .truncates_left = truncates_left,
                             .special = (SpecialMode)special,
                             .truncation = (Truncation)truncation,
                             .max_length = truncates ? (size_t)max_length : SIZE_MAX};
    EncodingState *state = create_encoding_state(self, text, pair, &options, pretokenized, (size_t)stride);
    PyObject *encoding = state ? select_window(state, (size_t[]){(size_t)windows[0], (size_t)windows[1]}) : NULL;
    Py_XDECREF(state);
    return encoding;
}

/* One token of a pickled window. Its `text_length` code points follow those of the tokens before it. */
typedef struct {
    uint32_t id, start, end, word, text_length;
} PickledToken;

/* Writes the first sequence's tokens, then the second's. With null outputs, it only returns the length of their texts.
 */
static size_t write_pickled_tokens(const Encoding *self, const EncodeResult *result, char *tokens, char *texts) {
    size_t text_length = 0;
    for (size_t sequence = 0; sequence < 2; sequence++) {
        TokenRun run = {0};
        while (advance_token_run(self, result, &run) && (run.is_special || run.sequence != sequence)) {
        }
        for (size_t k = 0; k < self->ranges[sequence].end - self->ranges[sequence].start; k++) {
            size_t index = self->ranges[sequence].start + k;
            const TokenAlignment *alignment = result->sequences[sequence].alignments + index;
            Span span = run.is_special ? alignment->span : self->spans[run.start + k];
            PickledToken token = {result->sequences[sequence].ids[index], span.start, span.end, alignment->word_index,
                                  alignment->text_length};
            if (tokens) tokens = (char *)memcpy(tokens, &token, sizeof token) + sizeof token;
            if (texts && token.text_length)
                memcpy(texts + text_length * sizeof(uint32_t), result->token_texts + alignment->text_offset,
                       token.text_length * sizeof(uint32_t));
            text_length += token.text_length;
        }
    }
    return text_length;
}

static PyObject *reduce_window(Encoding *self) {
    const EncodeResult *result = get_window_spans(self) ? get_window_result(self, true) : NULL;
    if (!result) return NULL;
    size_t first_count = self->ranges[0].end - self->ranges[0].start;
    size_t token_count = first_count + self->ranges[1].end - self->ranges[1].start;
    size_t text_bytes = write_pickled_tokens(self, result, NULL, NULL) * sizeof(uint32_t);
    PyObject *tokens = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(token_count * sizeof(PickledToken)));
    PyObject *texts = tokens ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)text_bytes) : NULL;
    if (texts) write_pickled_tokens(self, result, PyBytes_AS_STRING(tokens), PyBytes_AS_STRING(texts));
    const EncodingState *state = self->state;
    return Py_BuildValue("N(iiiinNN)",
                         texts ? PyObject_GetAttrString((PyObject *)state->tokenizer, "_restore_window") : NULL,
                         state->inputs[1] != NULL, state->options.add_special_tokens, self->windows[0] != 0,
                         self->windows[1] != 0, (Py_ssize_t)first_count, tokens, texts);
}

/* Returns false, with no exception, if the tokens need more text than there is. */
static bool read_pickled_tokens(EncodeResult *result, const char *tokens, size_t text_length) {
    size_t text_offset = 0;
    for (SequenceResult *sequence = result->sequences; sequence < result->sequences + 2; sequence++)
        for (size_t k = 0; k < sequence->count; k++, tokens += sizeof(PickledToken)) {
            PickledToken token;
            memcpy(&token, tokens, sizeof token);
            sequence->ids[k] = token.id;
            sequence->alignments[k] = (TokenAlignment){.span = {token.start, token.end},
                                                       .word_index = token.word,
                                                       .text_offset = (uint32_t)text_offset,
                                                       .text_length = token.text_length};
            text_offset += token.text_length;
        }
    return text_offset <= text_length;
}

PyObject *tokenizer_restore_window(TokenizerObject *self, PyObject *args) {
    int is_pair, add_special_tokens, is_overflow[2];
    Py_ssize_t first_count, token_bytes, text_bytes;
    const char *tokens, *texts;
    if (!PyArg_ParseTuple(args, "ppppny#y#", &is_pair, &add_special_tokens, is_overflow, is_overflow + 1, &first_count,
                          &tokens, &token_bytes, &texts, &text_bytes))
        return NULL;
    size_t token_count = (size_t)token_bytes / sizeof(PickledToken),
           text_length = (size_t)text_bytes / sizeof(uint32_t);
    size_t counts[2] = {min_size((size_t)first_count, token_count)};
    counts[1] = token_count - counts[0];

    EncodingState *state = allocate_encoding_state(self, &(EncodeOptions){.add_special_tokens = add_special_tokens});
    if (!state) return NULL;
    state->inputs[0] = Py_NewRef(Py_None), state->inputs[1] = is_pair ? Py_NewRef(Py_None) : NULL;
    state->is_unpickled_window = true;
    for (size_t k = 0; k < 2; k++) state->kept_ranges[k] = (Span){0, (uint32_t)counts[k]};
    EncodeResult *result = allocate_encode_result(counts, text_length, true, false);
    state->result = result;
    PyObject *encoding = NULL;
    if (result && read_pickled_tokens(result, tokens, text_length) && (is_overflow[0] || is_overflow[1])) {
        memcpy(result->token_texts, texts, text_length * sizeof(uint32_t));
        encoding = create_encoding(state, result, (size_t[]){(size_t)is_overflow[0], (size_t)is_overflow[1]});
    } else if (result) PyErr_SetString(PyExc_ValueError, "the pickled overflow window is corrupt");
    Py_DECREF(state);
    return encoding;
}

PyObject *encoding_reduce(Encoding *self, PyObject *Py_UNUSED(unused)) {
    return is_overflow_window(self) ? reduce_window(self) : reduce_call(self);
}
