/* Raises errors that name the template's line, and the index and field of the message. */
#include "python/chat/renderer.h"

const char *get_type_name(Value value) {
    static const char *const names[] = {"nothing",   "undefined",   "None",       "bool",      "int",       "int",
                                        "float",     "str",         "list",       "tuple",     "range",     "dict",
                                        "dict_keys", "dict_values", "dict_items", "generator", "namespace", "cycler",
                                        "loop",      "macro",       "method",     "function",  "joiner"};
    return names[value.type];
}

/* Exceptions that do not describe the input, such as MemoryError and KeyboardInterrupt, must pass unchanged. */
bool is_template_error(void) {
    return PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_MemoryError);
}

void add_error_location(const Renderer *renderer) {
    if (!renderer->statement || !is_template_error()) return;
    PyObject *type = PyErr_ExceptionMatches(PyExc_TypeError) ? PyExc_TypeError : PyExc_ValueError;
    PyObject *cause = PyErr_GetRaisedException();
    ptrdiff_t index = get_message_index(renderer->current_message);
    unsigned line = *renderer->statement >> 8;
    if (index < 0) PyErr_Format(type, "%S (chat template line %u)", cause, line);
    else PyErr_Format(type, "%S (chat template line %u, at messages[%zd])", cause, line, index);
    Py_DECREF(cause);
}

void propagate_error(Renderer *renderer) { LONG_JUMP(*renderer->error_handler, 1); }

void raise_error(Renderer *renderer, PyObject *type, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(type, format, arguments);
    va_end(arguments);
    propagate_error(renderer);
}

void raise_undefined(Renderer *renderer, Value value) {
    if (!value.string) raise_error(renderer, PyExc_ValueError, "an undefined value was used");
    PyObject *name = export_scalar(renderer, wrap_string(value.string));
    ptrdiff_t index = get_message_index(value.origin);
    if (index < 0) raise_error(renderer, PyExc_ValueError, "%R is undefined", name);
    raise_error(renderer, PyExc_ValueError, "the field %R is missing in messages[%zd]", name, index);
}

/* Returns the key under which `container` holds `value` at any depth, or null. */
static const Value *find_key(Value container, Value value) {
    size_t count = container.type == VALUE_DICT ? container.dict->count : is_array(container) ? container.count : 0;
    for (size_t index = 0; index < count; index++) {
        const DictEntry *entry = container.type == VALUE_DICT ? container.dict->entries + index : NULL;
        Value item = entry ? entry->value : container.items[index];
        if (entry && item.type == value.type && item.integer == value.integer) return &entry->key;
        const Value *key = find_key(item, value);
        if (key) return key;
    }
    return NULL;
}

static PyObject *describe_value(Renderer *renderer, Value value) {
    ptrdiff_t index = get_message_index(get_value_origin(value));
    bool is_in_request = index >= 0 && index < (ptrdiff_t)renderer->messages.count;
    const Value *key = is_in_request ? find_key(renderer->messages.items[index], value) : NULL;
    if (!key || key->type != VALUE_STRING) return own_reference(renderer, PyUnicode_FromString(get_type_name(value)));
    return own_reference(renderer, PyUnicode_FromFormat("%s (the field %R of messages[%zd])", get_type_name(value),
                                                        export_scalar(renderer, *key), index));
}

void raise_wrong_type(Renderer *renderer, const char *expectation, Value value) {
    if (value.type == VALUE_UNDEFINED) raise_undefined(renderer, value);
    raise_error(renderer, PyExc_TypeError, "%s, not %U", expectation, describe_value(renderer, value));
}

void raise_wrong_operands(Renderer *renderer, const char *operation, Value left, Value right) {
    if (left.type == VALUE_UNDEFINED) raise_undefined(renderer, left);
    if (right.type == VALUE_UNDEFINED) raise_undefined(renderer, right);
    raise_error(renderer, PyExc_TypeError, "cannot %s %U and %U", operation, describe_value(renderer, left),
                describe_value(renderer, right));
}
