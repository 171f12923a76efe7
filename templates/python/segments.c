/* `encode_segments`: one text, of which only some ranges may yield control tokens. */
#include "python/binding.h"

#include "engine/text_offsets.h"

/* Returns the segment's text as a str. */
static PyObject *read_segment(PyObject *segment, bool *is_trusted) {
    if (!(PyTuple_Check(segment) || PyList_Check(segment)) || Py_SIZE(segment) != 2)
        return PyErr_Format(PyExc_TypeError, "a segment is a pair (text, trusted), not %R", segment);
    PyObject *text = PySequence_GetItem(segment, 0), *flag = text ? PySequence_GetItem(segment, 1) : NULL;
    PyObject *result = NULL;
    InputText input;
    /* Any non-empty string is true, so a mistake in the order of the pair would grant trust. */
    if (flag && !PyBool_Check(flag)) PyErr_Format(PyExc_TypeError, "trusted must be True or False, not %R", flag);
    else if (flag && read_text(text, &input))
        result = PyUnicode_Check(text) ? Py_NewRef(text) : PyUnicode_FromEncodedObject(text, "utf-8", NULL);
    *is_trusted = flag == Py_True;
    Py_XDECREF(text);
    Py_XDECREF(flag);
    return result;
}

/* Returns the joined text, and sets the trusted ranges in `options`. */
static PyObject *join_segments(PyObject *segments, TrustedRange *ranges, EncodeOptions *options) {
    PyObject *texts = PyTuple_New(PyTuple_GET_SIZE(segments));
    if (!texts) return NULL;
    size_t length = 0, range_count = 0;
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(segments); k++) {
        bool is_trusted = false;
        PyObject *text = read_segment(PyTuple_GET_ITEM(segments, k), &is_trusted);
        if (!text) {
            Py_DECREF(texts);
            return add_row_to_error((size_t)k);
        }
        PyTuple_SET_ITEM(texts, k, text);
        size_t start = length;
        length += (size_t)PyUnicode_GET_LENGTH(text);
        if (length > UINT32_MAX) {
            Py_DECREF(texts);
            return raise_too_long();
        }
        if (is_trusted) range_count = append_trusted_range(ranges, range_count, start, length);
    }
    set_trusted_ranges(options, ranges, range_count, length);
    PyObject *joined = PyUnicode_Join(Py_GetConstantBorrowed(Py_CONSTANT_EMPTY_STR), texts);
    Py_DECREF(texts);
    return joined;
}

METHOD(tokenizer_encode_segments) {
    static const Signature signature = {"encode_segments", ARG_segments, ARG_COUNT, true,
                                        ENCODE_OPTIONS & ~ARG(pretokenized)};
    EncodeArguments arguments;
    if (!parse_encode_arguments(self, &signature, args, count, keywords, &arguments)) return NULL;
    EncodeOptions *options = &arguments.options;
    if (options->special != SPECIAL_TEXT && options->special != SPECIAL_ERROR) {
        if (get_argument(&arguments.all, ARG_special))
            return PyErr_Format(PyExc_ValueError,
                                "special applies to the untrusted segments, and must be 'text' or 'error'");
        options->special = SPECIAL_TEXT;
    }
    PyObject *segments = PySequence_Tuple(arguments.all.values[ARG_segments]);
    if (!segments) return NULL;
    TrustedRange *ranges = PyMem_New(TrustedRange, (size_t)PyTuple_GET_SIZE(segments));
    PyObject *text = ranges ? join_segments(segments, ranges, options) : PyErr_NoMemory();
    PyObject *ids = text ? encode_to_list(self, &arguments, text) : NULL;
    Py_XDECREF(text);
    Py_DECREF(segments);
    PyMem_Free(ranges);
    return ids;
}
