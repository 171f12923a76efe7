/* The methods that encode texts to lists, arrays, counts and batches, and `normalize`. */
#include "python/binding.h"

/* `context` points to the list, which is cleared on failure. */
INLINE void write_run_to_list(void *context, const uint32_t *ids, size_t count, uint32_t type) {
    (void)type;
    PyObject **list = context;
    if (*list && !append_ids_to_list(*list, ids, count)) Py_CLEAR(*list);
}

static PyObject *make_list_result(const EncodeCall *encode_call) {
    PyObject *list = allocate_id_list(get_row_length(encode_call, 0));
    visit_row(encode_call, 0, &list, write_run_to_list);
    return list;
}

static PyObject *make_array_result(const EncodeCall *encode_call) {
    void *data;
    PyObject *array = create_array(ARRAY_UINT32, PyLong_FromSize_t(get_row_length(encode_call, 0)), &data);
    if (array) write_row_ids(encode_call, 0, data);
    return array;
}

static PyObject *make_count_result(const EncodeCall *encode_call) {
    return PyLong_FromSize_t(get_row_length(encode_call, 0));
}

static PyObject *encode_single_row(TokenizerObject *self, const EncodeArguments *arguments, PyObject *text,
                                   PyObject *(*make_result)(const EncodeCall *)) {
    PyObject *pair = get_argument(&arguments->all, ARG_pair);
    PythonCall call;
    bool is_encoded = begin_call(&call, self, &arguments->options, arguments->pretokenized, pair) &&
                      add_call_input(&call, text) && (!pair || add_call_input(&call, pair)) && run_call(&call);
    PyObject *result = is_encoded ? make_result(&call.encode_call) : NULL;
    end_call(&call);
    return result;
}

PyObject *encode_to_list(TokenizerObject *self, const EncodeArguments *arguments, PyObject *text) {
    return encode_single_row(self, arguments, text, make_list_result);
}

static PyObject *parse_and_encode(TokenizerObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                                  const char *method, PyObject *(*make_result)(const EncodeCall *)) {
    Signature signature = {method, ARG_text, ARG_pair, true, ENCODE_OPTIONS};
    EncodeArguments arguments;
    if (!parse_encode_arguments(self, &signature, args, count, keywords, &arguments)) return NULL;
    return encode_single_row(self, &arguments, arguments.all.values[ARG_text], make_result);
}

METHOD(tokenizer_encode) { return parse_and_encode(self, args, count, keywords, "encode", make_list_result); }
METHOD(tokenizer_encode_array) {
    return parse_and_encode(self, args, count, keywords, "encode_array", make_array_result);
}
METHOD(tokenizer_count) { return parse_and_encode(self, args, count, keywords, "count", make_count_result); }

PyObject *encode_rows(TokenizerObject *self, const EncodeArguments *arguments,
                      PyObject *(*make_result)(TokenizerObject *, const EncodeCall *, const Arguments *)) {
    PyObject *pairs = get_argument(&arguments->all, ARG_pairs);
    PythonCall call;
    bool is_encoded = begin_call(&call, self, &arguments->options, arguments->pretokenized, pairs) &&
                      add_call_rows(&call, arguments->all.values[ARG_texts], pairs) && run_call(&call);
    PyObject *result = is_encoded ? make_result(self, &call.encode_call, &arguments->all) : NULL;
    end_call(&call);
    return result;
}

static PyObject *make_batch_result(TokenizerObject *self, const EncodeCall *encode_call,
                                   const Arguments *Py_UNUSED(arguments)) {
    return create_batch(self, encode_call);
}

METHOD(tokenizer_encode_batch) {
    static const Signature signature = {"encode_batch", ARG_texts, ARG_pairs, true, ENCODE_OPTIONS};
    EncodeArguments arguments;
    if (!parse_encode_arguments(self, &signature, args, count, keywords, &arguments)) return NULL;
    return encode_rows(self, &arguments, make_batch_result);
}

/* Returns false, with no exception, if the workspace has a failure. */
static __attribute__((noinline)) bool run_normalizer(const Tokenizer *engine, Workspace *workspace, InputText input,
                                                     Text *out) {
    if (CATCH_FAILURE(&workspace->memory)) return false;
    *out = engine->kernel->rewrite_text(workspace, input, MODEL(engine)->normalizer, MODEL(engine)->normalizer_count);
    return true;
}

PyObject *tokenizer_normalize(TokenizerObject *self, PyObject *text) {
    InputText input;
    if (!read_text(text, &input)) return NULL;
    Workspace *workspace = borrow_workspace(&self->engine);
    if (!workspace) return PyErr_NoMemory();
    Text normalized;
    PyThreadState *state = release_gil_if(input.length >= MIN_CHARS_TO_RELEASE_GIL);
    bool has_succeeded = run_normalizer(&self->engine, workspace, input, &normalized);
    reacquire_gil(state);
    PyObject *result =
        has_succeeded ? PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, normalized.chars, (Py_ssize_t)normalized.length)
                      : raise_failure(&self->engine, workspace->memory.failure, input);
    return_workspace(&self->engine, workspace);
    return result;
}
