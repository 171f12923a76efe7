/* Declarations that the files of the Python binding share. Unless a comment says otherwise, a function that returns
 * false or null has set an exception. A parameter named `stolen*` is a reference that the function consumes; it may be
 * null after a failure. */
#pragma once
#include <Python.h>

#include "engine/output.h"
#include "engine/vocabulary.h"

typedef struct TokenizerObject {
    PyObject_HEAD
    Tokenizer engine; /* the model, overlay, kernel and workspace pool that engine/ functions take */
    PyObject *name, *package, *directory;  /* `package` holds the modules of compiled_package/ */
    PyObject *model_owner, *overlay_owner; /* keep `engine`'s data alive; null if it is baked into the module */
    struct TokenizerObject *pool_owner;    /* null if this object owns the pool */
    _Atomic bool alignments_were_read;     /* by the user of the last Encoding; the next then computes them eagerly */
    struct ChatState *_Atomic chat_state;  /* null until the first chat call */
} TokenizerObject;

extern PyTypeObject TokenizerType, EncodingType, EncodingStateType, BatchType, BatchBufferType, DecodeStreamType,
    ChatEncodingType;

#define TYPE_HEAD .ob_base = {PyObject_HEAD_INIT(NULL) 0}
#define METHOD(name) PyObject *name(TokenizerObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* Releasing the GIL and reacquiring it can cost more than a short input takes. */
enum { MIN_CHARS_TO_RELEASE_GIL = 16 << 10, MIN_IDS_TO_RELEASE_GIL = 256 << 10 };
INLINE PyThreadState *release_gil_if(bool condition) { return condition ? PyEval_SaveThread() : NULL; }
INLINE void reacquire_gil(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

/* tokenizer.c */
PyObject *create_tokenizer(const Model *model, PyObject *model_owner, PyObject *name, PyObject *package,
                           PyObject *directory);

/* Calls `function(self, *args, **keywords)` of a module in the package. `args` and `keywords` may be null. */
PyObject *call_package_function(TokenizerObject *self, const char *module_name, const char *function_name,
                                PyObject *args, PyObject *keywords);

/* config.c: getters. `role` is ROLE_BOS or the like. */
PyObject *get_named_token(TokenizerObject *self, void *role);
PyObject *get_named_token_id(TokenizerObject *self, void *role);
PyObject *get_stop_token_ids(TokenizerObject *self, void *unused);
PyObject *get_model_max_length(TokenizerObject *self, void *unused);
PyObject *get_padding_side(TokenizerObject *self, void *unused);

/* arguments.c */
/* clang-format off */
#define PARAMETERS(X) \
    X(add_special_tokens) X(max_length) X(special) X(threads) X(truncation) X(truncation_side) X(pretokenized) \
    X(text) X(pair) X(texts) X(pairs) X(segments) X(stride) \
    X(pad_id) X(pad_to) X(pad_multiple) X(pad_side) X(pad_type_id) X(type_ids) X(dtype) \
    X(skip_special_tokens) X(id) X(ids) X(rows) X(prompt) X(stop) X(with_added_tokens)
/* clang-format on */
#define AS_ENUM(name) ARG_##name,
typedef enum { PARAMETERS(AS_ENUM) ARG_COUNT } Parameter;
_Static_assert(ARG_COUNT < 32, "a set of parameters is an unsigned bit mask");
#define ARG(name) (1u << ARG_##name)
#define ENCODE_OPTIONS ((1u << ARG_text) - 1)

/* A method takes `first` and `second` by position or by name, and those in `keyword_only` by name. */
typedef struct {
    const char *method;
    Parameter first, second; /* `second` is ARG_COUNT if there is none */
    bool requires_first;
    unsigned keyword_only;
} Signature;

typedef struct {
    unsigned present; /* a bit for each parameter; the other `values` are uninitialized */
    PyObject *values[ARG_COUNT];
} Arguments;

/* The arguments of a method that encodes, with its ENCODE_OPTIONS converted. */
typedef struct {
    Arguments all;
    EncodeOptions options;
    bool pretokenized;
} EncodeArguments;

/* Returns null, with no exception, if the argument was omitted or is None. */
INLINE PyObject *get_argument(const Arguments *arguments, Parameter parameter) {
    bool is_present = arguments->present >> parameter & 1 && arguments->values[parameter] != Py_None;
    return is_present ? arguments->values[parameter] : NULL;
}

bool intern_parameters(void);
bool parse_any_arguments(const Signature *signature, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                         Arguments *out);
bool read_truth(PyObject *value, bool *out);

/* These two leave their output unchanged if the argument is absent. */
bool read_size(const Arguments *arguments, Parameter parameter, size_t min_value, size_t *out);
bool read_side(const Arguments *arguments, Parameter parameter, bool *is_left);

bool read_options(EncodeArguments *out);

/* These are inline so that the usual call, with one argument, costs a few instructions. */
INLINE bool parse_arguments(const Signature *signature, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                            Arguments *out) {
    if (count != 1 || keywords) return parse_any_arguments(signature, args, count, keywords, out);
    out->present = 1u << signature->first, out->values[signature->first] = args[0];
    return true;
}

INLINE bool read_flag(const Arguments *arguments, Parameter parameter, bool *out) {
    PyObject *value = get_argument(arguments, parameter);
    if (value == Py_True || value == Py_False) *out = value == Py_True;
    else if (value) return read_truth(value, out);
    return true;
}

INLINE bool parse_encode_arguments(const TokenizerObject *self, const Signature *signature, PyObject *const *args,
                                   Py_ssize_t count, PyObject *keywords, EncodeArguments *out) {
    out->options = DEFAULT_ENCODE_OPTIONS, out->pretokenized = false;
    if (!parse_arguments(signature, args, count, keywords, &out->all) ||
        !read_flag(&out->all, ARG_add_special_tokens, &out->options.add_special_tokens) ||
        (out->all.present & ENCODE_OPTIONS & ~ARG(add_special_tokens) && !read_options(out)))
        return false;
    if (self->engine.overlay->default_special_is_text && !get_argument(&out->all, ARG_special))
        out->options.special = SPECIAL_TEXT;
    return true;
}

/* inputs.c. Call `end_call` whatever `begin_call` returns. */
typedef struct {
    EncodeCall encode_call;
    bool pretokenized, is_batch;
    PyObject *owners; /* a list of the objects that the texts point into, or null */
} PythonCall;

INLINE bool is_text(PyObject *object) { return PyUnicode_Check(object) || PyBytes_Check(object); }
bool read_text(PyObject *text, InputText *out);
bool begin_call(PythonCall *call, TokenizerObject *self, const EncodeOptions *options, bool pretokenized,
                bool has_pairs);
bool retain_object(PythonCall *call, PyObject *stolen);
bool add_call_input(PythonCall *call, PyObject *text);
bool add_call_rows(PythonCall *call, PyObject *texts, PyObject *pairs);
bool run_call(PythonCall *call);
void end_call(PythonCall *call);

/* arrow_import.c */
typedef struct {
    InputText *texts; /* from PyMem_Realloc; the `data` of a null is null */
    size_t count;
} ArrowTexts;
/* Returns 1 on success, 0 if the object does not export Arrow data, and -1 on an error. */
int read_arrow(PythonCall *call, PyObject *object, ArrowTexts *out);

/* arrow_export.c. The arrays must live as long as `owner`. */
PyObject *export_arrow(PyObject *owner, const int64_t *bounds, size_t row_count, const uint32_t *ids);

/* cpython_internals.c */
bool check_int_layout(void);
PyObject *get_shared_int(uint32_t value);
/* Returns an empty list, to which the next two functions can append `capacity` ids in all. */
PyObject *allocate_id_list(size_t capacity);
bool append_ids_to_list(PyObject *list, const uint32_t *ids, size_t count);
/* For ids that are listed repeatedly. `are_shared` starts false, and records that their shared ints exist. */
bool append_memoized_ids_to_list(PyObject *list, const uint32_t *ids, size_t count, bool *are_shared);

/* results.c */
typedef enum { ARRAY_UINT32, ARRAY_INT32, ARRAY_INT64, ARRAY_TYPE_COUNT } ArrayType;
bool read_array_type(PyObject *dtype, ArrayType *out);
PyObject *create_array(ArrayType type, PyObject *stolen_shape, void **data);
PyObject *create_array_view(ArrayType type, PyObject *stolen_buffer, size_t byte_offset, size_t count);
PyObject *create_id_list(const uint32_t *ids, size_t count);
/* Returns None if `literal.bytes` is null. */
PyObject *byte_slice_to_str(ByteSlice literal);
/* Returns None if `value` equals `sentinel`. */
PyObject *optional_size_to_int(size_t value, size_t sentinel);

/* errors.c: these return null. */
void *raise_failure(const Tokenizer *tokenizer, Failure failure, InputText text);
void *raise_too_long(void);
void *add_row_to_error(size_t row);

/* batch.c */
PyObject *create_batch(TokenizerObject *tokenizer, const EncodeCall *encode_call);

/* The Tokenizer's methods, by file. */

/* encode.c, segments.c and padding.c */
PyObject *encode_to_list(TokenizerObject *self, const EncodeArguments *arguments, PyObject *text);
PyObject *encode_rows(TokenizerObject *self, const EncodeArguments *arguments,
                      PyObject *(*make_result)(TokenizerObject *, const EncodeCall *, const Arguments *));
METHOD(tokenizer_encode);
METHOD(tokenizer_encode_array);
METHOD(tokenizer_count);
METHOD(tokenizer_encode_batch);
METHOD(tokenizer_encode_segments);
METHOD(tokenizer_encode_padded);
PyObject *tokenizer_normalize(TokenizerObject *self, PyObject *text);

/* encoding.c, encoding_pickle.c and batch.c */
METHOD(tokenizer_encode_full);
PyObject *tokenizer_restore_encoding(TokenizerObject *self, PyObject *args);
PyObject *tokenizer_restore_window(TokenizerObject *self, PyObject *args);
PyObject *tokenizer_restore_batch(TokenizerObject *self, PyObject *args);

/* decode.c and stream.c */
METHOD(tokenizer_decode);
METHOD(tokenizer_decode_bytes);
METHOD(tokenizer_decode_batch);
METHOD(tokenizer_id_to_bytes);
METHOD(tokenizer_get_vocab_bytes);
METHOD(tokenizer_decode_stream);

/* tokens.c */
PyObject *tokenizer_token_to_id(TokenizerObject *self, PyObject *token);
PyObject *tokenizer_find_model_id(TokenizerObject *self, PyObject *token);
PyObject *tokenizer_id_to_token(TokenizerObject *self, PyObject *number);
METHOD(tokenizer_get_vocab);
METHOD(tokenizer_num_special_tokens_to_add);

/* chat/ */
METHOD(tokenizer_render_chat);
METHOD(tokenizer_encode_chat);
METHOD(tokenizer_encode_chat_full);
METHOD(tokenizer_count_chat);
PyObject *tokenizer_restore_chat_encoding(TokenizerObject *self, PyObject *args);
void free_chat_state(struct ChatState *state);
