/* The methods that turn ids into text. */
#include "python/decode.h"

/* Ids are converted and decoded a block at a time, so a long list needs no copy, and may be mutated
 * during the call. A long input switches to large blocks, which are decoded without the GIL. */
enum { SMALL_ID_BLOCK = 1 << 10, LARGE_ID_BLOCK = 256 << 10, LONG_INPUT_IDS = 32 << 10 };

typedef struct {
    const DecodeCall *call;
    size_t decoded_count, count, capacity;
    uint32_t *ids; /* `small_block`, or from PyMem_Malloc */
    uint32_t small_block[SMALL_ID_BLOCK];
} IdReader;

bool check_decode_failure(const Tokenizer *tokenizer, Failure failure) {
    return !failure.status || raise_failure(tokenizer, failure, (InputText){"", 0, TEXT_UTF8});
}

static bool decode_id_block(IdReader *reader, bool finish) {
    PyThreadState *state = release_gil_if(reader->decoded_count >= LONG_INPUT_IDS);
    Failure failure = decode_ids(reader->call, reader->ids, reader->count, finish);
    reacquire_gil(state);
    failure.position += reader->decoded_count;
    reader->decoded_count += reader->count, reader->count = 0;
    return check_decode_failure(reader->call->tokenizer, failure);
}

static bool start_next_id_block(IdReader *reader) {
    if (!decode_id_block(reader, false) || PyErr_CheckSignals()) return false;
    if (reader->decoded_count != LONG_INPUT_IDS) return true;
    uint32_t *large_block = PyMem_New(uint32_t, LARGE_ID_BLOCK);
    if (!large_block) return PyErr_NoMemory();
    reader->ids = large_block, reader->capacity = LARGE_ID_BLOCK;
    return true;
}

/* `tokenizers` accepts any 32-bit id and skips an unknown one; SentencePiece rejects every unknown id. */
static bool add_id(IdReader *reader, long long id) {
    bool is_in_range = id >= 0 && id <= UINT32_MAX;
    if (!is_in_range && !MODEL(reader->call->tokenizer)->is_sentencepiece)
        return PyErr_Format(PyExc_OverflowError, "the id at index %zu does not fit 32 unsigned bits",
                            reader->decoded_count + reader->count);
    reader->ids[reader->count++] = is_in_range ? (uint32_t)id : UINT32_MAX;
    return reader->count < reader->capacity || start_next_id_block(reader);
}

static bool add_id_object(IdReader *reader, PyObject *item) {
    int overflow;
    Py_INCREF(item);
    long long id = PyLong_AsLongLongAndOverflow(item, &overflow);
    bool has_failed = id == -1 && PyErr_Occurred();
    if (has_failed && PyErr_ExceptionMatches(PyExc_TypeError))
        PyErr_Format(PyExc_TypeError, "the id at index %zu must be an integer, not %T",
                     reader->decoded_count + reader->count, item);
    Py_DECREF(item);
    return !has_failed && add_id(reader, id);
}

/* Returns the value of an int of one digit, or a negative number for anything else. */
INLINE Py_ssize_t get_compact_int(PyObject *item) {
    if (UNLIKELY(!PyLong_CheckExact(item))) return -1;
    return PyUnstable_Long_IsCompact((PyLongObject *)item) ? PyUnstable_Long_CompactValue((PyLongObject *)item) : -1;
}

/* Other Python code can run during `add_id_object`, so the sequence's size and items are read again after it. */
static bool add_id_items(IdReader *reader, PyObject *sequence) {
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(sequence);) {
        PyObject **items = PySequence_Fast_ITEMS(sequence) + index;
        size_t remaining = (size_t)(PySequence_Fast_GET_SIZE(sequence) - index);
        size_t limit = min_size(reader->capacity - 1 - reader->count, remaining), k = 0;
        uint32_t *ids = reader->ids + reader->count;
        for (Py_ssize_t id; k < limit && (id = get_compact_int(items[k])) >= 0; k++) ids[k] = (uint32_t)id;
        reader->count += k, index += (Py_ssize_t)k + 1;
        if (k < remaining && !add_id_object(reader, items[k])) return false;
    }
    return true;
}

static long long read_buffer_integer(const char *item, Py_ssize_t size, bool is_signed) {
    uint64_t bits = 0;
    if (size == 8) memcpy(&bits, item, 8);
    else if (size == 4) memcpy(&bits, item, 4);
    else memcpy(&bits, item, size == 2 ? 2 : 1);
    unsigned unused_bits = 64 - 8 * (unsigned)size;
    return is_signed ? (int64_t)(bits << unused_bits) >> unused_bits : (long long)bits;
}

/* Returns 1 on success, 0 on an error, and -1 if the object is not a one-dimensional buffer of native integers. */
static int add_id_buffer(IdReader *reader, PyObject *object) {
    Py_buffer view;
    if (!PyObject_CheckBuffer(object)) return -1;
    if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return -1;
    }
    const char *format = view.format + (view.format[0] == '@' || view.format[0] == '=' || view.format[0] == '<');
    int status = view.ndim == 1 && format[0] && !format[1] && strchr("bhilqBHILQ", *format) ? 1 : -1;
    Py_ssize_t stride = view.strides && status > 0 ? view.strides[0] : view.itemsize;
    for (Py_ssize_t k = 0; status > 0 && k < view.shape[0]; k++)
        status =
            add_id(reader, read_buffer_integer((const char *)view.buf + k * stride, view.itemsize, *format >= 'a'));
    PyBuffer_Release(&view);
    return status;
}

static bool add_id_sequence(IdReader *reader, PyObject *sequence) {
    bool is_added;
    Py_BEGIN_CRITICAL_SECTION(sequence);
    is_added = add_id_items(reader, sequence);
    Py_END_CRITICAL_SECTION();
    return is_added;
}

static bool add_ids(IdReader *reader, PyObject *ids) {
    if (PyList_CheckExact(ids)) return add_id_sequence(reader, ids);
    if (is_text(ids)) return PyErr_Format(PyExc_TypeError, "ids must be integers, not %T", ids);
    int status = add_id_buffer(reader, ids);
    if (status >= 0) return status;
    PyObject *sequence = PySequence_Fast(ids, "ids must be a sequence of integers");
    bool is_added = sequence && add_id_sequence(reader, sequence);
    Py_XDECREF(sequence);
    return is_added;
}

static bool read_and_decode(const DecodeCall *call, PyObject *ids, bool (*add)(IdReader *, PyObject *), bool finish) {
    IdReader reader;
    reader.call = call, reader.decoded_count = reader.count = 0;
    reader.ids = reader.small_block, reader.capacity = SMALL_ID_BLOCK;
    bool is_read = add(&reader, ids);
    /* A stream decodes all the ids before an invalid one, independently of block boundaries. */
    bool is_decoded = (is_read || reader.count) && decode_id_block(&reader, is_read && finish);
    if (reader.ids != reader.small_block) PyMem_Free(reader.ids);
    return is_read && is_decoded;
}

/* Every array and tensor has both __index__ and __len__. One with no dimensions, as argmax returns, is a single id, and
 * its __len__ raises TypeError. */
static bool add_id_or_ids(IdReader *reader, PyObject *ids) {
    if (!PyIndex_Check(ids)) return add_ids(reader, ids);
    if (PySequence_Check(ids)) {
        if (PyObject_Length(ids) >= 0) return add_ids(reader, ids);
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
        PyErr_Clear();
    }
    return add_id_object(reader, ids);
}

bool decode_id_or_ids(const DecodeCall *call, PyObject *ids) {
    return read_and_decode(call, ids, add_id_or_ids, false);
}

static PyObject *copy_output_to_bytes(const DecodeCall *call) {
    return PyBytes_FromStringAndSize((const char *)call->decoder->output.data, (Py_ssize_t)call->decoder->output.count);
}

static PyObject *decode_to_str(const DecodeCall *call, PyObject *ids) {
    start_decoding(call, OUTPUT_TEXT);
    if (!read_and_decode(call, ids, add_ids, true)) return NULL;
    const ByteList *output = &call->decoder->output;
    return PyUnicode_DecodeUTF8((const char *)output->data, (Py_ssize_t)output->count, "replace");
}

static PyObject *decode_to_bytes(const DecodeCall *call, PyObject *ids) {
    start_decoding(call, OUTPUT_BYTES);
    return read_and_decode(call, ids, add_ids, true) ? copy_output_to_bytes(call) : NULL;
}

static PyObject *decode_rows(const DecodeCall *call, PyObject *iterable) {
    enum { BYTES_BETWEEN_GIL_RELEASES = 1 << 20, ROW_OVERHEAD_BYTES = 64 };
    PyObject *rows = PySequence_Tuple(iterable), *texts = rows ? PyList_New(PyTuple_GET_SIZE(rows)) : NULL;
    size_t byte_count = 0;
    for (Py_ssize_t row = 0; texts && row < PyTuple_GET_SIZE(rows); row++) {
        PyObject *text = PyErr_CheckSignals() ? NULL : decode_to_str(call, PyTuple_GET_ITEM(rows, row));
        if (text) PyList_SET_ITEM(texts, row, text);
        else Py_SETREF(texts, (PyObject *)add_row_to_error((size_t)row));
        /* A short row is decoded with the GIL held, so it is released here to let other threads run. */
        if ((byte_count += call->decoder->output.count + ROW_OVERHEAD_BYTES) >= BYTES_BETWEEN_GIL_RELEASES)
            PyEval_RestoreThread(PyEval_SaveThread()), byte_count = 0;
    }
    Py_XDECREF(rows);
    return texts;
}

static PyObject *decode_token_bytes(const DecodeCall *call, PyObject *id) {
    start_decoding(call, OUTPUT_TOKEN_BYTES);
    return read_and_decode(call, id, add_id_object, true) ? copy_output_to_bytes(call) : NULL;
}

static PyObject *decode_vocabulary_bytes(const DecodeCall *call, PyObject *Py_UNUSED(unused)) {
    PyObject *tokens = PyList_New(call->tokenizer->overlay->id_count);
    for (uint32_t id = 0; tokens && id < call->tokenizer->overlay->id_count; id++) {
        start_decoding(call, OUTPUT_TOKEN_BYTES);
        size_t count = get_token_text(call->tokenizer, id).bytes ? 1 : 0;
        bool is_decoded = check_decode_failure(call->tokenizer, decode_ids(call, &id, count, true));
        PyObject *token = is_decoded ? copy_output_to_bytes(call) : NULL;
        if (token) PyList_SET_ITEM(tokens, id, token);
        else Py_CLEAR(tokens);
    }
    return tokens;
}

/* Calls `decode` with the method's required argument, if it has one. */
static PyObject *parse_and_decode(TokenizerObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                                  const Signature *signature, PyObject *(*decode)(const DecodeCall *, PyObject *)) {
    Arguments arguments;
    bool skip_special_tokens = true;
    if (!parse_arguments(signature, args, count, keywords, &arguments) ||
        !read_flag(&arguments, ARG_skip_special_tokens, &skip_special_tokens))
        return NULL;
    Workspace *workspace = borrow_workspace(&self->engine);
    if (!workspace) return PyErr_NoMemory();
    DecodeCall call = make_decode_call(&self->engine, workspace, skip_special_tokens);
    PyObject *result = decode(&call, signature->requires_first ? arguments.values[signature->first] : NULL);
    return_workspace(&self->engine, workspace);
    return result;
}

#define DECODE_METHOD(name, first, function) \
    METHOD(tokenizer_##name) { \
        static const Signature signature = {#name, first, ARG_skip_special_tokens, true, 0}; \
        return parse_and_decode(self, args, count, keywords, &signature, function); \
    }
DECODE_METHOD(decode, ARG_ids, decode_to_str)
DECODE_METHOD(decode_bytes, ARG_ids, decode_to_bytes)
DECODE_METHOD(decode_batch, ARG_rows, decode_rows)
DECODE_METHOD(id_to_bytes, ARG_id, decode_token_bytes)

METHOD(tokenizer_get_vocab_bytes) {
    static const Signature signature = {"get_vocab_bytes", ARG_skip_special_tokens, ARG_COUNT, false, 0};
    return parse_and_decode(self, args, count, keywords, &signature, decode_vocabulary_bytes);
}
