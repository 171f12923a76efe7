/* The Tokenizer's properties that come from the model's configuration. */
#include "python/binding.h"

PyObject *get_named_token(TokenizerObject *self, void *role) {
    const Overlay *overlay = self->engine.overlay;
    return byte_slice_to_str(get_overlay_text(overlay, overlay->named_tokens[(uintptr_t)role].content));
}

PyObject *get_named_token_id(TokenizerObject *self, void *role) {
    return optional_size_to_int(self->engine.overlay->named_tokens[(uintptr_t)role].id, NO_ID);
}

PyObject *get_stop_token_ids(TokenizerObject *self, void *Py_UNUSED(unused)) {
    const Overlay *overlay = self->engine.overlay;
    PyObject *ids = create_id_list(get_overlay_data(overlay, overlay->stop_ids_offset), overlay->stop_id_count);
    if (ids) Py_SETREF(ids, PyFrozenSet_New(ids));
    return ids;
}

PyObject *get_model_max_length(TokenizerObject *self, void *Py_UNUSED(unused)) {
    return optional_size_to_int(self->engine.overlay->model_max_length, 0);
}

PyObject *get_padding_side(TokenizerObject *self, void *Py_UNUSED(unused)) {
    return PyUnicode_FromString(self->engine.overlay->pads_left ? "left" : "right");
}
