/* The DecodeStream type, which wraps engine/decode_stream.h. */
#include "python/decode.h"

#include <stdatomic.h>

#include "engine/decode_stream.h"

typedef struct {
    PyObject_HEAD
    TokenizerObject *tokenizer;
    atomic_flag is_busy;
    bool has_allocation_failure; /* permanent, since it can leave a decoder stage in the middle of a token */
    DecodeStream decode_stream;
} StreamObject;

static PyObject *run_stream_step(StreamObject *self, Workspace *workspace, PyObject *ids) {
    DecodeStream *decode_stream = &self->decode_stream;
    DecodeCall call = begin_stream_step(decode_stream, workspace);
    if (ids && !decode_stream->matched_stop && !decode_id_or_ids(&call, ids)) return NULL;
    if (!check_decode_failure(decode_stream->tokenizer, end_stream_step(decode_stream, &call, !ids))) return NULL;
    PyObject *text =
        PyUnicode_DecodeUTF8((const char *)decode_stream->text.data, (Py_ssize_t)decode_stream->returned_length, NULL);
    release_stream_text(decode_stream);
    return text;
}

/* Null `ids` finishes the text. */
static PyObject *stream_step(StreamObject *self, PyObject *ids) {
    if (atomic_flag_test_and_set(&self->is_busy))
        return PyErr_Format(PyExc_RuntimeError, "the stream is in use by another call");
    Workspace *workspace = self->has_allocation_failure ? NULL : borrow_workspace(self->decode_stream.tokenizer);
    PyObject *text = workspace ? run_stream_step(self, workspace, ids) : PyErr_NoMemory();
    if (workspace) {
        self->has_allocation_failure = !text && PyErr_ExceptionMatches(PyExc_MemoryError);
        return_workspace(self->decode_stream.tokenizer, workspace);
    }
    atomic_flag_clear(&self->is_busy);
    return text;
}

static PyObject *stream_finish(StreamObject *self, PyObject *Py_UNUSED(unused)) { return stream_step(self, NULL); }

static PyObject *stream_get_stopped(StreamObject *self, void *Py_UNUSED(unused)) {
    return PyBool_FromLong(self->decode_stream.matched_stop != NULL);
}

static PyObject *stream_get_stop_string(StreamObject *self, void *Py_UNUSED(unused)) {
    const StopString *stop = self->decode_stream.matched_stop;
    if (!stop) Py_RETURN_NONE;
    return PyUnicode_DecodeUTF8((const char *)self->decode_stream.stop_bytes.data + stop->offset,
                                (Py_ssize_t)stop->length, NULL);
}

static bool read_stop_string(DecodeStream *decode_stream, PyObject *text, Py_ssize_t index) {
    if (!PyUnicode_Check(text)) return PyErr_Format(PyExc_TypeError, "stop[%zd] must be str, not %T", index, text);
    Py_ssize_t length;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &length);
    if (!bytes) return false;
    if (!length) return PyErr_Format(PyExc_ValueError, "stop[%zd] is empty", index);
    return check_decode_failure(decode_stream->tokenizer,
                                add_stop_string(decode_stream, (const uint8_t *)bytes, (size_t)length));
}

static bool read_stop_strings(DecodeStream *decode_stream, PyObject *stop) {
    if (is_text(stop)) return read_stop_string(decode_stream, stop, 0);
    PyObject *texts = PySequence_Tuple(stop);
    bool is_read = texts != NULL;
    for (Py_ssize_t k = 0; is_read && k < PyTuple_GET_SIZE(texts); k++)
        is_read = read_stop_string(decode_stream, PyTuple_GET_ITEM(texts, k), k);
    Py_XDECREF(texts);
    return is_read;
}

static bool read_stream_prompt(DecodeStream *decode_stream, PyObject *prompt) {
    Workspace *workspace = borrow_workspace(decode_stream->tokenizer);
    if (!workspace) return PyErr_NoMemory();
    DecodeCall call = begin_stream_step(decode_stream, workspace);
    bool is_read = decode_id_or_ids(&call, prompt) &&
                   check_decode_failure(decode_stream->tokenizer, end_stream_prompt(decode_stream, &call));
    return_workspace(decode_stream->tokenizer, workspace);
    return is_read;
}

METHOD(tokenizer_decode_stream) {
    static const Signature signature = {"decode_stream", ARG_prompt, ARG_skip_special_tokens, false, ARG(stop)};
    Arguments arguments;
    bool skip_special_tokens = true;
    if (!parse_arguments(&signature, args, count, keywords, &arguments) ||
        !read_flag(&arguments, ARG_skip_special_tokens, &skip_special_tokens))
        return NULL;
    StreamObject *stream = (StreamObject *)PyType_GenericAlloc(&DecodeStreamType, 0);
    if (!stream) return NULL;
    stream->tokenizer = (TokenizerObject *)Py_NewRef(self);
    init_decode_stream(&stream->decode_stream, &self->engine, skip_special_tokens);
    PyObject *stop = get_argument(&arguments, ARG_stop), *prompt = get_argument(&arguments, ARG_prompt);
    if ((stop && !read_stop_strings(&stream->decode_stream, stop)) ||
        (prompt && !read_stream_prompt(&stream->decode_stream, prompt)))
        Py_CLEAR(stream);
    return (PyObject *)stream;
}

static void stream_dealloc(StreamObject *self) {
    free_decode_stream(&self->decode_stream);
    Py_DECREF(self->tokenizer);
    PyObject_Free(self);
}

PyTypeObject DecodeStreamType = {
    TYPE_HEAD,
    .tp_name = "tokc.DecodeStream",
    .tp_doc = "Decodes ids as they arrive. Its results concatenate to what decode() returns, up to a stop string.",
    .tp_basicsize = sizeof(StreamObject),
    .tp_dealloc = (destructor)stream_dealloc,
    .tp_getset = (PyGetSetDef[]){{"stopped", (getter)stream_get_stopped, NULL,
                                  "Whether the text has reached a stop string. Later ids are ignored.", NULL},
                                 {"stop_string", (getter)stream_get_stop_string, NULL,
                                  "The stop string that ended the text, or None.", NULL},
                                 {0}},
    .tp_methods = (PyMethodDef[]){{"step", AS_METHOD(stream_step), METH_O,
                                   "Decodes one id or several. Returns the text that is now final, which may be ''. "
                                   "If an id is invalid, those before it are still decoded."},
                                  {"finish", AS_METHOD(stream_finish), METH_NOARGS,
                                   "Returns the text that was withheld. The next step starts a new text."},
                                  {0}},
};
