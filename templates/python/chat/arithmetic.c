/* Python's arithmetic operators. Floats and integers beyond 64 bits are computed by Python itself. */
#include "python/chat/renderer.h"

/* About the largest integer that Python converts to decimal by default. */
enum { MAX_INTEGER_BITS = 1 << 14 };

int64_t require_integer(Renderer *renderer, Value value) {
    if (!is_small_integer(value)) raise_wrong_type(renderer, "expected a 64-bit integer", value);
    return value.integer;
}

/* Returns false if the result is not a 64-bit integer. */
static bool compute_integer(Operator operation, int64_t left, int64_t right, int64_t *result) {
    if (operation == OPERATOR_ADD) return !__builtin_add_overflow(left, right, result);
    if (operation == OPERATOR_SUBTRACT) return !__builtin_sub_overflow(left, right, result);
    if (operation == OPERATOR_MULTIPLY) return !__builtin_mul_overflow(left, right, result);
    if ((operation != OPERATOR_FLOOR_DIVIDE && operation != OPERATOR_MODULO) || left < 0 || right <= 0) return false;
    *result = operation == OPERATOR_MODULO ? left % right : left / right;
    return true;
}

static int64_t count_bits(Renderer *renderer, Value value) {
    if (value.type == VALUE_FLOAT) return 0;
    return import_result(renderer, PyObject_CallMethod(export_scalar(renderer, value), "bit_length", NULL), 0).integer;
}

static PyObject *raise_to_power(PyObject *base, PyObject *exponent) { return PyNumber_Power(base, exponent, Py_None); }

static NO_INLINE Value compute_in_python(Renderer *renderer, Operator operation, Value left, Value right) {
    binaryfunc implementations[] = {PyNumber_Add,         PyNumber_Subtract,  PyNumber_Multiply, PyNumber_TrueDivide,
                                    PyNumber_FloorDivide, PyNumber_Remainder, raise_to_power};
    if (left.type != VALUE_FLOAT && right.type != VALUE_FLOAT) {
        double bit_count = (double)count_bits(renderer, left);
        if (operation != OPERATOR_POWER) bit_count += (double)count_bits(renderer, right);
        else if (bit_count > 1) bit_count *= is_small_integer(right) ? (double)right.integer : MAX_INTEGER_BITS;
        if (bit_count > 2 * MAX_INTEGER_BITS)
            raise_error(renderer, PyExc_ValueError, "an integer exceeds the limit of %d bits", MAX_INTEGER_BITS);
        charge_steps(renderer, bit_count > 0 ? (size_t)bit_count : 0);
    }
    PyObject *left_number = export_scalar(renderer, left), *right_number = export_scalar(renderer, right);
    return import_result(renderer, implementations[operation](left_number, right_number), ORIGIN_TEMPLATE);
}

static Value repeat_sequence(Renderer *renderer, Value sequence, int64_t count) {
    size_t length = (size_t)get_length(renderer, sequence), repeat_count = count > 0 && length ? (size_t)count : 0;
    check_length(renderer, repeat_count);
    check_length(renderer, repeat_count * length);
    if (sequence.type != VALUE_STRING) {
        Value result = make_array(renderer, sequence.type, repeat_count * length);
        for (size_t index = 0; index < result.count; index++) result.items[index] = sequence.items[index % length];
        return result;
    }
    Capture capture = begin_capture(renderer);
    charge_steps(renderer, repeat_count * sequence.string->run_count);
    for (size_t index = 0; index < repeat_count * sequence.string->run_count; index++)
        emit_copy(renderer, sequence.string->runs[index % sequence.string->run_count]);
    return copy_with_markup(end_capture(renderer, capture), sequence.is_markup);
}

Value apply_operator(Renderer *renderer, Operator operation, Value left, Value right) {
    int64_t result;
    if (is_small_integer(left) && is_small_integer(right) &&
        compute_integer(operation, left.integer, right.integer, &result))
        return make_integer(result);
    if (is_number(left) && is_number(right)) return compute_in_python(renderer, operation, left, right);
    if (operation == OPERATOR_ADD && left.type == VALUE_STRING && right.type == VALUE_STRING) {
        /* Adding a plain string to a Markup string escapes it, even though autoescaping is off. */
        bool is_markup = left.is_markup || right.is_markup;
        if (is_markup) left = escape_html(renderer, left), right = escape_html(renderer, right);
        return copy_with_markup(concatenate_strings(renderer, (Value[]){left, right}, 2), is_markup);
    }
    if (operation == OPERATOR_ADD && is_array(left) && left.type == right.type)
        return concatenate_arrays(renderer, left, right);
    if (operation == OPERATOR_MODULO && left.type == VALUE_STRING) return format_with_percent(renderer, left, right);
    if (operation == OPERATOR_MULTIPLY) {
        Value count = is_small_integer(left) ? left : right, sequence = is_small_integer(left) ? right : left;
        if (is_small_integer(count) && (sequence.type == VALUE_STRING || is_array(sequence)))
            return repeat_sequence(renderer, sequence, count.integer);
    }
    static const char *const verbs[] = {
        "add", "subtract", "multiply", "divide", "divide", "take the remainder of", "exponentiate"};
    raise_wrong_operands(renderer, verbs[operation], left, right);
}
