#include "python/encoding_state.h"

static void copy_sequence_result(const EncodeCall *encode_call, const Sequence *sequence, SequenceResult *out) {
    size_t count = 0;
    for (size_t k = sequence->first_partition; k < sequence->end_partition; k++) {
        const Partition *partition = get_partition(encode_call, k);
        if (!partition->count) continue;
        const Scratch *scratch = &encode_call->workspaces[partition->worker_index]->scratch;
        memcpy(out->ids + count, scratch->output.ids.data + partition->first_id, partition->count * sizeof *out->ids);
        if (out->alignments)
            memcpy(out->alignments + count, scratch->output.alignments.data + partition->first_id,
                   partition->count * sizeof *out->alignments);
        count += partition->count;
    }
}

/* Each pre-tokenized word is one partition, and its index is the word id of its tokens. */
static void assign_word_ids(const EncodeCall *encode_call, const Sequence *sequence, TokenAlignment *alignments) {
    for (size_t k = sequence->first_partition; k < sequence->end_partition; k++)
        for (size_t token = 0; token < get_partition(encode_call, k)->count; token++)
            alignments++->word_index = (uint32_t)(k - sequence->first_partition);
}

static PyObject *get_token_input(const EncodingState *self, size_t sequence, const TokenAlignment *token) {
    return self->pretokenized ? PyTuple_GET_ITEM(self->inputs[sequence], token->word_index) : self->inputs[sequence];
}

static bool has_bytes_input(const EncodingState *self, size_t sequence) {
    PyObject *input = self->inputs[sequence];
    for (Py_ssize_t k = 0; input && self->pretokenized && k < PyTuple_GET_SIZE(input); k++)
        if (PyBytes_Check(PyTuple_GET_ITEM(input, k))) return true;
    return input && PyBytes_Check(input);
}

static ByteCursor seek_byte_cursor(PyObject *bytes, ByteCursor cursor, uint32_t char_offset) {
    return seek_char_offset((const uint8_t *)PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes), cursor,
                            char_offset);
}

static void find_token_starts(const EncodingState *self, size_t sequence, SequenceResult *tokens) {
    PyObject *previous_text = NULL;
    for (size_t k = 0; k < tokens->count; k++) {
        PyObject *text = get_token_input(self, sequence, tokens->alignments + k);
        ByteCursor cursor = text == previous_text ? tokens->starts[k - 1] : (ByteCursor){0};
        tokens->starts[k] =
            PyBytes_Check(text) ? seek_byte_cursor(text, cursor, tokens->alignments[k].span.start) : cursor;
        previous_text = text;
    }
}

EncodeResult *allocate_encode_result(const size_t id_counts[2], size_t token_text_length, bool has_alignments,
                                     bool has_starts) {
    size_t total = id_counts[0] + id_counts[1];
    if (total > UINT32_MAX) return raise_too_long();
    size_t token_bytes = sizeof(uint32_t) + has_alignments * sizeof(TokenAlignment) + has_starts * sizeof(ByteCursor);
    EncodeResult *result = PyMem_Malloc(sizeof *result + token_text_length * sizeof(uint32_t) + total * token_bytes);
    if (!result) return (EncodeResult *)PyErr_NoMemory();
    *result =
        (EncodeResult){.token_texts = (uint32_t *)(result + 1), .has_alignments = has_alignments, .is_complete = true};
    uint32_t *ids = result->token_texts + token_text_length;
    TokenAlignment *alignments = (TokenAlignment *)(ids + total);
    for (size_t k = 0, start = 0; k < 2; start += id_counts[k++])
        result->sequences[k] =
            (SequenceResult){ids + start, has_alignments ? alignments + start : NULL,
                             has_starts ? (ByteCursor *)(alignments + total) + start : NULL, id_counts[k]};
    return result;
}

static EncodeResult *copy_encode_result(EncodingState *self, const EncodeCall *encode_call) {
    const Sequence *sequences = get_row_sequences(encode_call, 0);
    const U32List *texts = &encode_call->workspaces[0]->scratch.output.token_texts;
    bool has_alignments = encode_call->options.tracks_alignment;
    bool has_starts = has_alignments && (has_bytes_input(self, 0) || has_bytes_input(self, 1));
    size_t id_counts[2] = {sequences[0].count, self->inputs[1] ? sequences[1].count : 0};
    EncodeResult *result = allocate_encode_result(id_counts, texts->count, has_alignments, has_starts);
    if (!result) return NULL;
    result->previous = self->result;
    if (texts->count) memcpy(result->token_texts, texts->data, texts->count * sizeof *texts->data);
    for (size_t k = 0; k < encode_call->sequence_count; k++) {
        const Sequence *sequence = sequences + k;
        copy_sequence_result(encode_call, sequence, result->sequences + k);
        if (has_alignments && self->pretokenized)
            assign_word_ids(encode_call, sequence, result->sequences[k].alignments);
        if (has_starts) find_token_starts(self, k, result->sequences + k);
        if (!self->result)
            self->kept_ranges[k] =
                (Span){(uint32_t)sequence->skipped_count, (uint32_t)(sequence->skipped_count + sequence->kept_count)};
    }
    for (size_t k = 0; k < encode_call->workspaces[0]->scratch.call.partitions.count; k++)
        result->is_complete &= get_partition(encode_call, k)->is_complete;
    return result;
}

const EncodeResult *get_encode_result(EncodingState *self, bool needs_alignments, bool needs_overflow) {
    EncodeResult *current = self->result;
    if (current && needs_alignments && !self->alignments_were_read) self->alignments_were_read = true;
    if (current && current->has_alignments >= needs_alignments && current->is_complete >= needs_overflow)
        return current;
    EncodeOptions options = self->options;
    options.tracks_alignment = needs_alignments || (current && current->has_alignments);
    /* A pass that encodes only a suffix would number its ids differently from a later, complete one. */
    options.keeps_overflow = needs_overflow || options.truncates_left || (current && current->is_complete);
    PythonCall call;
    bool is_encoded = begin_call(&call, self->tokenizer, &options, self->pretokenized, self->inputs[1]) &&
                      add_call_input(&call, self->inputs[0]) &&
                      (!self->inputs[1] || add_call_input(&call, self->inputs[1])) && run_call(&call);
    EncodeResult *result = NULL;
    Py_BEGIN_CRITICAL_SECTION(self);
    if (is_encoded && (result = copy_encode_result(self, &call.encode_call))) self->result = result;
    Py_END_CRITICAL_SECTION();
    end_call(&call);
    return result;
}

static bool check_stride(const EncodingState *self) {
    for (size_t sequence = 0; sequence < 2; sequence++) {
        size_t width = self->kept_ranges[sequence].end - self->kept_ranges[sequence].start;
        if (width && width < self->result->sequences[sequence].count && self->stride >= width) {
            PyErr_Format(PyExc_ValueError,
                         "stride=%zu must be less than %zu, the number of the text's ids in each window", self->stride,
                         width);
            return false;
        }
    }
    return true;
}

/* A subclass is copied, since it could refer back to its Encoding, and the garbage collector would not see the cycle.
 */
static PyObject *retain_text(PyObject *text) {
    InputText input;
    if (!read_text(text, &input)) return NULL;
    if (input.length > UINT32_MAX) return raise_too_long();
    if (PyUnicode_Check(text)) return PyUnicode_FromObject(text);
    return PyBytes_CheckExact(text) ? Py_NewRef(text) : PyBytes_FromStringAndSize(input.data, (Py_ssize_t)input.length);
}

/* Words are copied, so that a change to the caller's list cannot change fields that are read later. */
static PyObject *retain_input(PyObject *input, bool pretokenized) {
    if (!pretokenized || is_text(input)) return retain_text(input);
    PyObject *words = PySequence_Tuple(input), *retained = words ? PyTuple_New(PyTuple_GET_SIZE(words)) : NULL;
    for (Py_ssize_t k = 0; retained && k < PyTuple_GET_SIZE(words); k++) {
        PyObject *word = retain_text(PyTuple_GET_ITEM(words, k));
        if (word) PyTuple_SET_ITEM(retained, k, word);
        else Py_CLEAR(retained);
    }
    Py_XDECREF(words);
    return retained;
}

/* A long text is never aligned eagerly: alignment uses one thread, so a wrong prediction would be costly. */
static bool should_align_eagerly(const EncodingState *self) {
    bool is_short = !self->pretokenized;
    for (size_t sequence = 0; is_short && sequence < 2 && self->inputs[sequence]; sequence++)
        is_short = PyUnicode_Check(self->inputs[sequence]) && PyUnicode_GET_LENGTH(self->inputs[sequence]) < 64 << 10;
    return is_short && self->tokenizer->alignments_were_read;
}

EncodingState *allocate_encoding_state(TokenizerObject *tokenizer, const EncodeOptions *options) {
    EncodingState *self = (EncodingState *)PyType_GenericAlloc(&EncodingStateType, 0);
    if (self) self->tokenizer = (TokenizerObject *)Py_NewRef(tokenizer), self->options = *options;
    return self;
}

EncodingState *create_encoding_state(TokenizerObject *tokenizer, PyObject *text, PyObject *pair,
                                     const EncodeOptions *options, bool pretokenized, size_t stride) {
    EncodingState *self = allocate_encoding_state(tokenizer, options);
    if (!self) return NULL;
    self->pretokenized = pretokenized, self->stride = stride;
    if ((self->inputs[0] = retain_input(text, pretokenized)) &&
        (!pair || (self->inputs[1] = retain_input(pair, pretokenized))) &&
        get_encode_result(self, should_align_eagerly(self), false) && check_stride(self))
        return self;
    Py_DECREF(self);
    return NULL;
}

static void encoding_state_dealloc(EncodingState *self) {
    if (self->tokenizer->alignments_were_read != self->alignments_were_read)
        self->tokenizer->alignments_were_read = self->alignments_were_read;
    for (EncodeResult *result = self->result, *previous; result; result = previous) {
        previous = result->previous;
        PyMem_Free(result);
    }
    Py_XDECREF(self->inputs[0]);
    Py_XDECREF(self->inputs[1]);
    Py_DECREF(self->tokenizer);
    PyObject_Free(self);
}

PyTypeObject EncodingStateType = {
    TYPE_HEAD,
    .tp_name = "tokc._EncodingState",
    .tp_basicsize = sizeof(EncodingState),
    .tp_dealloc = (destructor)encoding_state_dealloc,
};

/* If truncation keeps no id of a sequence, the reference puts all of it in one overflow window. */
size_t count_windows(const EncodingState *self, size_t sequence, size_t id_count) {
    size_t width = self->kept_ranges[sequence].end - self->kept_ranges[sequence].start, step = width - self->stride;
    if (width == id_count) return 1;
    return width ? 1 + (id_count - width + step - 1) / step : 2;
}

Span get_window_range(const EncodingState *self, size_t sequence, size_t id_count, size_t window) {
    size_t width = self->kept_ranges[sequence].end - self->kept_ranges[sequence].start;
    if (!window || self->is_unpickled_window) return self->kept_ranges[sequence];
    if (!width) return (Span){0, (uint32_t)id_count};
    size_t start = window * (width - self->stride), end = min_size(start + width, id_count);
    return self->options.truncates_left ? (Span){(uint32_t)(id_count - end), (uint32_t)(id_count - start)}
                                        : (Span){(uint32_t)start, (uint32_t)end};
}

void convert_spans_to_bytes(const EncodingState *self, const EncodeResult *result, size_t sequence, Span range,
                            Span *spans) {
    const SequenceResult *tokens = result->sequences + sequence;
    PyObject *previous_text = NULL;
    ByteCursor end = {0};
    for (size_t k = range.start; tokens->starts && k < range.end; k++, spans++) {
        PyObject *text = get_token_input(self, sequence, tokens->alignments + k);
        if (!PyBytes_Check(text)) continue;
        ByteCursor start = seek_byte_cursor(text, tokens->starts[k], spans->start);
        end = seek_byte_cursor(text, text == previous_text ? end : start, spans->end), previous_text = text;
        *spans = (Span){start.byte_offset, end.byte_offset};
    }
}
