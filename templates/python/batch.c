/* The result of `encode_batch`. */
#include "python/binding.h"

/* One block holds the bounds, then the ids. Rows are read through the bounds, so the block is exported read-only. */
typedef struct {
    PyObject_HEAD
    TokenizerObject *tokenizer; /* a pickle names its module */
    int64_t *bounds;
    size_t row_count;
} Batch;

/* Exports a Batch's block. If Batch did that itself, `numpy.array(batch)` would read those bytes instead of the rows.
 */
typedef struct {
    PyObject_HEAD
    Batch *batch;
} BatchBuffer;

static uint32_t *get_batch_ids(const Batch *self) { return (uint32_t *)(self->bounds + self->row_count + 1); }
static size_t count_batch_ids(const Batch *self) { return (size_t)self->bounds[self->row_count]; }

static size_t get_batch_block_bytes(size_t row_count, size_t id_count) {
    return (row_count + 1) * sizeof(int64_t) + id_count * sizeof(uint32_t);
}

static Batch *allocate_batch(TokenizerObject *tokenizer, size_t row_count, size_t block_bytes) {
    Batch *self = PyObject_New(Batch, &BatchType);
    if (!self) return NULL;
    self->tokenizer = (TokenizerObject *)Py_NewRef(tokenizer), self->row_count = row_count;
    if ((self->bounds = realloc_large(NULL, block_bytes))) return self;
    Py_DECREF(self);
    return (Batch *)PyErr_NoMemory();
}

PyObject *create_batch(TokenizerObject *tokenizer, const EncodeCall *encode_call) {
    size_t row_count = get_row_count(encode_call), id_count = 0;
    for (size_t row = 0; row < row_count; row++) id_count += get_row_length(encode_call, row);
    Batch *self = allocate_batch(tokenizer, row_count, get_batch_block_bytes(row_count, id_count));
    if (!self) return NULL;
    PyThreadState *state = release_gil_if(id_count >= MIN_IDS_TO_RELEASE_GIL);
    write_row_bounds(encode_call, self->bounds);
    write_flat_rows(encode_call, self->bounds, get_batch_ids(self));
    reacquire_gil(state);
    return (PyObject *)self;
}

static void batch_dealloc(Batch *self) {
    free(self->bounds);
    Py_DECREF(self->tokenizer);
    PyObject_Free(self);
}

static Py_ssize_t batch_length(Batch *self) { return (Py_ssize_t)self->row_count; }

static PyObject *batch_item(Batch *self, Py_ssize_t row) {
    if (row < 0 || (size_t)row >= self->row_count)
        return PyErr_Format(PyExc_IndexError, "row index out of range: the batch has %zu rows", self->row_count);
    return create_id_list(get_batch_ids(self) + self->bounds[row], (size_t)(self->bounds[row + 1] - self->bounds[row]));
}

static PyObject *list_batch_rows(Batch *self, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count) {
    PyObject *rows = PyList_New(count);
    for (Py_ssize_t k = 0; rows && k < count; k++) {
        PyObject *row = batch_item(self, start + k * step);
        if (row) PyList_SET_ITEM(rows, k, row);
        else Py_CLEAR(rows);
    }
    return rows;
}

static PyObject *batch_subscript(Batch *self, PyObject *key) {
    if (PySlice_Check(key)) {
        Py_ssize_t start, stop, step;
        if (PySlice_Unpack(key, &start, &stop, &step) < 0) return NULL;
        Py_ssize_t count = PySlice_AdjustIndices(batch_length(self), &start, &stop, step);
        return list_batch_rows(self, start, step, count);
    }
    Py_ssize_t row = PyNumber_AsSsize_t(key, PyExc_IndexError);
    return row == -1 && PyErr_Occurred() ? NULL : batch_item(self, row < 0 ? row + batch_length(self) : row);
}

static PyObject *batch_tolist(Batch *self, PyObject *Py_UNUSED(unused)) {
    return list_batch_rows(self, 0, 1, batch_length(self));
}

static PyObject *batch_to_arrow(Batch *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"requested_schema", NULL};
    PyObject *requested_schema;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O", names, &requested_schema)) return NULL;
    return export_arrow((PyObject *)self, self->bounds, self->row_count, get_batch_ids(self));
}

/* A pickle holds the row count and the block. Every supported target is little-endian. */
static PyObject *batch_reduce(Batch *self, PyObject *Py_UNUSED(unused)) {
    PyObject *args = Py_BuildValue("sny#", "_restore_batch", batch_length(self), self->bounds,
                                   (Py_ssize_t)get_batch_block_bytes(self->row_count, count_batch_ids(self)));
    if (args) Py_SETREF(args, call_package_function(self->tokenizer, "pickling", "reduce_result", args, NULL));
    return args;
}

static bool has_valid_bounds(const Batch *self, size_t block_bytes) {
    size_t id_bytes = block_bytes - get_batch_block_bytes(self->row_count, 0);
    for (size_t row = 0; row < self->row_count; row++)
        if (self->bounds[row] > self->bounds[row + 1]) return false;
    return self->bounds[0] == 0 && count_batch_ids(self) == id_bytes / sizeof(uint32_t);
}

PyObject *tokenizer_restore_batch(TokenizerObject *self, PyObject *args) {
    Py_ssize_t row_count, block_bytes;
    const char *block;
    if (!PyArg_ParseTuple(args, "ny#", &row_count, &block, &block_bytes)) return NULL;
    if ((size_t)row_count < (size_t)block_bytes / sizeof(int64_t)) {
        Batch *batch = allocate_batch(self, (size_t)row_count, (size_t)block_bytes);
        if (!batch) return NULL;
        memcpy(batch->bounds, block, (size_t)block_bytes);
        if (has_valid_bounds(batch, (size_t)block_bytes)) return (PyObject *)batch;
        Py_DECREF(batch);
    }
    return PyErr_Format(PyExc_ValueError, "the pickled Batch is corrupt: its bounds do not match its ids");
}

static PyObject *create_batch_buffer(Batch *batch) {
    BatchBuffer *self = PyObject_New(BatchBuffer, &BatchBufferType);
    if (self) self->batch = (Batch *)Py_NewRef(batch);
    return (PyObject *)self;
}

static void batch_buffer_dealloc(BatchBuffer *self) {
    Py_DECREF(self->batch);
    PyObject_Free(self);
}

static int batch_buffer_export(BatchBuffer *self, Py_buffer *view, int flags) {
    size_t block_bytes = get_batch_block_bytes(self->batch->row_count, count_batch_ids(self->batch));
    return PyBuffer_FillInfo(view, (PyObject *)self, self->batch->bounds, (Py_ssize_t)block_bytes, true, flags);
}

static PyObject *batch_get_ids(Batch *self, void *Py_UNUSED(unused)) {
    return create_array_view(ARRAY_UINT32, create_batch_buffer(self), get_batch_block_bytes(self->row_count, 0),
                             count_batch_ids(self));
}

static PyObject *batch_get_bounds(Batch *self, void *Py_UNUSED(unused)) {
    return create_array_view(ARRAY_INT64, create_batch_buffer(self), 0, self->row_count + 1);
}

static PyObject *batch_repr(Batch *self) {
    return PyUnicode_FromFormat("<Batch of %zu rows, %zu ids>", self->row_count, count_batch_ids(self));
}

PyTypeObject BatchBufferType = {
    TYPE_HEAD,
    .tp_name = "tokc._BatchBuffer",
    .tp_basicsize = sizeof(BatchBuffer),
    .tp_dealloc = (destructor)batch_buffer_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)batch_buffer_export},
};

PyTypeObject BatchType = {
    TYPE_HEAD,
    .tp_name = "tokc.Batch",
    .tp_doc =
        "Rows of ids, stored contiguously: row k is ids[bounds[k]:bounds[k + 1]], and batch[k] returns it as a list.",
    .tp_basicsize = sizeof(Batch),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_SEQUENCE,
    .tp_dealloc = (destructor)batch_dealloc,
    .tp_repr = (reprfunc)batch_repr,
    .tp_iter = PySeqIter_New,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)batch_length, .sq_item = (ssizeargfunc)batch_item},
    .tp_as_mapping =
        &(PyMappingMethods){.mp_length = (lenfunc)batch_length, .mp_subscript = (binaryfunc)batch_subscript},
    .tp_getset =
        (PyGetSetDef[]){{"ids", (getter)batch_get_ids, NULL, "All the ids, as a read-only uint32 array.", NULL},
                        {"bounds", (getter)batch_get_bounds, NULL,
                         "The index at which each row starts, and the total, as a read-only int64 array.", NULL},
                        {0}},
    .tp_methods = (PyMethodDef[]){{"tolist", AS_METHOD(batch_tolist), METH_NOARGS, "The rows, as lists."},
                                  {"__arrow_c_array__", AS_METHOD(batch_to_arrow), METH_VARARGS | METH_KEYWORDS,
                                   "The rows as an Arrow large_list<uint32>, with no copy."},
                                  {"__reduce__", AS_METHOD(batch_reduce), METH_NOARGS, NULL},
                                  {0}},
};
