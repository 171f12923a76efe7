/* The methods that look up tokens and ids. */
#include "python/binding.h"

static PyObject *look_up_token(TokenizerObject *self, PyObject *token, bool with_added_tokens) {
    if (!PyUnicode_Check(token)) return PyErr_Format(PyExc_TypeError, "token must be str, not %T", token);
    Py_ssize_t length;
    const uint8_t *bytes = (const uint8_t *)PyUnicode_AsUTF8AndSize(token, &length);
    if (!bytes) return NULL;
    ByteSlice text = {bytes, (uint32_t)min_size((size_t)length, UINT32_MAX)};
    uint32_t id =
        with_added_tokens ? find_token_id(&self->engine, text) : find_model_token_id(MODEL(&self->engine), text);
    return optional_size_to_int(id, NO_ID);
}

PyObject *tokenizer_token_to_id(TokenizerObject *self, PyObject *token) { return look_up_token(self, token, true); }
PyObject *tokenizer_find_model_id(TokenizerObject *self, PyObject *token) { return look_up_token(self, token, false); }

PyObject *tokenizer_id_to_token(TokenizerObject *self, PyObject *number) {
    Py_ssize_t id = PyNumber_AsSsize_t(number, NULL);
    if (id == -1 && PyErr_Occurred()) return NULL;
    return id < 0 || id >= NO_ID ? Py_NewRef(Py_None) : byte_slice_to_str(get_token_text(&self->engine, (uint32_t)id));
}

static bool add_vocab_entry(PyObject *vocab, ByteSlice token, uint32_t id) {
    PyObject *key = byte_slice_to_str(token), *value = key ? PyLong_FromUnsignedLong(id) : NULL;
    bool is_added = value && !PyDict_SetItem(vocab, key, value);
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_added;
}

METHOD(tokenizer_get_vocab) {
    static const Signature signature = {"get_vocab", ARG_with_added_tokens, ARG_COUNT, false, 0};
    Arguments arguments;
    bool with_added_tokens = true;
    if (!parse_arguments(&signature, args, count, keywords, &arguments) ||
        !read_flag(&arguments, ARG_with_added_tokens, &with_added_tokens))
        return NULL;
    const Model *model = MODEL(&self->engine);
    const Overlay *overlay = self->engine.overlay;
    const AddedToken *added = get_added_tokens(overlay);
    PyObject *vocab = PyDict_New();
    for (uint32_t id = 0; vocab && id < model->id_count; id++)
        if (model->piece_types[id] && !add_vocab_entry(vocab, get_model_token(model, id), id)) Py_CLEAR(vocab);
    for (size_t k = 0; vocab && with_added_tokens && k < overlay->token_count; k++)
        if (!add_vocab_entry(vocab, get_overlay_text(overlay, added[k].content), added[k].id)) Py_CLEAR(vocab);
    return vocab;
}

METHOD(tokenizer_num_special_tokens_to_add) {
    static const Signature signature = {"num_special_tokens_to_add", ARG_pair, ARG_COUNT, false, 0};
    Arguments arguments;
    bool pair = false;
    if (!parse_arguments(&signature, args, count, keywords, &arguments) || !read_flag(&arguments, ARG_pair, &pair))
        return NULL;
    return PyLong_FromUnsignedLong(self->engine.overlay->templates[pair][true].special_token_count);
}
