/* Reads the texts of an Arrow array or stream in place. */
#include "python/arrow.h"

typedef struct {
    int32_t length;
    union {
        uint8_t bytes[12];
        struct {
            int32_t prefix, buffer, offset;
        };
    };
} ArrowStringView;

static bool is_run_end_encoded(const ArrowSchema *schema) { return !strcmp(schema->format, "+r"); }

/* The null type is accepted because an empty column has it. */
static bool check_arrow_type(const ArrowSchema *schema) {
    if (schema->dictionary) return check_arrow_type(schema->dictionary);
    if (is_run_end_encoded(schema)) return check_arrow_type(schema->children[1]);
    const char *format = schema->format + (schema->format[0] == 'v');
    return (strlen(format) == 1 && strchr("uUzZn", *format)) ||
           PyErr_Format(PyExc_TypeError, "an Arrow array of texts must hold strings or binary, not format '%s'",
                        schema->format);
}

/* `format` is one of "cCsSiIlL". A negative value is read as a large one, which is out of range. */
static uint64_t read_arrow_integer(const ArrowArray *array, char format, int64_t row) {
    const void *values = array->buffers[1];
    int64_t index = array->offset + row;
    switch (format | 32) {
    case 'c': return ((const uint8_t *)values)[index];
    case 's': return ((const uint16_t *)values)[index];
    case 'i': return ((const uint32_t *)values)[index];
    default: return ((const uint64_t *)values)[index];
    }
}

static int64_t find_arrow_run(const ArrowSchema *schema, const ArrowArray *array, int64_t index) {
    int64_t low = 0, high = array->children[0]->length;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        uint64_t run_end = read_arrow_integer(array->children[0], schema->children[0]->format[0], middle);
        if (run_end <= (uint64_t)index) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* `data` is null for a null, and for a dictionary index that is out of range. */
static InputText get_arrow_text(const ArrowSchema *schema, const ArrowArray *array, int64_t row) {
    char layout = schema->format[0];
    if (layout == 'n' || row < 0 || row >= array->length) return (InputText){0};
    int64_t index = array->offset + row, start, end;
    if (layout == '+')
        return get_arrow_text(schema->children[1], array->children[1], find_arrow_run(schema, array, index));
    const uint8_t *validity = array->buffers[0], *bytes;
    if (array->null_count && validity && !has_bit(validity, (size_t)index)) return (InputText){0};
    if (schema->dictionary)
        return get_arrow_text(schema->dictionary, array->dictionary, (int64_t)read_arrow_integer(array, layout, row));
    if (layout == 'v') {
        const ArrowStringView *view = (const ArrowStringView *)array->buffers[1] + index;
        bool is_inline = view->length <= (int32_t)sizeof view->bytes;
        bytes = is_inline ? view->bytes : array->buffers[2 + view->buffer];
        start = is_inline ? 0 : view->offset, end = start + view->length;
    } else {
        char offset_format = layout == 'U' || layout == 'Z' ? 'l' : 'i';
        bytes = array->buffers[2];
        start = (int64_t)read_arrow_integer(array, offset_format, row);
        end = (int64_t)read_arrow_integer(array, offset_format, row + 1);
    }
    return end > start ? (InputText){bytes + start, (size_t)(end - start), TEXT_UTF8} : (InputText){"", 0, TEXT_UTF8};
}

static bool append_arrow_texts(const ArrowSchema *schema, const ArrowArray *array, ArrowTexts *out) {
    InputText *texts = PyMem_Realloc(out->texts, (out->count + (size_t)array->length) * sizeof *texts);
    if (!texts) return PyErr_NoMemory();
    out->texts = texts;
    for (int64_t row = 0; row < array->length; row++) texts[out->count++] = get_arrow_text(schema, array, row);
    return true;
}

/* A consumer that moves a struct out of its capsule clears `release`. */
static bool check_not_consumed(bool has_release) {
    return has_release || PyErr_Format(PyExc_ValueError, "the Arrow data has already been taken from its capsule");
}

static bool check_arrow_status(ArrowStream *stream, int error) {
    const char *message = error ? stream->get_last_error(stream) : NULL;
    if (error) PyErr_Format(PyExc_OSError, "cannot read the Arrow stream: %s", message ? message : strerror(error));
    return !error;
}

static bool read_arrow_stream(PythonCall *call, PyObject *capsule, ArrowTexts *out) {
    ArrowStream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    ArrowSchema *schema;
    ArrowArray *array;
    if (!stream || !check_not_consumed(stream->release) || !retain_object(call, create_schema_capsule(&schema)) ||
        !check_arrow_status(stream, stream->get_schema(stream, schema)) || !check_arrow_type(schema))
        return false;
    while (retain_object(call, create_array_capsule(&array)) &&
           check_arrow_status(stream, stream->get_next(stream, array))) {
        if (!array->release) return true;
        if (!append_arrow_texts(schema, array, out)) return false;
    }
    return false;
}

static bool read_arrow_array(PyObject *capsules, ArrowTexts *out) {
    PyObject *schema_capsule, *array_capsule;
    if (!PyArg_ParseTuple(capsules, "OO", &schema_capsule, &array_capsule)) return false;
    ArrowSchema *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
    ArrowArray *array = schema ? PyCapsule_GetPointer(array_capsule, "arrow_array") : NULL;
    return array && check_not_consumed(schema->release && array->release) && check_arrow_type(schema) &&
           append_arrow_texts(schema, array, out);
}

int read_arrow(PythonCall *call, PyObject *object, ArrowTexts *out) {
    int is_array = PyObject_HasAttrStringWithError((PyObject *)Py_TYPE(object), "__arrow_c_array__");
    int is_arrow =
        is_array ? is_array : PyObject_HasAttrStringWithError((PyObject *)Py_TYPE(object), "__arrow_c_stream__");
    if (is_arrow <= 0) return is_arrow;
    /* An empty column often has an arbitrary type, such as float64 in pandas. Iterating it gives no rows. */
    if (PySequence_Check(object) && PyObject_Length(object) == 0) return 0;
    PyErr_Clear();
    PyObject *exported = PyObject_CallMethod(object, is_array ? "__arrow_c_array__" : "__arrow_c_stream__", NULL);
    /* A pandas column has the method even where pyarrow is missing, and can still be iterated. */
    if (!exported && PyErr_ExceptionMatches(PyExc_ImportError)) {
        PyErr_Clear();
        return 0;
    }
    if (!retain_object(call, exported)) return -1;
    return (is_array ? read_arrow_array(exported, out) : read_arrow_stream(call, exported, out)) ? 1 : -1;
}
