/* `encode_padded`. */
#include "python/binding.h"

static bool check_fits_array(const char *parameter, size_t value, ArrayType type) {
    size_t max_value = type == ARRAY_INT32 ? INT32_MAX : type == ARRAY_UINT32 ? UINT32_MAX : INT64_MAX;
    return value <= max_value ||
           PyErr_Format(PyExc_ValueError, "%s=%zu exceeds %zu, the maximum of dtype", parameter, value, max_value);
}

/* Sets every field of `padded` but its arrays. */
static bool read_padding(const EncodeCall *encode_call, const Arguments *arguments, ArrayType type,
                         PaddedOutput *padded) {
    const Overlay *overlay = encode_call->tokenizer->overlay;
    size_t pad_id = overlay->named_tokens[ROLE_PAD].id, pad_type = 0, min_width = 0, multiple = 1;
    bool has_pad_id = pad_id != NO_ID || get_argument(arguments, ARG_pad_id);
    padded->pad_left = overlay->pads_left;
    if (!read_size(arguments, ARG_pad_id, 0, &pad_id) || !read_size(arguments, ARG_pad_to, 0, &min_width) ||
        !read_size(arguments, ARG_pad_multiple, 1, &multiple) || !read_size(arguments, ARG_pad_type_id, 0, &pad_type) ||
        !read_side(arguments, ARG_pad_side, &padded->pad_left) || !check_fits_array("pad_id", pad_id, type) ||
        !check_fits_array("pad_type_id", pad_type, type))
        return false;
    padded->pad_id = (int64_t)pad_id, padded->pad_type = (int64_t)pad_type, padded->is_32_bit = type != ARRAY_INT64;
    bool needs_padding = set_padded_width(encode_call, min_width, multiple, padded);
    return has_pad_id || !needs_padding ||
           PyErr_Format(PyExc_ValueError, "this tokenizer has no padding token; pass pad_id=");
}

static bool add_padded_array(PyObject *arrays, const char *key, ArrayType type, size_t row_count, size_t width,
                             void **data) {
    PyObject *array = create_array(type, Py_BuildValue("nn", (Py_ssize_t)row_count, (Py_ssize_t)width), data);
    bool is_added = array && !PyDict_SetItemString(arrays, key, array);
    Py_XDECREF(array);
    return is_added;
}

static PyObject *make_padded_result(TokenizerObject *self, const EncodeCall *encode_call, const Arguments *arguments) {
    PaddedOutput padded = {0};
    ArrayType type = ARRAY_INT64;
    bool with_types = self->engine.overlay->has_type_ids;
    PyObject *dtype = get_argument(arguments, ARG_dtype);
    if ((dtype && !read_array_type(dtype, &type)) || !read_flag(arguments, ARG_type_ids, &with_types) ||
        !read_padding(encode_call, arguments, type, &padded))
        return NULL;
    size_t row_count = get_row_count(encode_call), width = padded.width;
    PyObject *arrays = PyDict_New();
    if (!arrays || !add_padded_array(arrays, "input_ids", type, row_count, width, &padded.ids) ||
        (with_types && !add_padded_array(arrays, "token_type_ids", type, row_count, width, &padded.types)) ||
        !add_padded_array(arrays, "attention_mask", type, row_count, width, &padded.mask)) {
        Py_XDECREF(arrays);
        return NULL;
    }
    PyThreadState *state = release_gil_if(row_count * width >= MIN_IDS_TO_RELEASE_GIL);
    write_padded_rows(encode_call, &padded);
    reacquire_gil(state);
    return arrays;
}

METHOD(tokenizer_encode_padded) {
    static const Signature signature = {"encode_padded", ARG_texts, ARG_pairs, true,
                                        ENCODE_OPTIONS | ARG(pad_id) | ARG(pad_to) | ARG(pad_multiple) | ARG(pad_side) |
                                            ARG(pad_type_id) | ARG(type_ids) | ARG(dtype)};
    EncodeArguments arguments;
    if (!parse_encode_arguments(self, &signature, args, count, keywords, &arguments)) return NULL;
    return encode_rows(self, &arguments, make_padded_result);
}
