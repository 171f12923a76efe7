/* Creates the Python objects that results are returned in. */
#include "python/binding.h"

PyObject *create_id_list(const uint32_t *ids, size_t count) {
    PyObject *list = allocate_id_list(count);
    if (list && !append_ids_to_list(list, ids, count)) Py_CLEAR(list);
    return list;
}

PyObject *optional_size_to_int(size_t value, size_t sentinel) {
    return value == sentinel ? Py_NewRef(Py_None) : PyLong_FromSize_t(value);
}

PyObject *byte_slice_to_str(ByteSlice literal) {
    return literal.bytes ? PyUnicode_DecodeUTF8((const char *)literal.bytes, literal.length, NULL) : Py_NewRef(Py_None);
}

/* A tuple of a dtype for each ArrayType, then these. NumPy is imported by the first call that needs it. */
enum { NUMPY_DTYPE = ARRAY_TYPE_COUNT, NUMPY_EMPTY, NUMPY_FROMBUFFER };
static PyObject *import_numpy_objects(void) {
    static PyObject *_Atomic cached;
    if (cached) return cached;
    PyObject *dtype = PyImport_ImportModuleAttrString("numpy", "dtype");
    PyObject *empty = dtype ? PyImport_ImportModuleAttrString("numpy", "empty") : NULL;
    PyObject *frombuffer = empty ? PyImport_ImportModuleAttrString("numpy", "frombuffer") : NULL;
    PyObject *uint32 = frombuffer ? PyObject_CallFunction(dtype, "s", "uint32") : NULL;
    PyObject *int32 = uint32 ? PyObject_CallFunction(dtype, "s", "int32") : NULL;
    PyObject *int64 = int32 ? PyObject_CallFunction(dtype, "s", "int64") : NULL;
    PyObject *objects = Py_BuildValue("NNNNNN", uint32, int32, int64, dtype, empty, frombuffer);
    if (objects) cached = objects;
    return objects;
}

bool read_array_type(PyObject *dtype, ArrayType *out) {
    PyObject *numpy = import_numpy_objects();
    PyObject *resolved = numpy ? PyObject_CallOneArg(PyTuple_GET_ITEM(numpy, NUMPY_DTYPE), dtype) : NULL;
    if (!resolved) return false;
    int is_equal = 0;
    for (ArrayType type = 0; !is_equal && type < ARRAY_TYPE_COUNT; type++)
        is_equal = PyObject_RichCompareBool(resolved, PyTuple_GET_ITEM(numpy, type), Py_EQ), *out = type;
    if (!is_equal) PyErr_Format(PyExc_ValueError, "dtype must be int64, int32 or uint32, not %S", resolved);
    Py_DECREF(resolved);
    return is_equal > 0;
}

PyObject *create_array(ArrayType type, PyObject *stolen_shape, void **data) {
    PyObject *numpy = stolen_shape ? import_numpy_objects() : NULL, *array = NULL;
    if (numpy) {
        PyObject *args[] = {stolen_shape, PyTuple_GET_ITEM(numpy, type)};
        array = PyObject_Vectorcall(PyTuple_GET_ITEM(numpy, NUMPY_EMPTY), args, 2, NULL);
    }
    Py_XDECREF(stolen_shape);
    Py_buffer view;
    if (array && PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) Py_CLEAR(array);
    if (!array) return NULL;
    *data = view.buf;
    PyBuffer_Release(&view);
    return array;
}

PyObject *create_array_view(ArrayType type, PyObject *stolen_buffer, size_t byte_offset, size_t count) {
    PyObject *numpy = stolen_buffer ? import_numpy_objects() : NULL, *array = NULL;
    if (numpy)
        array = PyObject_CallFunction(PyTuple_GET_ITEM(numpy, NUMPY_FROMBUFFER), "OOnn", stolen_buffer,
                                      PyTuple_GET_ITEM(numpy, type), (Py_ssize_t)count, (Py_ssize_t)byte_offset);
    Py_XDECREF(stolen_buffer);
    return array;
}
