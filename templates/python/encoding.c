/* The result of `encode_full`, and its fields. */
#include "python/encoding.h"

#include <stdatomic.h>

enum { MAX_SHARED_POSITION = 16 << 10 };

static const Tokenizer *get_encoding_engine(const Encoding *self) { return &self->state->tokenizer->engine; }

static const Template *get_encoding_template(const Encoding *self) {
    return &get_encoding_engine(self)
                ->overlay->templates[self->state->inputs[1] != NULL][self->state->options.add_special_tokens];
}

bool advance_token_run(const Encoding *self, const EncodeResult *result, TokenRun *run) {
    const TemplateItem *items = get_template_items(get_encoding_engine(self)->overlay, get_encoding_template(self));
    const TemplateItem *item = run->item ? run->item + 1 : items;
    *run = (TokenRun){item, &item->id, NULL, 0, run->start + run->count, 1, 0, true};
    if (item == items + get_encoding_template(self)->item_count) return false;
    run->type = item->type;
    if (item->id < ITEM_FIRST) return true;
    size_t sequence = run->sequence = item->id - ITEM_FIRST;
    Span range = self->ranges[sequence];
    run->ids = result->sequences[sequence].ids + range.start;
    run->alignments = result->has_alignments ? result->sequences[sequence].alignments + range.start : NULL;
    run->count = range.end - range.start, run->is_special = false;
    if (self->windows[sequence]) run->type = item->overflow_type;
    return true;
}

static Py_ssize_t encoding_length(Encoding *self) {
    size_t length = 0;
    const TemplateItem *items = get_template_items(get_encoding_engine(self)->overlay, get_encoding_template(self));
    for (size_t k = 0; k < get_encoding_template(self)->item_count; k++) {
        Span range = items[k].id < ITEM_FIRST ? (Span){0, 1} : self->ranges[items[k].id - ITEM_FIRST];
        length += range.end - range.start;
    }
    return (Py_ssize_t)length;
}

const EncodeResult *get_window_result(Encoding *self, bool needs_alignments) {
    return get_encode_result(self->state, needs_alignments, is_overflow_window(self));
}

const Span *get_window_spans(Encoding *self) {
    if (self->spans) return self->spans;
    const EncodeResult *result = get_window_result(self, true);
    Span *spans = result ? PyMem_Calloc((size_t)encoding_length(self), sizeof *spans) : NULL, *expected = NULL;
    if (!spans) return result ? (Span *)PyErr_NoMemory() : NULL;
    bool trims_offsets = get_encoding_engine(self)->overlay->trim_count && !self->state->is_unpickled_window;
    for (TokenRun run = {0}; advance_token_run(self, result, &run);) {
        if (run.is_special) continue;
        for (size_t k = 0; k < run.count; k++)
            spans[run.start + k] = trims_offsets ? trim_token_span(get_encoding_engine(self), run.ids[k],
                                                                   run.alignments + k, result->token_texts, !k)
                                                 : run.alignments[k].span;
        convert_spans_to_bytes(self->state, result, run.sequence, self->ranges[run.sequence], spans + run.start);
    }
    if (!atomic_compare_exchange_strong(&self->spans, &expected, spans)) PyMem_Free(spans);
    return self->spans;
}

static PyObject *position_to_int(uint32_t value) {
    return value < MAX_SHARED_POSITION ? get_shared_int(value) : PyLong_FromUnsignedLong(value);
}

PyObject *span_to_tuple(Span span) {
    PyObject *tuple = PyTuple_New(2), *start = position_to_int(span.start), *end = position_to_int(span.end);
    if (UNLIKELY(!tuple || !start || !end)) {
        Py_XDECREF(tuple);
        Py_XDECREF(start);
        Py_XDECREF(end);
        return NULL;
    }
    PyTuple_SET_ITEM(tuple, 0, start);
    PyTuple_SET_ITEM(tuple, 1, end);
    PyObject_GC_UnTrack(tuple);
    return tuple;
}

static PyObject *make_token_text(const Encoding *self, const EncodeResult *result, const TokenRun *run, size_t k) {
    if (run->is_special)
        return byte_slice_to_str(get_overlay_text(get_encoding_engine(self)->overlay, run->item->token));
    const TokenAlignment *alignment = run->alignments + k;
    if (!alignment->text_length)
        return byte_slice_to_str(get_model_token(MODEL(get_encoding_engine(self)), run->ids[k]));
    return PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, result->token_texts + alignment->text_offset,
                                     alignment->text_length);
}

INLINE PyObject *make_field_value(Encoding *self, const EncodeResult *result, const TokenRun *run, size_t k,
                                  EncodingField field) {
    switch (field) {
    case FIELD_IDS: return get_shared_int(run->ids[k]);
    case FIELD_TYPES: return get_shared_int(run->type);
    case FIELD_ATTENTION: return get_shared_int(1);
    case FIELD_SPECIAL: return get_shared_int(run->is_special);
    case FIELD_SEQUENCES: return optional_size_to_int(run->item->sequence, NO_SEQUENCE);
    case FIELD_WORDS: return run->is_special ? Py_NewRef(Py_None) : position_to_int(run->alignments[k].word_index);
    case FIELD_TOKENS: return make_token_text(self, result, run, k);
    default: return span_to_tuple(self->spans[run->start + k]);
    }
}

PyObject *get_token_field(Encoding *self, const EncodeResult *result, const TokenRun *run, size_t k,
                          EncodingField field) {
    return make_field_value(self, result, run, k, field);
}

static PyObject *encoding_get_field(Encoding *self, void *closure) {
    EncodingField field = (EncodingField)(uintptr_t)closure;
    const EncodeResult *result =
        field != FIELD_OFFSETS || get_window_spans(self) ? get_window_result(self, field >= FIELD_WORDS) : NULL;
    PyObject *list = result ? PyList_New(encoding_length(self)) : NULL;
    for (TokenRun run = {0}; list && advance_token_run(self, result, &run);)
        for (size_t k = 0; list && k < run.count; k++) {
            PyObject *value = make_field_value(self, result, &run, k, field);
            if (value) PyList_SET_ITEM(list, (Py_ssize_t)(run.start + k), value);
            else Py_CLEAR(list);
        }
    return list;
}

PyObject *create_encoding(EncodingState *state, const EncodeResult *result, const size_t windows[2]) {
    Encoding *self = PyObject_New(Encoding, &EncodingType);
    if (!self) return NULL;
    self->state = (EncodingState *)Py_NewRef(state), self->spans = NULL;
    for (size_t sequence = 0; sequence < 2; sequence++) {
        self->windows[sequence] = windows[sequence];
        self->ranges[sequence] =
            get_window_range(state, sequence, result->sequences[sequence].count, windows[sequence]);
    }
    return (PyObject *)self;
}

static void encoding_dealloc(Encoding *self) {
    Py_DECREF(self->state);
    PyMem_Free(self->spans);
    PyObject_Free(self);
}

/* In the reference's order: the later windows of the sequence that the template puts first, each with every window of
 * the other; then its first window with the other's later ones. */
static PyObject *encoding_get_overflowing(Encoding *self, void *Py_UNUSED(unused)) {
    if (is_overflow_window(self)) return PyList_New(0);
    const EncodeResult *result = get_encode_result(self->state, false, true);
    if (!result) return NULL;
    size_t counts[2] = {1, 1}, outer = SIZE_MAX;
    for (TokenRun run = {0}; advance_token_run(self, result, &run);) {
        if (run.is_special) continue;
        counts[run.sequence] = count_windows(self->state, run.sequence, result->sequences[run.sequence].count);
        if (!run.count && counts[run.sequence] > 1)
            return PyErr_Format(PyExc_ValueError,
                                "max_length=%zu leaves no id for sequence %zu, so it cannot be split into windows",
                                self->state->options.max_length, run.sequence);
        if (outer == SIZE_MAX) outer = run.sequence;
    }
    size_t window_count = counts[0] * counts[1] - 1;
    PyObject *list = window_count < PY_SSIZE_T_MAX ? PyList_New((Py_ssize_t)window_count) : PyErr_NoMemory();
    for (size_t k = 0; list && k < window_count; k++) {
        size_t inner_count = counts[1 - outer], outer_window = (k / inner_count + 1) % counts[outer], windows[2];
        windows[outer] = outer_window, windows[1 - outer] = k % inner_count + !outer_window;
        PyObject *window = create_encoding(self->state, result, windows);
        if (window) PyList_SET_ITEM(list, (Py_ssize_t)k, window);
        else Py_CLEAR(list);
    }
    return list;
}

static PyObject *encoding_get_sequence_count(Encoding *self, void *Py_UNUSED(unused)) {
    const TemplateItem *items = get_template_items(get_encoding_engine(self)->overlay, get_encoding_template(self));
    size_t count = 1;
    for (size_t k = 0; k < get_encoding_template(self)->item_count; k++)
        if (items[k].sequence != NO_SEQUENCE) count = max_size(count, items[k].sequence + 1);
    return PyLong_FromSize_t(count);
}

METHOD(tokenizer_encode_full) {
    static const Signature signature = {"encode_full", ARG_text, ARG_pair, true, ENCODE_OPTIONS | ARG(stride)};
    EncodeArguments arguments;
    size_t stride = 0;
    if (!parse_encode_arguments(self, &signature, args, count, keywords, &arguments) ||
        !read_size(&arguments.all, ARG_stride, 0, &stride))
        return NULL;
    PyObject *text = arguments.all.values[ARG_text], *pair = get_argument(&arguments.all, ARG_pair);
    EncodingState *state = create_encoding_state(self, text, pair, &arguments.options, arguments.pretokenized, stride);
    PyObject *encoding = state ? create_encoding(state, state->result, (size_t[]){0, 0}) : NULL;
    Py_XDECREF(state);
    return encoding;
}

static PyObject *encoding_repr(Encoding *self) {
    return PyUnicode_FromFormat("<Encoding of %zd tokens>", encoding_length(self));
}

#define ENCODING_FIELD(name, field, doc) \
    { name, (getter)encoding_get_field, NULL, doc, (void *)(uintptr_t)field }
#define LOOKUP_METHOD(name, doc) \
    { #name, AS_METHOD(encoding_##name), METH_VARARGS | METH_KEYWORDS, doc }

PyTypeObject EncodingType = {
    TYPE_HEAD,
    .tp_name = "tokc.Encoding",
    .tp_doc = "One encoded text or pair. Each field is computed when it is read, as a new list.",
    .tp_basicsize = sizeof(Encoding),
    .tp_dealloc = (destructor)encoding_dealloc,
    .tp_repr = (reprfunc)encoding_repr,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)encoding_length},
    .tp_getset =
        (PyGetSetDef[]){
            ENCODING_FIELD("ids", FIELD_IDS, "The id of each token."),
            ENCODING_FIELD("tokens", FIELD_TOKENS, "The text of each token."),
            ENCODING_FIELD("offsets", FIELD_OFFSETS,
                           "(start, end) of each token: in characters for str, in bytes for bytes."),
            ENCODING_FIELD("word_ids", FIELD_WORDS, "The index of each token's word; None for the template's tokens."),
            ENCODING_FIELD("type_ids", FIELD_TYPES, "The type that the template gives each token."),
            ENCODING_FIELD("attention_mask", FIELD_ATTENTION, "1 for each token."),
            ENCODING_FIELD("special_tokens_mask", FIELD_SPECIAL, "1 for each token that the template added."),
            ENCODING_FIELD("sequence_ids", FIELD_SEQUENCES,
                           "0 for the text, 1 for the pair, None for the template's tokens."),
            {"n_sequences", (getter)encoding_get_sequence_count, NULL, "1 for a text, 2 for a pair.", NULL},
            {"overflowing", (getter)encoding_get_overflowing, NULL,
             "Encodings of what max_length truncated, overlapping by stride.", NULL},
            {0}},
    .tp_methods = (PyMethodDef[]){LOOKUP_METHOD(token_to_sequence, "The sequence that a token is in, or None."),
                                  LOOKUP_METHOD(token_to_word, "The word that a token is in, or None."),
                                  LOOKUP_METHOD(token_to_chars, "The offsets of a token, or None."),
                                  LOOKUP_METHOD(word_to_tokens, "The range of a word's tokens, or None."),
                                  LOOKUP_METHOD(word_to_chars, "The offsets of a word, or None."),
                                  LOOKUP_METHOD(char_to_token, "The first token that covers a position, or None."),
                                  LOOKUP_METHOD(char_to_word, "The word that covers a position, or None."),
                                  {"__reduce__", AS_METHOD(encoding_reduce), METH_NOARGS, NULL},
                                  {0}},
};
