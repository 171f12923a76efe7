/* Reads the arguments of a vectorcall. */
#include "python/binding.h"

#define AS_PARAMETER_NAME(name) #name,
static const char *const parameter_names[] = {PARAMETERS(AS_PARAMETER_NAME)};
static PyObject *interned_names[ARG_COUNT];

bool intern_parameters(void) {
    for (size_t k = 0; k < ARG_COUNT; k++)
        if (!interned_names[k] && !(interned_names[k] = PyUnicode_InternFromString(parameter_names[k]))) return false;
    return true;
}

static size_t find_parameter(PyObject *name) {
    for (size_t k = 0; k < ARG_COUNT; k++)
        if (interned_names[k] == name) return k;
    size_t k = 0;
    while (k < ARG_COUNT && PyUnicode_CompareWithASCIIString(name, parameter_names[k])) k++;
    return k;
}

bool parse_any_arguments(const Signature *signature, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                         Arguments *out) {
    Parameter positional[] = {signature->first, signature->second};
    Py_ssize_t max_count = signature->second == ARG_COUNT ? 1 : 2;
    if (count > max_count) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %zd positional arguments (%zd given)", signature->method,
                     max_count, count);
        return false;
    }
    out->present = 0;
    for (Py_ssize_t k = 0; k < count; k++) out->values[positional[k]] = args[k], out->present |= 1u << positional[k];
    unsigned allowed =
        (signature->keyword_only | 1u << signature->first | 1u << signature->second) & ~(1u << ARG_COUNT);
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, k);
        size_t parameter = find_parameter(name);
        if (!((allowed & ~out->present) >> parameter & 1)) {
            const char *problem = allowed >> parameter & 1 ? "multiple values for" : "an unexpected keyword";
            PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", signature->method, problem, name);
            return false;
        }
        out->values[parameter] = args[count + k], out->present |= 1u << parameter;
    }
    if (!signature->requires_first || out->present >> signature->first & 1) return true;
    PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'", signature->method,
                 parameter_names[signature->first]);
    return false;
}

bool read_truth(PyObject *value, bool *out) {
    int truth = PyObject_IsTrue(value);
    *out = truth > 0;
    return truth >= 0;
}

bool read_size(const Arguments *arguments, Parameter parameter, size_t min_value, size_t *out) {
    PyObject *value = get_argument(arguments, parameter);
    if (!value) return true;
    if (!PyIndex_Check(value)) {
        PyErr_Format(PyExc_TypeError, "%s must be an integer, not %T", parameter_names[parameter], value);
        return false;
    }
    Py_ssize_t size = PyNumber_AsSsize_t(value, NULL);
    if (size >= (Py_ssize_t)min_value) {
        *out = (size_t)size;
        return true;
    }
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "%s must be at least %zu, not %R", parameter_names[parameter], min_value, value);
    return false;
}

/* `choices` is a list of quoted words, as the error shows it. Returns the index of the chosen one, or -1. */
static int read_choice(const Arguments *arguments, Parameter parameter, const char *choices) {
    PyObject *value = get_argument(arguments, parameter);
    if (!value) return 0;
    bool is_word = PyUnicode_Check(value) && PyUnicode_IS_ASCII(value);
    int index = 0;
    for (const char *start = choices, *end; is_word && (start = strchr(start, '\'')); start = end + 1, index++) {
        end = strchr(++start, '\'');
        if (PyUnicode_GET_LENGTH(value) == end - start && !memcmp(PyUnicode_DATA(value), start, (size_t)(end - start)))
            return index;
    }
    PyErr_Format(PyExc_ValueError, "%s must be %s, not %R", parameter_names[parameter], choices, value);
    return -1;
}

bool read_side(const Arguments *arguments, Parameter parameter, bool *is_left) {
    int side = read_choice(arguments, parameter, "'right' or 'left'");
    if (get_argument(arguments, parameter)) *is_left = side == 1;
    return side >= 0;
}

bool read_options(EncodeArguments *out) {
    const Arguments *arguments = &out->all;
    EncodeOptions *options = &out->options;
    int special = read_choice(arguments, ARG_special, "'match', 'text', 'error' or 'unmatched'");
    if (special < 0) return false;
    int truncation = read_choice(arguments, ARG_truncation, "'longest_first', 'only_first' or 'only_second'");
    options->special = (SpecialMode)special, options->truncation = (Truncation)truncation;
    return truncation >= 0 && read_side(arguments, ARG_truncation_side, &options->truncates_left) &&
           read_size(arguments, ARG_max_length, 0, &options->max_length) &&
           read_size(arguments, ARG_threads, 1, &options->max_thread_count) &&
           read_flag(arguments, ARG_pretokenized, &out->pretokenized);
}
