/* The values of a template. All are immutable except namespaces and iterators, and all live in the renderer's arena. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where a character or a value came from: its trust level, whether it is a message's role, and the message's index. */
typedef uint32_t Origin;
enum {
    ORIGIN_TEMPLATE = 0,  /* may yield any control token */
    ORIGIN_MARKUP = 1,    /* may yield only markup tokens, such as <think> */
    ORIGIN_UNTRUSTED = 2, /* may yield no control token */
    ORIGIN_TRUST_MASK = 3,
    ORIGIN_ROLE = 4,          /* set on a message's dict and on its role, but not on its content */
    ORIGIN_MESSAGE_SHIFT = 3, /* the remaining bits hold the message's index plus one, or 0 */
    MAX_MESSAGE_COUNT = (1 << 21) - 2
};

/* A role that is combined with other request text is no longer a role. */
static inline Origin get_least_trusted(Origin a, Origin b) {
    Origin origin = (b & ORIGIN_TRUST_MASK) > (a & ORIGIN_TRUST_MASK) ? b : a;
    return a & ORIGIN_TRUST_MASK && b & ORIGIN_TRUST_MASK && !(a & b & ORIGIN_ROLE) ? origin & ~(Origin)ORIGIN_ROLE
                                                                                    : origin;
}

/* Returns -1 for an origin outside the messages. */
static inline ptrdiff_t get_message_index(Origin origin) { return (ptrdiff_t)(origin >> ORIGIN_MESSAGE_SHIFT) - 1; }

/* Consecutive characters with one origin. `width` is the bytes per character (1, 2 or 4), and need not be minimal. */
typedef struct {
    const void *data;
    uint32_t length;
    uint32_t origin : 24, width : 8;
} TextRun;

static inline uint32_t get_char(TextRun run, size_t index) { return PyUnicode_READ((int)run.width, run.data, index); }

static inline TextRun make_ascii_run(const char *text, Origin origin) {
    return (TextRun){text, (uint32_t)strlen(text), origin, 1};
}

static inline TextRun slice_run(TextRun run, size_t start, size_t end) {
    run.data = (const char *)run.data + start * run.width, run.length = (uint32_t)(end - start);
    return run;
}

/* A sequence of non-empty runs, which point into the request's and the template's strings without copying them.
 * If run_count > 1, `flat.data` is null until flatten_string copies the runs, and `runs[run_count]` is readable: either
 * a later run of a longer string, or a terminator with null `data` whose `length` is the array's spare capacity. */
typedef struct {
    TextRun flat;
    TextRun *runs;
    size_t run_count;
} String;

typedef enum {
    VALUE_ABSENT, /* an omitted argument, or the terminator of a list, whose `count` is the spare capacity */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_BIG_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_DICT,
    VALUE_DICT_KEYS,
    VALUE_DICT_VALUES,
    VALUE_DICT_ITEMS,
    VALUE_GENERATOR,
    VALUE_NAMESPACE,
    VALUE_CYCLER,
    VALUE_LOOP, /* this and the following types are callable */
    VALUE_MACRO,
    VALUE_METHOD,
    VALUE_FUNCTION,
    VALUE_JOINER
} ValueType;

#define TYPE_BIT(type) (1u << VALUE_##type)

typedef struct Value Value;
typedef struct Dict Dict;
typedef struct Generator Generator;
typedef struct Loop Loop;
typedef struct Frame Frame;
typedef struct Renderer Renderer;

typedef struct {
    int64_t start, stop, step;
} Range;

typedef struct {
    const uint32_t *node;
    Frame *frame;
} Closure;

struct Value {
    uint32_t type : 6;
    uint32_t is_markup : 1; /* a markupsafe.Markup, from `safe` or `escape`; unrelated to ORIGIN_MARKUP */
    uint32_t is_group : 1;  /* a tuple that `groupby` returned */
    uint32_t origin : 24;   /* unused for a string; for an undefined value, that of the dict that lacks the field */
    uint32_t count;         /* the length of a list, tuple, range or cycler; the table index of a method or function */
    union {
        int64_t integer; /* also of a boolean */
        double float_value;
        PyObject *big_integer;
        String *string; /* also the name of an undefined value, or null */
        Value *items;   /* also a method's receiver; a cycler's or joiner's call count followed by its arguments */
        Range *range;
        Dict *dict; /* also of a view or a namespace */
        Generator *generator;
        Loop *loop;
        Closure *closure;
    };
};

typedef struct {
    Value key, value;
} DictEntry;

/* Entries in insertion order. Small dicts are searched linearly; `slots` is a hash index of the first `indexed_count`.
 */
struct Dict {
    DictEntry *entries;
    uint32_t count, capacity;
    uint32_t *slots;
    uint32_t slot_mask, indexed_count;
};

typedef struct {
    Value source;
    size_t index;
} Iterator;

typedef struct {
    const Value *positional;
    size_t count;
    Dict *keywords; /* null if there are none */
} CallArguments;

/* A lazy, single-pass result of a filter. As in Jinja, an item that is never requested raises no error. */
struct Generator {
    bool (*advance)(Renderer *renderer, Generator *generator, Value *item);
    Value input;
    CallArguments arguments;
    Iterator iterator; /* over `input`, once `is_started` */
    Value state;
    bool is_started, is_finished;
};

/* The variables of one call of a macro, or of the template's top level. `parent` is the enclosing lexical scope. */
struct Frame {
    Frame *parent;
    Value slots[];
};

struct Loop {
    Iterator iterator;
    const uint32_t *node, *recursion; /* an OP_FOR, and its OP_RECURSE or null */
    Frame *frame;
    bool is_filtered;
    int64_t index, length, depth;                /* `length` is -1 until it is requested */
    Value previous, current, next, last_changed; /* each may be VALUE_ABSENT */
};

#define ABSENT_VALUE ((Value){.type = VALUE_ABSENT})
#define UNDEFINED_VALUE ((Value){.type = VALUE_UNDEFINED})
#define NONE_VALUE ((Value){.type = VALUE_NONE})

static inline Value make_boolean(bool flag) { return (Value){.type = VALUE_BOOLEAN, .integer = flag}; }
static inline Value make_integer(int64_t integer) { return (Value){.type = VALUE_INTEGER, .integer = integer}; }
static inline Value make_float(double float_value) { return (Value){.type = VALUE_FLOAT, .float_value = float_value}; }
static inline Value wrap_string(String *string) { return (Value){.type = VALUE_STRING, .string = string}; }
static inline Value wrap_dict(Dict *dict) { return (Value){.type = VALUE_DICT, .dict = dict}; }

static inline Value copy_with_markup(Value value, bool is_markup) {
    value.is_markup = is_markup;
    return value;
}

static inline bool is_small_integer(Value value) { return value.type == VALUE_INTEGER || value.type == VALUE_BOOLEAN; }
static inline bool is_number(Value value) { return value.type >= VALUE_BOOLEAN && value.type <= VALUE_FLOAT; }
static inline bool is_array(Value value) { return value.type == VALUE_LIST || value.type == VALUE_TUPLE; }
static inline bool is_omitted(Value value) { return value.type == VALUE_ABSENT || value.type == VALUE_NONE; }
static inline size_t get_string_length(Value value) { return value.string->flat.length; }
