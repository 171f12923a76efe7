/* Converts between Python objects and values. A template sees only copies of plain data, never a Python object. */
#include "python/chat/renderer.h"

/* The amount that each value adds to request_size, and the cost of a temporary Python object in bytes and steps. */
enum { VALUE_SIZE = 8, OBJECT_BYTES = 64, OBJECT_STEPS = 16 };

PyObject *get_runtime_function(Renderer *renderer, const char *name) {
    PyObject *path = own_reference(renderer, PyUnicode_FromFormat("%U.chat.runtime", renderer->package));
    return own_reference(renderer, PyObject_GetAttrString(own_reference(renderer, PyImport_Import(path)), name));
}

/* With the GIL, the loops below tolerate a container that Python code changes between items. Without it, they read a
 * private copy. */
static PyObject *retain_or_copy_container(Renderer *renderer, PyObject *container) {
#ifdef Py_GIL_DISABLED
    if (PyDict_CheckExact(container)) return own_reference(renderer, PyDict_Copy(container));
    if (PyList_CheckExact(container)) return own_reference(renderer, PyList_GetSlice(container, 0, PY_SSIZE_T_MAX));
#endif
    return own_reference(renderer, Py_NewRef(container));
}

static Value import_dict(Renderer *renderer, PyObject *object, Origin origin) {
    object = retain_or_copy_container(renderer, object);
    Dict *dict = make_dict(renderer, (size_t)PyDict_GET_SIZE(object));
    PyObject *key, *item;
    for (Py_ssize_t position = 0; dict->count < dict->capacity && PyDict_Next(object, &position, &key, &item);) {
        bool is_plain_key = PyUnicode_CheckExact(key);
        if (!is_plain_key) own_reference(renderer, Py_NewRef(item));
        DictEntry entry = {.key = import_value(renderer, key, origin)};
        entry.value = import_value(renderer, item, origin);
        if (is_plain_key) dict->entries[dict->count++] = entry;
        else set_entry(renderer, dict, entry.key, entry.value);
    }
    return (Value){.type = VALUE_DICT, .origin = origin, .dict = dict};
}

static Value import_array(Renderer *renderer, PyObject *object, Origin origin) {
    object = retain_or_copy_container(renderer, object);
    Value array = make_array(renderer, PyList_CheckExact(object) ? VALUE_LIST : VALUE_TUPLE, (size_t)Py_SIZE(object));
    for (Py_ssize_t index = 0; index < (Py_ssize_t)array.count; index++) {
        if (index >= Py_SIZE(object)) raise_error(renderer, PyExc_ValueError, "a list changed size while it was read");
        array.items[index] = import_value(renderer, PySequence_Fast_GET_ITEM(object, index), origin);
    }
    array.origin = origin;
    return array;
}

static NO_INLINE Value import_non_string(Renderer *renderer, PyObject *object, Origin origin) {
    if (object == Py_None) return (Value){.type = VALUE_NONE, .origin = origin};
    if (PyBool_Check(object)) return (Value){.type = VALUE_BOOLEAN, .origin = origin, .integer = object == Py_True};
    if (PyFloat_CheckExact(object))
        return (Value){.type = VALUE_FLOAT, .origin = origin, .float_value = PyFloat_AS_DOUBLE(object)};
    if (PyLong_CheckExact(object)) {
        int overflow;
        int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (!overflow) return (Value){.type = VALUE_INTEGER, .origin = origin, .integer = integer};
        return (Value){
            .type = VALUE_BIG_INTEGER, .origin = origin, .big_integer = own_reference(renderer, Py_NewRef(object))};
    }
    enter_nesting(renderer);
    Value value;
    if (PyDict_CheckExact(object)) value = import_dict(renderer, object, origin);
    else if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) value = import_array(renderer, object, origin);
    else {
        own_reference(renderer, Py_NewRef(object));
        PyObject *plain = PyObject_CallOneArg(get_runtime_function(renderer, "convert_to_plain_data"), object);
        value = import_value(renderer, own_reference(renderer, plain), origin);
    }
    leave_nesting(renderer);
    return value;
}

Value import_value(Renderer *renderer, PyObject *object, Origin origin) {
    renderer->request_size += VALUE_SIZE;
    if (!PyUnicode_CheckExact(object)) return import_non_string(renderer, object, origin);
    size_t length = (size_t)PyUnicode_GET_LENGTH(own_reference(renderer, Py_NewRef(object)));
    check_length(renderer, length);
    renderer->request_size += length;
    return make_string(renderer, (TextRun){PyUnicode_DATA(object), (uint32_t)length, origin, PyUnicode_KIND(object)});
}

static PyObject *charge_object(Renderer *renderer, PyObject *object) {
    own_reference(renderer, object);
    size_t size = PyUnicode_Check(object) ? (size_t)PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object) : 0;
    charge_bytes(renderer, OBJECT_BYTES + size);
    charge_steps(renderer, OBJECT_STEPS + size);
    return object;
}

Value import_result(Renderer *renderer, PyObject *object, Origin origin) {
    if (PyComplex_Check(charge_object(renderer, object)))
        raise_error(renderer, PyExc_ValueError, "complex numbers are not supported");
    /* A result must not raise the limits of a later render in the same call. */
    size_t request_size = renderer->request_size;
    Value value = import_value(renderer, object, origin);
    renderer->request_size = request_size;
    return value;
}

PyObject *export_runs(Renderer *renderer, const TextRun *runs, size_t run_count) {
    /* A str must have the narrowest representation. The union of the bits is in the same class as the maximum. */
    size_t length = 0;
    uint32_t bits = 0;
    for (const TextRun *run = runs; run < runs + run_count; length += run++->length) {
        uint32_t class_bit = run->width == 1 ? 0x80 : run->width == 2 ? 0x100 : 0x10000;
        for (size_t index = 0; index < run->length && bits < class_bit;) {
            size_t end = Py_MIN(index + 64, (size_t)run->length);
            if (run->width == 1 && end - index == 64) {
                uint8_t block_bits = 0;
                for (size_t lane = 0; lane < 64; lane++) block_bits |= ((const uint8_t *)run->data)[index + lane];
                bits |= block_bits, index = end;
            }
            while (index < end) bits |= get_char(*run, index++);
        }
    }
    PyObject *text = own_reference(renderer, PyUnicode_New((Py_ssize_t)length, Py_MIN(bits, 0x10FFFFu)));
    char *cursor = PyUnicode_DATA(text);
    for (const TextRun *run = runs; run < runs + run_count; cursor += (size_t)run++->length * PyUnicode_KIND(text))
        copy_chars(cursor, PyUnicode_KIND(text), *run);
    return text;
}

PyObject *export_scalar(Renderer *renderer, Value value) {
    switch (value.type) {
    case VALUE_NONE: return Py_None;
    case VALUE_BOOLEAN: return value.integer ? Py_True : Py_False;
    case VALUE_INTEGER: return charge_object(renderer, PyLong_FromLongLong(value.integer));
    case VALUE_BIG_INTEGER: return value.big_integer;
    case VALUE_FLOAT: return charge_object(renderer, PyFloat_FromDouble(value.float_value));
    case VALUE_STRING:
        return charge_object(renderer, Py_NewRef(export_runs(renderer, value.string->runs, value.string->run_count)));
    default: raise_wrong_type(renderer, "expected a string, a number or None", value);
    }
}

static PyObject *export_argument(Renderer *renderer, Value value, Origin *origin) {
    if (value.type == VALUE_STRING) *origin = get_least_trusted(*origin, get_string_origin(value.string));
    return export_scalar(renderer, value);
}

/* Calls `function(input, *arguments)`. The result has the least trusted origin of any argument. */
Value call_python_function(Renderer *renderer, PyObject *function, Value input, CallArguments arguments) {
    size_t keyword_count = arguments.keywords ? arguments.keywords->count : 0;
    PyObject **positional = ALLOCATE(renderer, PyObject *, 1 + arguments.count);
    PyObject *keywords = keyword_count ? charge_object(renderer, PyDict_New()) : NULL;
    Origin origin = ORIGIN_TEMPLATE;
    for (size_t index = 0; index <= arguments.count; index++)
        positional[index] = export_argument(renderer, index ? arguments.positional[index - 1] : input, &origin);
    for (size_t index = 0; index < keyword_count; index++) {
        DictEntry entry = arguments.keywords->entries[index];
        PyObject *name = export_scalar(renderer, entry.key);
        if (PyDict_SetItem(keywords, name, export_argument(renderer, entry.value, &origin)) < 0)
            propagate_error(renderer);
    }
    return import_result(renderer, PyObject_VectorcallDict(function, positional, 1 + arguments.count, keywords),
                         origin);
}
