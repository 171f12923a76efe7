/* Jinja's tests, such as `is defined`. */
#include "python/chat/renderer.h"

#define TYPE_RANGE(first, last) (2 * TYPE_BIT(last) - TYPE_BIT(first))

typedef enum {
    TEST_TYPE,    /* the operand is a mask of types */
    TEST_BOOLEAN, /* the operand is the expected value */
    TEST_PARITY,  /* the operand is the expected remainder */
    TEST_CASE,    /* the operand is 1 for upper case */
    TEST_ESCAPED,
    TEST_FILTER_NAME,
    TEST_TEST_NAME,
    TEST_DIVISIBLE, /* this and the following kinds take an argument */
    TEST_IDENTITY,
    TEST_COMPARISON /* the operand is an Operator */
} TestKind;

static const struct {
    const char *name;
    TestKind kind;
    uint32_t operand;
} tests[] = {
    {"defined", TEST_TYPE, ~TYPE_BIT(UNDEFINED)},
    {"undefined", TEST_TYPE, TYPE_BIT(UNDEFINED)},
    {"none", TEST_TYPE, TYPE_BIT(NONE)},
    {"boolean", TEST_TYPE, TYPE_BIT(BOOLEAN)},
    {"integer", TEST_TYPE, TYPE_RANGE(INTEGER, BIG_INTEGER)},
    {"float", TEST_TYPE, TYPE_BIT(FLOAT)},
    {"number", TEST_TYPE, TYPE_RANGE(BOOLEAN, FLOAT)},
    {"string", TEST_TYPE, TYPE_BIT(STRING)},
    {"mapping", TEST_TYPE, TYPE_BIT(DICT)},
    {"sequence", TEST_TYPE, TYPE_BIT(UNDEFINED) | TYPE_RANGE(STRING, DICT)},
    {"iterable", TEST_TYPE, TYPE_BIT(UNDEFINED) | TYPE_RANGE(STRING, GENERATOR) | TYPE_BIT(LOOP)},
    {"callable", TEST_TYPE, TYPE_BIT(UNDEFINED) | TYPE_RANGE(LOOP, JOINER)},
    {"true", TEST_BOOLEAN, 1},
    {"false", TEST_BOOLEAN, 0},
    {"odd", TEST_PARITY, 1},
    {"even", TEST_PARITY, 0},
    {"upper", TEST_CASE, 1},
    {"lower", TEST_CASE, 0},
    {"escaped", TEST_ESCAPED, 0},
    {"filter", TEST_FILTER_NAME, 0},
    {"test", TEST_TEST_NAME, 0},
    {"divisibleby", TEST_DIVISIBLE, 0},
    {"sameas", TEST_IDENTITY, 0},
    {"in", TEST_COMPARISON, OPERATOR_IN},
    {"==", TEST_COMPARISON, OPERATOR_EQUAL},
    {"eq", TEST_COMPARISON, OPERATOR_EQUAL},
    {"equalto", TEST_COMPARISON, OPERATOR_EQUAL},
    {"!=", TEST_COMPARISON, OPERATOR_NOT_EQUAL},
    {"ne", TEST_COMPARISON, OPERATOR_NOT_EQUAL},
    {"<", TEST_COMPARISON, OPERATOR_LESS},
    {"lt", TEST_COMPARISON, OPERATOR_LESS},
    {"lessthan", TEST_COMPARISON, OPERATOR_LESS},
    {"<=", TEST_COMPARISON, OPERATOR_LESS_OR_EQUAL},
    {"le", TEST_COMPARISON, OPERATOR_LESS_OR_EQUAL},
    {">", TEST_COMPARISON, OPERATOR_GREATER},
    {"gt", TEST_COMPARISON, OPERATOR_GREATER},
    {"greaterthan", TEST_COMPARISON, OPERATOR_GREATER},
    {">=", TEST_COMPARISON, OPERATOR_GREATER_OR_EQUAL},
    {"ge", TEST_COMPARISON, OPERATOR_GREATER_OR_EQUAL},
};

uint8_t find_test(Renderer *renderer, Value name) {
    charge_steps(renderer, Py_ARRAY_LENGTH(tests));
    for (uint8_t index = 0; index < Py_ARRAY_LENGTH(tests); index++)
        if (equals_ascii(renderer, name, tests[index].name)) return index + 1;
    return 0;
}

static bool has_remainder(Renderer *renderer, Value dividend, Value divisor, int64_t remainder) {
    return are_equal(renderer, apply_operator(renderer, OPERATOR_MODULO, dividend, divisor), make_integer(remainder));
}

/* Python's `is`. For equal strings and numbers CPython's result depends on interning; here they are identical. */
static bool are_identical(Renderer *renderer, Value left, Value right) {
    if (left.type != right.type || left.type == VALUE_UNDEFINED) return false;
    return left.type <= VALUE_STRING ? are_equal(renderer, left, right)
                                     : left.items == right.items && left.count == right.count;
}

bool apply_test(Renderer *renderer, uint8_t test, Value name, Value input, CallArguments arguments) {
    if (!test) raise_error(renderer, PyExc_ValueError, "there is no test named %R", export_scalar(renderer, name));
    TestKind kind = tests[test - 1].kind;
    uint32_t operand = tests[test - 1].operand;
    Value other = ABSENT_VALUE;
    if (kind >= TEST_DIVISIBLE)
        bind_arguments(renderer, arguments,
                       kind == TEST_DIVISIBLE   ? "num"
                       : kind == TEST_IDENTITY  ? "other"
                       : operand == OPERATOR_IN ? "seq"
                                                : "/other",
                       1, &other);
    else require_no_arguments(renderer, arguments);
    switch (kind) {
    case TEST_TYPE: return operand >> input.type & 1;
    case TEST_BOOLEAN: return input.type == VALUE_BOOLEAN && input.integer == operand;
    case TEST_PARITY: return has_remainder(renderer, input, make_integer(2), operand);
    case TEST_CASE:
        return call_python_method(renderer, convert_to_string(renderer, input), operand ? "isupper" : "islower",
                                  NO_ARGUMENTS)
            .integer;
    case TEST_ESCAPED: return input.is_markup;
    case TEST_FILTER_NAME: return find_filter(renderer, input);
    case TEST_TEST_NAME: return find_test(renderer, input);
    case TEST_DIVISIBLE: return has_remainder(renderer, input, other, 0);
    case TEST_IDENTITY: return are_identical(renderer, input, other);
    default: return compare_values(renderer, (Operator)operand, input, other);
    }
}
