/* The extension module. A compiled one is the package itself, and holds `tokenizer`. The generic one holds
 * `load_generic_model`. */
#include "python/binding.h"

#ifdef TOKC_BAKED
#ifdef _WIN32
#define PATH_SEPARATOR '\\'
#else
#define PATH_SEPARATOR '/'
#endif

static int add_module_contents(PyObject *module) {
    PyObject *name = PyUnicode_FromString(TOKC_NAME), *package = name ? PyModule_GetNameObject(module) : NULL;
    PyObject *file = package ? PyModule_GetFilenameObject(module) : NULL;
    Py_ssize_t slash = file ? PyUnicode_FindChar(file, PATH_SEPARATOR, 0, PY_SSIZE_T_MAX, -1) : 0;
    PyObject *directory = file ? PyUnicode_Substring(file, 0, slash > 0 ? slash : 0) : NULL;
    PyObject *tokenizer = directory ? create_tokenizer(&baked_model, NULL, name, package, directory) : NULL;
    int status = PyModule_AddObjectRef(module, "tokenizer", tokenizer);
    Py_XDECREF(name);
    Py_XDECREF(package);
    Py_XDECREF(file);
    Py_XDECREF(directory);
    Py_XDECREF(tokenizer);
    return status;
}
#else
#define TOKC_NAME "generic"
#define TOKC_MODULE_INIT PyInit_tokc_generic

/* `model` is a buffer that holds a Model, and `owner` keeps its tables alive. */
static PyObject *load_generic_model(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer model;
    PyObject *owner, *name, *package, *directory;
    if (!PyArg_ParseTuple(args, "y*OUUU", &model, &owner, &name, &package, &directory)) return NULL;
    bool is_compatible = model.len == sizeof(Model) && ((const Model *)model.buf)->version == FORMAT_VERSION;
    PyObject *tokenizer = is_compatible ? create_tokenizer(model.buf, owner, name, package, directory)
                                        : PyErr_Format(PyExc_ValueError, "the model is not of this build's format");
    PyBuffer_Release(&model);
    return tokenizer;
}

static int add_module_contents(PyObject *module) {
    static PyMethodDef functions[] = {{"load", load_generic_model, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
#endif

static int execute_module(PyObject *module) {
    PyTypeObject *types[] = {&TokenizerType, &EncodingType, &BatchType, &DecodeStreamType, &ChatEncodingType};
    if (!intern_parameters() || !check_int_layout() || PyType_Ready(&EncodingStateType) < 0 ||
        PyType_Ready(&BatchBufferType) < 0)
        return -1;
    for (size_t k = 0; k < Py_ARRAY_LENGTH(types); k++)
        if (PyModule_AddType(module, types[k]) < 0) return -1;
    return add_module_contents(module);
}

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, execute_module},
                                          {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
                                          {Py_mod_gil, Py_MOD_GIL_NOT_USED},
                                          {0}};

static PyModuleDef module_definition = {PyModuleDef_HEAD_INIT, .m_name = "tokc_" TOKC_NAME,
                                        .m_doc = "A tokenizer compiled by tokc.", .m_slots = module_slots};

PyMODINIT_FUNC TOKC_MODULE_INIT(void) { return PyModuleDef_Init(&module_definition); }
