/* Turns the engine's failures into exceptions. */
#include "python/binding.h"

static void raise_invalid_text(InputText text, Py_ssize_t offset) {
    Py_ssize_t length = (Py_ssize_t)text.length;
    PyObject *error = text.encoding == TEXT_UTF8
                          ? PyUnicodeDecodeError_Create("utf-8", text.data, length, offset, offset + 1, "invalid UTF-8")
                          : PyObject_CallFunction(PyExc_UnicodeEncodeError, "sNnns", "utf-8",
                                                  PyUnicode_FromKindAndData((int)text.encoding, text.data, length),
                                                  offset, offset + 1, "lone surrogate");
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
}

static void raise_special_token(const Tokenizer *tokenizer, Failure failure) {
    PyObject *token = byte_slice_to_str(get_token_text(tokenizer, failure.id));
    if (token)
        PyErr_Format(PyExc_ValueError,
                     "the text contains the special token %R at character %zu; special='text' encodes it as text",
                     token, failure.position);
    Py_XDECREF(token);
}

void *raise_too_long(void) {
    return PyErr_Format(
        PyExc_ValueError,
        "the text exceeds a limit: %d characters with no partition point, or 2**32 in total for offsets or segments",
        MAX_UNPARTITIONED_CHARS);
}

void *raise_failure(const Tokenizer *tokenizer, Failure failure, InputText text) {
    switch (failure.status) {
    case STATUS_OK:
    case STATUS_INTERRUPTED: break; /* the signal's handler has raised */
    case STATUS_NO_MEMORY: return PyErr_NoMemory();
    case STATUS_INVALID_TEXT: raise_invalid_text(text, (Py_ssize_t)failure.position); break;
    case STATUS_SPECIAL_TOKEN: raise_special_token(tokenizer, failure); break;
    case STATUS_TOO_LONG: return raise_too_long();
    case STATUS_NO_UNKNOWN_TOKEN:
        return PyErr_Format(PyExc_ValueError,
                            "text is out of vocabulary, and the model's unk_token is unset or not in its vocabulary");
    case STATUS_INVALID_ID:
        return PyErr_Format(PyExc_IndexError, "the id at index %zu is outside the vocabulary", failure.position);
    case STATUS_TOO_SHORT_TO_TRUNCATE:
        return PyErr_Format(PyExc_ValueError,
                            "Truncation error: Sequence to truncate too short to respect the provided max_length");
    case STATUS_MAX_LENGTH_TOO_SMALL:
        return PyErr_Format(PyExc_ValueError, "max_length=%u is less than the %zu ids that the template outputs",
                            failure.id, failure.position);
    case STATUS_NO_SECOND_TEXT: return PyErr_Format(PyExc_ValueError, "Truncation error: Second sequence not provided");
    }
    return NULL;
}

static void set_stolen_attribute(PyObject *object, const char *name, PyObject *stolen) {
    if (!stolen || PyObject_SetAttrString(object, name, stolen) < 0) PyErr_Clear();
    Py_XDECREF(stolen);
}

/* Adds the row to the message of an error about the input, and as the attribute `row`. */
void *add_row_to_error(size_t row) {
    PyObject *error = PyErr_GetRaisedException(), *type = (PyObject *)Py_TYPE(error);
    bool is_unicode = type == PyExc_UnicodeEncodeError || type == PyExc_UnicodeDecodeError;
    if (is_unicode || type == PyExc_TypeError || type == PyExc_ValueError || type == PyExc_IndexError ||
        type == PyExc_OverflowError) {
        PyObject *cause = is_unicode ? PyObject_GetAttrString(error, "reason") : PyObject_Str(error);
        PyObject *message = cause ? PyUnicode_FromFormat("%S (row %zu)", cause, row) : NULL;
        Py_XDECREF(cause);
        set_stolen_attribute(error, is_unicode ? "reason" : "args",
                             is_unicode ? message : Py_BuildValue("(N)", message));
        set_stolen_attribute(error, "row", PyLong_FromSize_t(row));
    }
    PyErr_SetRaisedException(error);
    return NULL;
}
