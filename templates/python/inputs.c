/* Passes Python's texts to the engine. A str is read in place, and is never converted to UTF-8. */
#include "engine/os/os.h"
#include "python/binding.h"

bool read_text(PyObject *text, InputText *out) {
    if (PyUnicode_Check(text)) {
        *out =
            (InputText){PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text), (TextEncoding)PyUnicode_KIND(text)};
        return true;
    }
    if (PyBytes_Check(text)) {
        *out = (InputText){PyBytes_AS_STRING(text), (size_t)PyBytes_GET_SIZE(text), TEXT_UTF8};
        return true;
    }
    PyErr_Format(PyExc_TypeError, "text must be str or bytes, not %T", text);
    return false;
}

static bool check_call_status(PythonCall *call, bool has_succeeded) {
    if (has_succeeded) return true;
    const EncodeCall *encode_call = &call->encode_call;
    raise_failure(encode_call->tokenizer, encode_call->failure, encode_call->failed_text);
    bool is_about_row =
        encode_call->failure.status != STATUS_NO_MEMORY && encode_call->failure.status != STATUS_INTERRUPTED;
    if (call->is_batch && is_about_row) add_row_to_error(encode_call->failed_sequence / encode_call->sequence_count);
    return false;
}

bool begin_call(PythonCall *call, TokenizerObject *self, const EncodeOptions *options, bool pretokenized,
                bool has_pairs) {
    call->pretokenized = pretokenized, call->is_batch = false, call->owners = NULL;
    return check_call_status(call, begin_encode_call(&call->encode_call, &self->engine, NULL, options, has_pairs));
}

void end_call(PythonCall *call) {
    end_encode_call(&call->encode_call);
    Py_XDECREF(call->owners);
}

bool retain_object(PythonCall *call, PyObject *stolen) {
    bool is_kept = stolen && (call->owners || (call->owners = PyList_New(0))) && !PyList_Append(call->owners, stolen);
    Py_XDECREF(stolen);
    return is_kept;
}

/* A copy that the caller cannot change, and that lasts as long as the call. */
static PyObject *copy_to_tuple(PythonCall *call, PyObject *iterable) {
    PyObject *tuple = PySequence_Tuple(iterable);
    return retain_object(call, tuple) ? tuple : NULL;
}

static bool add_text_object(PythonCall *call, PyObject *text) {
    InputText input;
    return read_text(text, &input) && check_call_status(call, add_input_text(&call->encode_call, input));
}

bool add_call_input(PythonCall *call, PyObject *text) {
    if (!check_call_status(call, add_input_sequence(&call->encode_call))) return false;
    if (!call->pretokenized) return add_text_object(call, text);
    if (is_text(text)) {
        PyErr_SetString(PyExc_TypeError, "with pretokenized=True, a text is a list of words");
        return false;
    }
    PyObject *words = copy_to_tuple(call, text);
    for (Py_ssize_t k = 0; words && k < PyTuple_GET_SIZE(words); k++)
        if (!add_text_object(call, PyTuple_GET_ITEM(words, k))) return false;
    return words;
}

/* The first or the second texts of a batch: a tuple, Arrow strings, or one text for every row. */
typedef struct {
    PyObject *tuple, *single;
    ArrowTexts arrow;
    size_t count;
} TextColumn;

static bool read_text_column(PythonCall *call, PyObject *texts, TextColumn *column) {
    /* Iterating over a batch of `datasets`, or any other mapping, would encode its keys. */
    if (PyType_HasFeature(Py_TYPE(texts), Py_TPFLAGS_MAPPING)) {
        PyErr_Format(PyExc_TypeError,
                     "expected an iterable of texts, not a mapping (%T): pass one of its values, or its keys()", texts);
        return false;
    }
    bool skips_arrow = PyList_CheckExact(texts) || PyTuple_CheckExact(texts) || call->pretokenized;
    int status = skips_arrow ? 0 : read_arrow(call, texts, &column->arrow);
    column->count = column->arrow.count;
    if (status) return status > 0;
    if (!(column->tuple = copy_to_tuple(call, texts))) return false;
    column->count = (size_t)PyTuple_GET_SIZE(column->tuple);
    return true;
}

static bool is_same_text(PyObject *a, PyObject *b) {
    if (a == b || !PyUnicode_CheckExact(a) || !PyUnicode_CheckExact(b)) return a == b;
    return PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b) && !PyUnicode_Compare(a, b);
}

static bool add_column_row(PythonCall *call, const TextColumn *column, size_t row, bool may_repeat) {
    if (column->single)
        return row ? check_call_status(call, repeat_input_sequence(&call->encode_call))
                   : add_call_input(call, column->single);
    if (column->tuple) {
        PyObject *text = PyTuple_GET_ITEM(column->tuple, row);
        if (may_repeat && row && is_same_text(text, PyTuple_GET_ITEM(column->tuple, row - 1)))
            return check_call_status(call, repeat_input_sequence(&call->encode_call));
        return add_call_input(call, text);
    }
    InputText text = column->arrow.texts[row];
    if (!text.data) PyErr_SetString(PyExc_TypeError, "text must be a string, not null");
    return text.data &&
           check_call_status(call, add_input_sequence(&call->encode_call) && add_input_text(&call->encode_call, text));
}

static bool add_text_columns(PythonCall *call, PyObject *texts, PyObject *pairs, TextColumn columns[2]) {
    if ((is_text(texts) && !pairs) || (pairs && is_text(pairs))) {
        PyErr_Format(PyExc_TypeError, "%s must be an iterable of texts; put a single one in a list",
                     pairs ? "pairs" : "texts");
        return false;
    }
    if (is_text(texts)) columns[0].single = texts;
    else if (!read_text_column(call, texts, columns)) return false;
    if (pairs && !read_text_column(call, pairs, columns + 1)) return false;
    size_t row_count = columns[pairs != NULL].count;
    if (!columns[0].single && columns[0].count != row_count) {
        PyErr_Format(PyExc_ValueError, "there are %zu texts but %zu pairs", columns[0].count, row_count);
        return false;
    }
    for (size_t row = 0; row < row_count; row++)
        if (!add_column_row(call, columns, row, pairs) || (pairs && !add_column_row(call, columns + 1, row, false)))
            return add_row_to_error(row);
    return true;
}

bool add_call_rows(PythonCall *call, PyObject *texts, PyObject *pairs) {
    TextColumn columns[2] = {0};
    bool is_added = add_text_columns(call, texts, pairs, columns);
    PyMem_Free(columns[0].arrow.texts);
    PyMem_Free(columns[1].arrow.texts);
    call->is_batch = true;
    return is_added;
}

/* Only the main thread handles signals. Another must not ask for the GIL while its workers run: if Python is exiting,
 * that ends the thread, and with it the stack that they read. */
static bool check_signals(void *context) {
    if (!may_be_main_thread()) return false;
    PyThreadState **state = context;
    PyEval_RestoreThread(*state);
    bool has_raised = PyErr_CheckSignals() < 0;
    *state = PyEval_SaveThread();
    return has_raised;
}

bool run_call(PythonCall *call) {
    if (call->encode_call.cost < MIN_CHARS_TO_RELEASE_GIL)
        return check_call_status(call, run_encode_call(&call->encode_call));
    PyThreadState *state = PyEval_SaveThread();
    call->encode_call.interruption = (Interruption){check_signals, &state};
    bool is_encoded = run_encode_call(&call->encode_call);
    call->encode_call.interruption = (Interruption){0};
    PyEval_RestoreThread(state);
    return check_call_status(call, is_encoded);
}
