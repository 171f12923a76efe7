/* The state of one chat call, and the functions that the interpreter's files share.
 *
 * An error sets a Python exception and jumps to `error_handler`. Nothing leaks, because the renderer owns all memory
 * and all Python references until release_renderer. */
#pragma once
#include "python/chat/program.h"

#include "engine/base.h"
#include "engine/os/jump.h"

#define NO_RETURN __attribute__((noreturn, cold))
#define NO_INLINE __attribute__((noinline))

/* The maximum depth of macro calls, generators and nested data. */
enum { MAX_NESTING_DEPTH = 400 };
/* Well below the 16 KB that Python keeps free for raising RecursionError. */
enum { STACK_BYTES_BETWEEN_CHECKS = 2 << 10 };

/* Under AddressSanitizer every allocation is a block of its own, so that an overflow is detected. */
#ifdef __SANITIZE_ADDRESS__
enum { USES_SEPARATE_BLOCKS = true };
#else
enum { USES_SEPARATE_BLOCKS = false };
#endif

#define VECTOR(Item) \
    struct { \
        Item *items; \
        size_t count, capacity; \
    }

#define PUSH(renderer, vector, ...) \
    ({ \
        __typeof__(*(vector).items) pushed_ = (__VA_ARGS__); \
        if (UNLIKELY((vector).count == (vector).capacity)) \
            (vector).items = grow_vector(renderer, (vector).items, &(vector).capacity, sizeof pushed_); \
        (vector).items[(vector).count++] = pushed_; \
    })

#define ALLOCATE(renderer, Item, count) ((Item *)allocate_bytes(renderer, sizeof(Item) * (count)))

typedef VECTOR(Value) ValueVector;

/* A range of characters or tokens. */
typedef struct {
    size_t start, end;
} Interval;

/* The output of one iteration of a loop whose item is a message. */
typedef struct {
    size_t message_index;
    Interval text;
} Iteration;

/* The state of the output to restore when a nested string is complete. */
typedef struct {
    size_t first_run, length, outer_first_run;
} Capture;

typedef struct ArenaBlock ArenaBlock;

/* One large allocation that successive calls reuse for their arena blocks. `free` would return the blocks to the
 * system, and the page faults would then take a fifth of the time of a long conversation. */
typedef struct {
    ArenaBlock *_Atomic slab; /* null while a call is using it */
    size_t max_size;
} SlabCache;

struct Renderer {
    jmp_buf *error_handler;
    PyObject *package; /* the name of the package that holds compiled_package/chat/runtime.py */

    SlabCache *slab_cache; /* may be null */
    ArenaBlock *slab, *blocks;
    size_t total_block_size;
    char *cursor, *block_end;
    char *text_cursor, *text_end; /* a separate region for characters, so that consecutive copies form one run */
    size_t allocated_bytes;
    VECTOR(PyObject *) references;

    size_t request_size; /* its characters, plus a constant for each value; the limits grow with it */
    size_t max_bytes, max_length;
    int64_t step_budget, step_reserve, max_steps; /* the budget is refilled from the reserve after a signal check */
    size_t depth;
    uintptr_t stack_check_address; /* the C stack is checked again when it grows below this */

    const Program *program;
    Value *variables;
    Value messages;            /* all of the request's messages, including those that max_length drops */
    const uint32_t *statement; /* the node whose line an error reports, or null */
    Origin current_message;

    /* A stack: the rendered text, followed by each string that is under construction. */
    VECTOR(TextRun) output;
    size_t output_length, first_run; /* of the innermost string */
    size_t capture_depth, top_level_length;

    bool records_structure; /* whether to fill the next two vectors, for assistant masks */
    VECTOR(Iteration) iterations;
    VECTOR(Interval) generation_blocks;
};

/* resources.c. `charge_*` counts toward a limit, and raises an error if that is exceeded. */
void init_renderer(Renderer *renderer, PyObject *package, SlabCache *slab_cache, void *buffer, size_t buffer_size);
void release_renderer(Renderer *renderer);
void reset_limits(Renderer *renderer, size_t message_count);
void *allocate_block(Renderer *renderer, size_t size);
void *grow_vector(Renderer *renderer, void *items, size_t *capacity, size_t item_size);
void charge_bytes(Renderer *renderer, size_t size);
void refill_steps(Renderer *renderer);
void check_length(Renderer *renderer, size_t length);
void extend_checked_stack(Renderer *renderer);
void enter_nesting(Renderer *renderer);
/* Takes a new reference, or raises the pending exception if `object` is null. */
PyObject *own_reference(Renderer *renderer, PyObject *object);

static inline void *allocate_bytes(Renderer *renderer, size_t size) {
    size = (size + 7) & ~(size_t)7;
    if (USES_SEPARATE_BLOCKS || UNLIKELY(size > (size_t)(renderer->block_end - renderer->cursor)))
        return allocate_block(renderer, size);
    renderer->cursor += size;
    return renderer->cursor - size;
}

static inline void charge_steps(Renderer *renderer, size_t count) {
    if (UNLIKELY((renderer->step_budget -= (int64_t)count) < 0)) refill_steps(renderer);
}

/* Nested expressions and statements do not count toward MAX_NESTING_DEPTH, but they use the C stack too. */
static inline void check_stack(Renderer *renderer) {
    if (UNLIKELY((uintptr_t)__builtin_frame_address(0) < renderer->stack_check_address)) extend_checked_stack(renderer);
}

static inline void leave_nesting(Renderer *renderer) { renderer->depth--; }

/* diagnostics.c. Formats are those of PyUnicode_FromFormat. */
NO_RETURN void propagate_error(Renderer *renderer);
NO_RETURN void raise_error(Renderer *renderer, PyObject *type, const char *format, ...);
NO_RETURN void raise_undefined(Renderer *renderer, Value value);
/* Raises "<expectation>, not <the value's type and location>". */
NO_RETURN void raise_wrong_type(Renderer *renderer, const char *expectation, Value value);
NO_RETURN void raise_wrong_operands(Renderer *renderer, const char *operation, Value left, Value right);
const char *get_type_name(Value value);
bool is_template_error(void);
/* Turns the pending exception of a failed render into a TypeError or ValueError that ends with its location. */
void add_error_location(const Renderer *renderer);

/* strings.c */
Value make_string(Renderer *renderer, TextRun run);
Value make_ascii_string(Renderer *renderer, const char *text);
TextRun copy_flat_text(Renderer *renderer, String *string);
void copy_chars(void *destination, size_t width, TextRun run);
Origin get_string_origin(const String *string);
Value slice_string(Renderer *renderer, Value value, size_t start, size_t end);
Value concatenate_strings(Renderer *renderer, const Value *operands, size_t count);
enum { MAX_SHORT_NAME_LENGTH = 24 };

/* Keys and most compared strings are names, which are compared with no call. */
INLINE bool is_short_name(TextRun text) { return text.data && text.width == 1 && text.length <= MAX_SHORT_NAME_LENGTH; }

/* For two such strings of one length. Overlapping loads cover each. */
INLINE bool are_short_names_equal(TextRun left, TextRun right) {
    const char *a = left.data, *b = right.data;
    size_t length = left.length;
    if (length >= 8)
        return !memcmp(a, b, 8) && !memcmp(a + length / 2 - 4, b + length / 2 - 4, 8) &&
               !memcmp(a + length - 8, b + length - 8, 8);
    if (length >= 4) return !memcmp(a, b, 4) && !memcmp(a + length - 4, b + length - 4, 4);
    return !length || (a[0] == b[0] && a[length / 2] == b[length / 2] && a[length - 1] == b[length - 1]);
}

bool matches_at(TextRun text, size_t offset, TextRun pattern);
bool equals_ascii(Renderer *renderer, Value value, const char *text);
/* These return -1 if there is no match. */
ptrdiff_t find_text(Renderer *renderer, TextRun text, TextRun pattern, size_t start);
ptrdiff_t find_last_text(Renderer *renderer, TextRun text, TextRun pattern, size_t end);

static inline TextRun flatten_string(Renderer *renderer, Value value) {
    return UNLIKELY(!value.string->flat.data) ? copy_flat_text(renderer, value.string) : value.string->flat;
}

static inline Origin get_value_origin(Value value) {
    return value.type == VALUE_STRING ? get_string_origin(value.string) : value.origin;
}

/* output.c */
Capture begin_capture(Renderer *renderer);
Value end_capture(Renderer *renderer, Capture capture);
void emit_string(Renderer *renderer, Value value);
void emit_slice(Renderer *renderer, Value value, size_t start, size_t end);
void emit_copy(Renderer *renderer, TextRun run);
/* Returns space for `length` characters; commit_chars emits those that were written. */
void *reserve_chars(Renderer *renderer, size_t length, size_t width);
void commit_chars(Renderer *renderer, TextRun run);

static inline void emit_ascii(Renderer *renderer, const char *text, Origin origin) {
    emit_copy(renderer, make_ascii_run(text, origin));
}

/* containers.c */
Value make_array(Renderer *renderer, ValueType type, size_t count);
Value copy_array(Renderer *renderer, ValueType type, const Value *items, size_t count);
Value concatenate_arrays(Renderer *renderer, Value left, Value right);
Value make_range(Renderer *renderer, Range range);
Dict *make_dict(Renderer *renderer, size_t capacity);
Value *find_entry(Renderer *renderer, Dict *dict, Value key);
/* Returns VALUE_ABSENT unless `value` is a dict with that key. */
/* Inline, so that the length of a literal `name` is a constant. */
INLINE Value get_field(Renderer *renderer, Value value, const char *name) {
    String key = {make_ascii_run(name, ORIGIN_TEMPLATE), &key.flat, 1};
    Value *field = value.type == VALUE_DICT ? find_entry(renderer, value.dict, wrap_string(&key)) : NULL;
    return field ? *field : ABSENT_VALUE;
}
void set_entry(Renderer *renderer, Dict *dict, Value key, Value value);
bool is_hashable(Renderer *renderer, Value value);

/* iteration.c */
bool is_iterable(Value value);
/* Returns -1 for a value that has no length. */
int64_t get_length(Renderer *renderer, Value value);
/* The item of a string, an array, a range, a dict or a view, for 0 <= index < length. */
Value get_nth_item(Renderer *renderer, Value value, size_t index);
Iterator make_iterator(Renderer *renderer, Value value);
bool advance_iterator(Renderer *renderer, Iterator *iterator, Value *item);
Value collect_items(Renderer *renderer, Value value);
Value make_generator(Renderer *renderer, bool (*advance)(Renderer *, Generator *, Value *), Value input,
                     CallArguments arguments);

/* comparison.c */
bool is_truthy(Renderer *renderer, Value value);
bool are_equal(Renderer *renderer, Value left, Value right);
bool compare_values(Renderer *renderer, Operator comparison, Value left, Value right);
/* Sorts stably by key. */
void sort_entries(Renderer *renderer, DictEntry *entries, size_t count, bool is_reversed);

/* arithmetic.c */
Value apply_operator(Renderer *renderer, Operator operation, Value left, Value right);
int64_t require_integer(Renderer *renderer, Value value);

/* conversion.c */
Value import_value(Renderer *renderer, PyObject *object, Origin origin);
/* Takes a new reference to a result that Python computed. */
Value import_result(Renderer *renderer, PyObject *object, Origin origin);
/* These return a reference that the renderer owns. Only None, numbers and strings can be exported. */
PyObject *export_scalar(Renderer *renderer, Value value);
PyObject *export_runs(Renderer *renderer, const TextRun *runs, size_t run_count);
PyObject *get_runtime_function(Renderer *renderer, const char *name);
Value call_python_function(Renderer *renderer, PyObject *function, Value input, CallArguments arguments);

/* printing.c */
void emit_value(Renderer *renderer, Value value);
void emit_repr(Renderer *renderer, Value value);
void emit_number(Renderer *renderer, Value value, Origin origin);
Value convert_to_string(Renderer *renderer, Value value);
Value convert_to_repr(Renderer *renderer, Value value);
Value escape_html(Renderer *renderer, Value value);

/* json.c */
Value convert_to_json(Renderer *renderer, Value value, CallArguments arguments);

/* formatting.c */
Value format_with_percent(Renderer *renderer, Value format, Value operand);
Value format_with_braces(Renderer *renderer, Value format, CallArguments arguments);

/* attributes.c. `attribute` is a value of Symbol.attribute. */
uint8_t find_attribute(Renderer *renderer, Value name);
Value get_attribute(Renderer *renderer, Value object, Value name, uint8_t attribute);
Value get_item(Renderer *renderer, Value object, Value key);
Value get_slice(Renderer *renderer, Value object, Value start, Value stop, Value step);
Value call_method(Renderer *renderer, Value method, CallArguments arguments);

/* string_methods.c */
typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Side;
Value require_string(Renderer *renderer, Value value);
Value strip_string(Renderer *renderer, Value value, Value characters, Side side);
Value split_string(Renderer *renderer, Value value, CallArguments arguments, Side side);
Value split_lines(Renderer *renderer, Value value, bool keeps_ends);
Value partition_string(Renderer *renderer, Value value, Value separator, Side side);
Value replace_text(Renderer *renderer, Value value, Value old_text, Value new_text, int64_t max_count);
Value join_strings(Renderer *renderer, Value separator, Value items);
bool has_affix(Renderer *renderer, Value value, Value affix, Side side);
Value call_python_method(Renderer *renderer, Value value, const char *name, CallArguments arguments);

/* filters.c, sequence_filters.c and predicates.c. `filter` and `test` are values of those fields of Symbol. */
uint8_t find_filter(Renderer *renderer, Value name);
uint8_t find_test(Renderer *renderer, Value name);
Value apply_filter(Renderer *renderer, uint8_t filter, Value name, Value input, CallArguments arguments);
bool apply_test(Renderer *renderer, uint8_t test, Value name, Value input, CallArguments arguments);

/* functions.c */
/* Binds `arguments` to the space-separated `names`, of which the first `required_count` must be passed.
 * A name that starts with "/" is positional only. An omitted parameter is VALUE_ABSENT. */
void bind_arguments(Renderer *renderer, CallArguments arguments, const char *names, size_t required_count,
                    Value *parameters);
/* Returns VALUE_ABSENT if no global function has that name. */
Value find_function(Renderer *renderer, Value name);
Value call_function(Renderer *renderer, Value function, CallArguments arguments);
void check_namespace_key(Renderer *renderer, Value key);

#define NO_ARGUMENTS ((CallArguments){0})

static inline void require_no_arguments(Renderer *renderer, CallArguments arguments) {
    if (arguments.count || arguments.keywords) bind_arguments(renderer, arguments, "", 0, NULL);
}

/* interpreter.c */
/* Returns the rendered text. */
Value run_program(Renderer *renderer);
bool peek_loop(Renderer *renderer, Loop *loop);
int64_t get_loop_length(Renderer *renderer, Loop *loop);

/* program.c. The program lives in the renderer's arena. */
void link_program(Renderer *renderer, Program *program, const ProgramHeader *header, Dict *special_tokens);
