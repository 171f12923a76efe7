/* A lowered template, as compiled_package/chat/program.py writes it: a tree of nodes in 32-bit words.
 *
 * A node's first word is `opcode | line << 8`, and its operands follow. A child operand is the distance back to the
 * child's first word, or 0 for no child. */
#pragma once
#include "python/chat/value.h"

typedef enum {
    /* Expressions. */
    OP_CONSTANT,    /* constant */
    OP_UNDEFINED,   /* name constant */
    OP_LOCAL,       /* slot */
    OP_OUTER,       /* slot, number of frames to ascend */
    OP_GLOBAL,      /* index of the template variable */
    OP_LIST,        /* count, items */
    OP_TUPLE,       /* count, items */
    OP_DICT,        /* count, alternating keys and values */
    OP_ATTRIBUTE,   /* object, name constant */
    OP_ITEM,        /* object, key */
    OP_SLICE,       /* object, start, stop, step */
    OP_NOT,         /* operand */
    OP_NEGATIVE,    /* operand */
    OP_POSITIVE,    /* operand */
    OP_AND,         /* count, operands */
    OP_OR,          /* count, operands */
    OP_ADD,         /* count, operands */
    OP_CONCATENATE, /* count, operands */
    OP_ARITHMETIC,  /* Operator, left, right */
    OP_COMPARE,     /* count, first operand, then an Operator and an operand for each comparison */
    OP_CONDITIONAL, /* condition, result if true, result if false */
    OP_CALL,        /* callee, arguments */
    OP_FILTER,      /* input, arguments, name constant */
    OP_TEST,        /* input, arguments, name constant */
    OP_ARGUMENTS,   /* positional count, keyword count, *args, **kwargs, positionals, then (name constant, value) */
    OP_MACRO,       /* MacroOperand */
    OP_RECURSE,     /* slot count, an OP_FOR that runs in its own frame, iterable */
    /* Statements. */
    OP_BLOCK,      /* count, statements */
    OP_EMIT,       /* count, expressions */
    OP_IF,         /* count, alternating conditions and bodies; the last condition may be no child */
    OP_FOR,        /* ForOperand */
    OP_ASSIGN,     /* target (OP_LOCAL, OP_TUPLE or OP_ATTRIBUTE), value */
    OP_CAPTURE,    /* slot, body */
    OP_GENERATION, /* body */
    OP_BREAK,
    OP_CONTINUE
} Opcode;

typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_EQUAL,
    OPERATOR_NOT_EQUAL,
    OPERATOR_LESS,
    OPERATOR_LESS_OR_EQUAL,
    OPERATOR_GREATER,
    OPERATOR_GREATER_OR_EQUAL,
    OPERATOR_IN,
    OPERATOR_NOT_IN
} Operator;

/* A slot operand that may be missing holds the slot plus one, or 0. A cost is the steps charged for one execution. */
typedef enum {
    FOR_ITERABLE = 1,
    FOR_TARGET,
    FOR_BODY,
    FOR_ELSE,
    FOR_FILTER_TARGET,
    FOR_FILTER,
    FOR_LOOP_SLOT,
    FOR_COST
} ForOperand;

/* Parameter k is in slot k, and has two operands from MACRO_PARAMETERS + 2k: its name constant and its default. */
typedef enum {
    MACRO_NAME = 1,
    MACRO_SLOT_COUNT,
    MACRO_PROLOGUE,
    MACRO_BODY,
    MACRO_COST,
    MACRO_CALLER_SLOT,
    MACRO_KWARGS_SLOT,
    MACRO_VARARGS_SLOT,
    MACRO_PARAMETER_COUNT,
    MACRO_PARAMETERS
} MacroOperand;

typedef enum { CONSTANT_NONE, CONSTANT_BOOLEAN, CONSTANT_INTEGER, CONSTANT_FLOAT, CONSTANT_STRING } ConstantType;

/* The payload is `length` characters of `width` bytes each: a string, or a number in hexadecimal or decimal. */
typedef struct {
    uint32_t type, width, length, offset;
} StoredConstant;

/* Offsets count words from the start of the header. */
typedef struct {
    uint32_t word_count;
    /* Indexes of constants. `refusal` is None, or the error message for a template that cannot be rendered. */
    uint32_t name, source, refusal;
    uint32_t root_offset, slot_count, has_generation_blocks;
    uint32_t variables_offset, variable_count; /* the name constant of each template variable */
    uint32_t constants_offset, constant_count;
} ProgramHeader;

/* The index plus one of a string constant in each table of built-ins, or 0 if it is not there. */
typedef struct {
    uint8_t attribute, filter, test;
} Symbol;

typedef struct {
    const ProgramHeader *header;
    Value *constants;
    Symbol *symbols; /* parallel to `constants` */
    Dict variables;  /* from a variable's name to its index */
    Value *defaults; /* of the variables: a special token, a global function or undefined */
} Program;

static inline Opcode get_opcode(const uint32_t *node) { return (Opcode)(*node & 0xFF); }
static inline const uint32_t *get_child(const uint32_t *node, size_t operand) { return node - node[operand]; }
