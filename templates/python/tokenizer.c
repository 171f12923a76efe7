/* The Tokenizer type. Methods whose speed does not matter are written in Python, in compiled_package/. */
#include "python/binding.h"

static PyObject *list_kernel_names(void) {
    const Kernel *kernels[MAX_KERNELS];
    list_kernels(kernels);
    Py_ssize_t count = 0;
    while (kernels[count]) count++;
    PyObject *names = PyTuple_New(count);
    for (Py_ssize_t k = 0; names && k < count; k++) {
        PyObject *name = PyUnicode_FromString(kernels[k]->name);
        if (name) PyTuple_SET_ITEM(names, k, name);
        else Py_CLEAR(names);
    }
    return names;
}

static const Kernel *select_kernel(const char *name, const char *setting_name) {
    const Kernel *kernel = find_kernel(name);
    PyObject *names = kernel ? NULL : list_kernel_names();
    if (names)
        PyErr_Format(PyExc_ValueError, "%s is '%s', which this CPU cannot run; it can run %R", setting_name, name,
                     names);
    Py_XDECREF(names);
    return kernel;
}

static TokenizerObject *allocate_tokenizer(Tokenizer engine, PyObject *model_owner, PyObject *name, PyObject *package,
                                           PyObject *directory) {
    TokenizerObject *self = engine.kernel ? (TokenizerObject *)PyType_GenericAlloc(&TokenizerType, 0) : NULL;
    if (!self) return NULL;
    self->engine = engine, self->model_owner = Py_XNewRef(model_owner);
    self->name = Py_NewRef(name), self->package = Py_NewRef(package), self->directory = Py_NewRef(directory);
    return self;
}

static PyObject *attach_new_pool(TokenizerObject *stolen, size_t cache_bytes) {
    if (stolen && !(stolen->engine.pool = PyMem_RawCalloc(1, sizeof(WorkspacePool)))) {
        Py_DECREF(stolen);
        return PyErr_NoMemory();
    }
    if (stolen) stolen->engine.pool->cache_bytes = cache_bytes;
    return (PyObject *)stolen;
}

static bool check_cache_bytes(long long bytes, const char *setting_name) {
    if (bytes >= MIN_CACHE_BYTES && bytes <= MAX_CACHE_BYTES) return true;
    return PyErr_Format(PyExc_ValueError, "%s must be a number of bytes from %d to %lld", setting_name, MIN_CACHE_BYTES,
                        MAX_CACHE_BYTES);
}

PyObject *create_tokenizer(const Model *model, PyObject *model_owner, PyObject *name, PyObject *package,
                           PyObject *directory) {
    char *text = getenv("TOKC_CACHE_BYTES"), *end = "";
    long long cache_bytes = text && *text ? strtoll(text, &end, 10) : DEFAULT_CACHE_BYTES;
    if (!check_cache_bytes(*end ? 0 : cache_bytes, "TOKC_CACHE_BYTES")) return NULL;
    Tokenizer engine = {model, (const Overlay *)model->overlay, select_kernel(getenv("TOKC_ISA"), "TOKC_ISA"), NULL};
    return attach_new_pool(allocate_tokenizer(engine, model_owner, name, package, directory), (size_t)cache_bytes);
}

/* A variant shares the workspace pool if it has the same kernel and cache size, because cached fragments do not depend
 * on the overlay. `overlay` is bytes, or None to keep the current one. */
static PyObject *tokenizer_create_derived(TokenizerObject *self, PyObject *args) {
    PyObject *overlay, *cache_size;
    const char *isa;
    if (!PyArg_ParseTuple(args, "OsO", &overlay, &isa, &cache_size)) return NULL;
    if (!PyIndex_Check(cache_size))
        return PyErr_Format(PyExc_TypeError, "cache_bytes must be an integer, not %T", cache_size);
    long long cache_bytes = PyNumber_AsSsize_t(cache_size, NULL);
    if (PyErr_Occurred() || !check_cache_bytes(cache_bytes, "cache_bytes")) return NULL;
    Tokenizer engine = {self->engine.model, self->engine.overlay, NULL, NULL};
    if (overlay == Py_None) overlay = self->overlay_owner;
    else if (!(engine.overlay = (const Overlay *)PyBytes_AsString(overlay))) return NULL;
    else if ((size_t)PyBytes_GET_SIZE(overlay) < sizeof(Overlay) || engine.overlay->version != FORMAT_VERSION)
        return PyErr_Format(PyExc_RuntimeError, "%U was compiled again since it was loaded; restart the process",
                            self->name);
    engine.kernel = select_kernel(isa, "isa");
    TokenizerObject *derived =
        allocate_tokenizer(engine, self->model_owner, self->name, self->package, self->directory);
    if (!derived) return NULL;
    derived->overlay_owner = Py_XNewRef(overlay);
    if (engine.kernel != self->engine.kernel || (size_t)cache_bytes != self->engine.pool->cache_bytes)
        return attach_new_pool(derived, (size_t)cache_bytes);
    derived->pool_owner = (TokenizerObject *)Py_NewRef(self->pool_owner ? self->pool_owner : self);
    derived->engine.pool = self->engine.pool;
    return (PyObject *)derived;
}

static void tokenizer_dealloc(TokenizerObject *self) {
    if (self->engine.pool && !self->pool_owner) {
        drain_workspace_pool(self->engine.pool);
        PyMem_RawFree(self->engine.pool);
    }
    free_chat_state(self->chat_state);
    Py_XDECREF(self->pool_owner);
    Py_XDECREF(self->model_owner);
    Py_XDECREF(self->overlay_owner);
    Py_DECREF(self->name);
    Py_DECREF(self->package);
    Py_DECREF(self->directory);
    PyObject_Free(self);
}

PyObject *call_package_function(TokenizerObject *self, const char *module_name, const char *function_name,
                                PyObject *args, PyObject *keywords) {
    PyObject *path = PyUnicode_FromFormat("%U.%s", self->package, module_name);
    PyObject *module = path ? PyImport_Import(path) : NULL;
    PyObject *function = module ? PyObject_GetAttrString(module, function_name) : NULL;
    PyObject *method = function ? PyMethod_New(function, (PyObject *)self) : NULL;
    PyObject *result = !method ? NULL : args ? PyObject_Call(method, args, keywords) : PyObject_CallNoArgs(method);
    Py_XDECREF(path);
    Py_XDECREF(module);
    Py_XDECREF(function);
    Py_XDECREF(method);
    return result;
}

#define DEFINE_PYTHON_METHOD(module, name) \
    static PyObject *python_##name(TokenizerObject *self, PyObject *args, PyObject *keywords) { \
        return call_package_function(self, module, #name, args, keywords); \
    }
DEFINE_PYTHON_METHOD("deriving", derive)
DEFINE_PYTHON_METHOD("pickling", reduce_tokenizer)
DEFINE_PYTHON_METHOD("pickling", restore_tokenizer)
DEFINE_PYTHON_METHOD("chunking", chunk)
DEFINE_PYTHON_METHOD("special_tokens", list_markup_ids)

static PyObject *get_description_field(TokenizerObject *self, void *function_name) {
    return call_package_function(self, "description", function_name, NULL, NULL);
}

static PyObject *return_self(PyObject *self, PyObject *Py_UNUSED(unused)) { return Py_NewRef(self); }

#define DEFINE_GETTER(name, value) \
    static PyObject *get_##name(TokenizerObject *self, void *Py_UNUSED(unused)) { return value; }
#define OVERLAY_TEXT(field) byte_slice_to_str(get_overlay_text(self->engine.overlay, self->engine.overlay->field))
DEFINE_GETTER(name, Py_NewRef(self->name))
DEFINE_GETTER(folder, Py_NewRef(self->directory))
DEFINE_GETTER(vocab_size, PyLong_FromUnsignedLong(self->engine.overlay->vocab_size))
DEFINE_GETTER(max_token_id, PyLong_FromLong((long)self->engine.overlay->id_count - 1))
DEFINE_GETTER(fingerprint, OVERLAY_TEXT(fingerprint))
DEFINE_GETTER(description, OVERLAY_TEXT(description))
DEFINE_GETTER(is_derived, PyBool_FromLong(self->overlay_owner != NULL))
DEFINE_GETTER(isa, PyUnicode_FromString(self->engine.kernel->name))
DEFINE_GETTER(cache_bytes, PyLong_FromSize_t(self->engine.pool->cache_bytes))

static PyObject *get_isas(TokenizerObject *Py_UNUSED(self), void *Py_UNUSED(unused)) { return list_kernel_names(); }

static PyObject *tokenizer_repr(TokenizerObject *self) {
    const Overlay *overlay = self->engine.overlay;
    return PyUnicode_FromFormat("<Tokenizer %R%s: %u tokens, %s, fingerprint %.12s>", self->name,
                                self->overlay_owner ? " (derived)" : "", overlay->vocab_size, self->engine.kernel->name,
                                get_overlay_text(overlay, overlay->fingerprint).bytes);
}

#include "python/docstrings.h"

/* clang-format off */
#define FASTCALL_METHOD(name) {#name, AS_METHOD(tokenizer_##name), METH_FASTCALL | METH_KEYWORDS, DOC_##name}
#define UNARY_METHOD(name) {#name, AS_METHOD(tokenizer_##name), METH_O, DOC_##name}
#define VARARGS_METHOD(name, function, doc) {name, AS_METHOD(function), METH_VARARGS | METH_KEYWORDS, doc}
#define PROPERTY(name, doc) {#name, (getter)get_##name, NULL, doc, NULL}
#define NAMED_TOKEN(name, role) \
    {#name "_token", (getter)get_named_token, NULL, "The model's " #name " token, or None.", (void *)role}, \
    {#name "_token_id", (getter)get_named_token_id, NULL, "The id of " #name "_token, or None.", (void *)role}

static PyGetSetDef tokenizer_properties[] = {
    PROPERTY(name, "The name to pass to tokc.load()."),
    PROPERTY(folder, "The directory of its package."),
    PROPERTY(vocab_size, "The number of tokens, added ones included."),
    PROPERTY(max_token_id, "The largest id. Ids can have gaps."),
    PROPERTY(fingerprint, "A hash of everything that determines the ids."),
    PROPERTY(isa, "The kernel in use."),
    PROPERTY(isas, "The kernels that this CPU can run, fastest first."),
    PROPERTY(cache_bytes, "The maximum size of one thread's caches."),
    NAMED_TOKEN(bos, ROLE_BOS),
    NAMED_TOKEN(eos, ROLE_EOS),
    NAMED_TOKEN(pad, ROLE_PAD),
    NAMED_TOKEN(unk, ROLE_UNK),
    NAMED_TOKEN(sep, ROLE_SEP),
    NAMED_TOKEN(cls, ROLE_CLS),
    NAMED_TOKEN(mask, ROLE_MASK),
    PROPERTY(stop_token_ids, "The ids that end generation, as a frozenset."),
    PROPERTY(model_max_length, "The model's maximum number of ids, or None. It is never applied implicitly."),
    PROPERTY(padding_side, "The default pad_side of encode_padded()."),
    {"info", (getter)get_description_field, NULL, "Metadata about the source file, as a dict.", "get_info"},
    {"added_tokens", (getter)get_description_field, NULL, "The added tokens, as in a tokenizer.json.", "get_added_tokens"},
    {"chat_template", (getter)get_description_field, NULL, "The default chat template's source, or None.", "get_chat_template"},
    {"chat_templates", (getter)get_description_field, NULL, "The source of each chat template, by name.", "get_chat_templates"},
    {"_description", (getter)get_description, NULL, NULL, NULL},
    {"_is_derived", (getter)get_is_derived, NULL, NULL, NULL},
    {0},
};

static PyMethodDef tokenizer_methods[] = {
    FASTCALL_METHOD(encode),
    FASTCALL_METHOD(encode_array),
    FASTCALL_METHOD(count),
    FASTCALL_METHOD(encode_full),
    FASTCALL_METHOD(encode_batch),
    FASTCALL_METHOD(encode_padded),
    FASTCALL_METHOD(encode_segments),
    FASTCALL_METHOD(render_chat),
    FASTCALL_METHOD(encode_chat),
    FASTCALL_METHOD(encode_chat_full),
    FASTCALL_METHOD(count_chat),
    FASTCALL_METHOD(decode),
    FASTCALL_METHOD(decode_bytes),
    FASTCALL_METHOD(decode_batch),
    FASTCALL_METHOD(decode_stream),
    FASTCALL_METHOD(id_to_bytes),
    FASTCALL_METHOD(get_vocab),
    FASTCALL_METHOD(get_vocab_bytes),
    FASTCALL_METHOD(num_special_tokens_to_add),
    UNARY_METHOD(token_to_id),
    UNARY_METHOD(id_to_token),
    UNARY_METHOD(normalize),
    VARARGS_METHOD("chunk", python_chunk, DOC_chunk),
    VARARGS_METHOD("derive", python_derive, DOC_derive),
    VARARGS_METHOD("__reduce__", python_reduce_tokenizer, NULL),
    VARARGS_METHOD("_restore", python_restore_tokenizer, NULL),
    VARARGS_METHOD("_list_markup_ids", python_list_markup_ids, NULL),
    {"__copy__", return_self, METH_NOARGS, NULL},
    {"__deepcopy__", return_self, METH_O, NULL},
    {"_create_derived", AS_METHOD(tokenizer_create_derived), METH_VARARGS, NULL},
    {"_find_model_id", AS_METHOD(tokenizer_find_model_id), METH_O, NULL},
    {"_restore_encoding", AS_METHOD(tokenizer_restore_encoding), METH_VARARGS, NULL},
    {"_restore_window", AS_METHOD(tokenizer_restore_window), METH_VARARGS, NULL},
    {"_restore_chat_encoding", AS_METHOD(tokenizer_restore_chat_encoding), METH_VARARGS, NULL},
    {"_restore_batch", AS_METHOD(tokenizer_restore_batch), METH_VARARGS, NULL},
    {0},
};
/* clang-format on */

PyTypeObject TokenizerType = {
    TYPE_HEAD,
    .tp_name = "tokc.Tokenizer",
    .tp_doc = "A compiled tokenizer. It has no mutable settings, so any number of threads may share it.",
    .tp_basicsize = sizeof(TokenizerObject),
    .tp_dealloc = (destructor)tokenizer_dealloc,
    .tp_repr = (reprfunc)tokenizer_repr,
    .tp_getset = tokenizer_properties,
    .tp_methods = tokenizer_methods,
};
