/* Evaluates a program's tree of nodes. */
#include "python/chat/renderer.h"

/* MAX_STACK_OPERANDS is also the most operands that compiled_package/chat/expressions.py gives one OP_ADD or
 * OP_CONCATENATE. */
enum { MAX_STACK_OPERANDS = 16, MAX_STACK_ARGUMENTS = 4 };

typedef enum { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Value evaluate_node(Renderer *renderer, Frame *frame, const uint32_t *node);
static Flow execute_statement(Renderer *renderer, Frame *frame, const uint32_t *node);
static Flow run_loop(Renderer *renderer, Frame *frame, const uint32_t *node, Value iterable, const uint32_t *recursion,
                     int64_t depth);

/* Most operands are leaves, which need no call. */
static inline __attribute__((always_inline)) Value evaluate_child(Renderer *renderer, Frame *frame,
                                                                  const uint32_t *node, size_t operand) {
    const uint32_t *child = get_child(node, operand);
    if (get_opcode(child) == OP_LOCAL) return frame->slots[child[1]];
    if (get_opcode(child) == OP_CONSTANT) return renderer->program->constants[child[1]];
    return evaluate_node(renderer, frame, child);
}

static NO_INLINE Value evaluate_optional(Renderer *renderer, Frame *frame, const uint32_t *node, size_t operand) {
    return node[operand] ? evaluate_node(renderer, frame, get_child(node, operand)) : ABSENT_VALUE;
}

static bool test_condition(Renderer *renderer, Frame *frame, const uint32_t *node, size_t operand) {
    Value value = evaluate_child(renderer, frame, node, operand);
    return value.type == VALUE_BOOLEAN ? value.integer : is_truthy(renderer, value);
}

static Frame *make_frame(Renderer *renderer, Frame *parent, size_t slot_count) {
    Frame *frame = allocate_bytes(renderer, sizeof(Frame) + slot_count * sizeof(Value));
    frame->parent = parent;
    for (size_t slot = 0; slot < slot_count; slot++) frame->slots[slot] = UNDEFINED_VALUE;
    return frame;
}

static void add_keyword(Renderer *renderer, CallArguments *arguments, Value name, Value value) {
    if (!arguments->keywords) arguments->keywords = make_dict(renderer, 2);
    if (find_entry(renderer, arguments->keywords, require_string(renderer, name)))
        raise_error(renderer, PyExc_TypeError, "the keyword argument %R is repeated", export_scalar(renderer, name));
    set_entry(renderer, arguments->keywords, name, value);
}

/* `buffer` has MAX_STACK_ARGUMENTS items. */
static NO_INLINE CallArguments evaluate_arguments(Renderer *renderer, Frame *frame, const uint32_t *node,
                                                  Value *buffer) {
    size_t count = node[1], operand = 5;
    Value *positional = count <= MAX_STACK_ARGUMENTS ? buffer : ALLOCATE(renderer, Value, count);
    CallArguments arguments = {positional, count, NULL};
    for (size_t index = 0; index < count; index++) positional[index] = evaluate_child(renderer, frame, node, operand++);
    if (node[3]) {
        Value extra = collect_items(renderer, evaluate_optional(renderer, frame, node, 3));
        Value all = concatenate_arrays(renderer, copy_array(renderer, VALUE_LIST, positional, count), extra);
        arguments.positional = all.items, arguments.count = all.count;
    }
    for (size_t index = 0; index < node[2]; index++, operand += 2)
        add_keyword(renderer, &arguments, renderer->program->constants[node[operand]],
                    evaluate_optional(renderer, frame, node, operand + 1));
    if (node[4]) {
        Value extra = evaluate_optional(renderer, frame, node, 4);
        if (extra.type != VALUE_DICT) raise_wrong_type(renderer, "** expects a dict", extra);
        charge_steps(renderer, 4 * (size_t)extra.dict->count);
        for (size_t index = 0; index < extra.dict->count; index++)
            add_keyword(renderer, &arguments, extra.dict->entries[index].key, extra.dict->entries[index].value);
    }
    return arguments;
}

/* Fills the parameter slots as jinja2.runtime.Macro does. A parameter that was not passed is VALUE_ABSENT. */
static void bind_macro_arguments(Renderer *renderer, Frame *frame, const uint32_t *node, CallArguments arguments) {
    size_t parameter_count = node[MACRO_PARAMETER_COUNT], bound_count = Py_MIN(parameter_count, arguments.count);
    for (size_t slot = 0; slot < parameter_count; slot++)
        frame->slots[slot] = slot < bound_count ? arguments.positional[slot] : ABSENT_VALUE;
    Dict *extra_keywords = node[MACRO_KWARGS_SLOT] ? make_dict(renderer, 0) : NULL;
    for (size_t index = 0; arguments.keywords && index < arguments.keywords->count; index++) {
        DictEntry keyword = arguments.keywords->entries[index];
        size_t slot = bound_count;
        charge_steps(renderer, parameter_count);
        while (slot < parameter_count &&
               !are_equal(renderer, renderer->program->constants[node[MACRO_PARAMETERS + 2 * slot]], keyword.key))
            slot++;
        if (slot < parameter_count) frame->slots[slot] = keyword.value;
        else if (node[MACRO_CALLER_SLOT] && equals_ascii(renderer, keyword.key, "caller"))
            frame->slots[node[MACRO_CALLER_SLOT] - 1] =
                keyword.value.type == VALUE_NONE ? UNDEFINED_VALUE : keyword.value;
        else if (extra_keywords) set_entry(renderer, extra_keywords, keyword.key, keyword.value);
        else
            raise_error(renderer, PyExc_TypeError, "the macro takes no keyword argument %R",
                        export_scalar(renderer, keyword.key));
    }
    if (extra_keywords) frame->slots[node[MACRO_KWARGS_SLOT] - 1] = wrap_dict(extra_keywords);
    if (node[MACRO_VARARGS_SLOT])
        frame->slots[node[MACRO_VARARGS_SLOT] - 1] =
            copy_array(renderer, VALUE_TUPLE, arguments.positional + bound_count, arguments.count - bound_count);
    else if (arguments.count > parameter_count)
        raise_error(renderer, PyExc_TypeError, "the macro takes at most %zu arguments, got %zu", parameter_count,
                    arguments.count);
}

static NO_INLINE Value call_macro(Renderer *renderer, const Closure *closure, CallArguments arguments) {
    const uint32_t *node = closure->node, *calling_statement = renderer->statement;
    enter_nesting(renderer);
    charge_steps(renderer, node[MACRO_COST]);
    Frame *frame = make_frame(renderer, closure->frame, node[MACRO_SLOT_COUNT]);
    bind_macro_arguments(renderer, frame, node, arguments);
    /* A default may read a later parameter, which is undefined until its own default is assigned. */
    size_t parameter_count = node[MACRO_PARAMETER_COUNT];
    bool *is_missing = ALLOCATE(renderer, bool, parameter_count);
    for (size_t slot = 0; slot < parameter_count; slot++)
        if ((is_missing[slot] = frame->slots[slot].type == VALUE_ABSENT))
            frame->slots[slot] =
                (Value){.type = VALUE_UNDEFINED,
                        .string = renderer->program->constants[node[MACRO_PARAMETERS + 2 * slot]].string};
    execute_statement(renderer, frame, get_child(node, MACRO_PROLOGUE));
    for (size_t slot = 0; slot < parameter_count; slot++)
        if (is_missing[slot] && node[MACRO_PARAMETERS + 2 * slot + 1])
            frame->slots[slot] = evaluate_optional(renderer, frame, node, MACRO_PARAMETERS + 2 * slot + 1);
    Capture capture = begin_capture(renderer);
    execute_statement(renderer, frame, get_child(node, MACRO_BODY));
    renderer->statement = calling_statement;
    leave_nesting(renderer);
    return end_capture(renderer, capture);
}

/* `node` is an OP_RECURSE, and `parent` the frame in which it was first evaluated. */
static NO_INLINE Value call_recursive_loop(Renderer *renderer, const uint32_t *node, Frame *parent, Value iterable,
                                           int64_t depth) {
    enter_nesting(renderer);
    Capture capture = begin_capture(renderer);
    run_loop(renderer, make_frame(renderer, parent, node[1]), get_child(node, 2), iterable, node, depth);
    leave_nesting(renderer);
    return end_capture(renderer, capture);
}

/* OP_CALL, OP_FILTER and OP_TEST. */
static NO_INLINE Value evaluate_call(Renderer *renderer, Frame *frame, const uint32_t *node) {
    Value buffer[MAX_STACK_ARGUMENTS], input = evaluate_child(renderer, frame, node, 1);
    CallArguments arguments =
        node[2] ? evaluate_arguments(renderer, frame, get_child(node, 2), buffer) : (CallArguments){buffer, 0, NULL};
    const Program *program = renderer->program;
    if (get_opcode(node) == OP_TEST)
        return make_boolean(
            apply_test(renderer, program->symbols[node[3]].test, program->constants[node[3]], input, arguments));
    if (get_opcode(node) == OP_FILTER)
        return apply_filter(renderer, program->symbols[node[3]].filter, program->constants[node[3]], input, arguments);
    if (input.type == VALUE_METHOD) return call_method(renderer, input, arguments);
    if (input.type == VALUE_MACRO) return call_macro(renderer, input.closure, arguments);
    if (input.type != VALUE_LOOP || !input.loop->recursion) return call_function(renderer, input, arguments);
    Value iterable;
    bind_arguments(renderer, arguments, "iterable", 1, &iterable);
    return call_recursive_loop(renderer, input.loop->recursion, input.loop->frame->parent, iterable,
                               input.loop->depth + 1);
}

/* OP_ADD and OP_CONCATENATE. Consecutive plain strings are joined in one step. */
static NO_INLINE Value evaluate_sum(Renderer *renderer, Frame *frame, const uint32_t *node) {
    Value operands[MAX_STACK_OPERANDS];
    size_t count = 0;
    for (size_t index = 0; index < node[1]; index++) {
        Value operand = evaluate_child(renderer, frame, node, 2 + index);
        if (get_opcode(node) == OP_CONCATENATE) operand = copy_with_markup(convert_to_string(renderer, operand), false);
        bool is_deferred = !count || (operand.type == VALUE_STRING && !operand.is_markup &&
                                      operands[0].type == VALUE_STRING && !operands[0].is_markup);
        if (is_deferred) {
            operands[count++] = operand;
            continue;
        }
        Value left = count > 1 ? concatenate_strings(renderer, operands, count) : operands[0];
        operands[0] = apply_operator(renderer, OPERATOR_ADD, left, operand), count = 1;
    }
    return count > 1 ? concatenate_strings(renderer, operands, count) : count ? operands[0] : UNDEFINED_VALUE;
}

static NO_INLINE Value evaluate_cold_node(Renderer *renderer, Frame *frame, const uint32_t *node) {
    switch (get_opcode(node)) {
    case OP_LIST:
    case OP_TUPLE: {
        Value array = make_array(renderer, get_opcode(node) == OP_LIST ? VALUE_LIST : VALUE_TUPLE, node[1]);
        for (size_t index = 0; index < node[1]; index++)
            array.items[index] = evaluate_child(renderer, frame, node, 2 + index);
        return array;
    }
    case OP_DICT: {
        Dict *dict = make_dict(renderer, node[1] / 2);
        for (size_t operand = 2; operand < 2 + node[1]; operand += 2) {
            Value key = evaluate_optional(renderer, frame, node, operand);
            set_entry(renderer, dict, key, evaluate_optional(renderer, frame, node, operand + 1));
        }
        return wrap_dict(dict);
    }
    case OP_SLICE: {
        Value operands[4];
        for (size_t index = 0; index < 4; index++)
            operands[index] = evaluate_optional(renderer, frame, node, 1 + index);
        return get_slice(renderer, operands[0], operands[1], operands[2], operands[3]);
    }
    case OP_NEGATIVE:
    case OP_POSITIVE: {
        Value operand = evaluate_optional(renderer, frame, node, 1);
        if (!is_number(operand)) raise_wrong_type(renderer, "a sign expects a number", operand);
        return apply_operator(renderer, OPERATOR_MULTIPLY, operand,
                              make_integer(get_opcode(node) == OP_NEGATIVE ? -1 : 1));
    }
    case OP_MACRO: {
        Value macro = {.type = VALUE_MACRO, .closure = ALLOCATE(renderer, Closure, 1)};
        *macro.closure = (Closure){node, frame};
        return macro;
    }
    case OP_RECURSE: return call_recursive_loop(renderer, node, frame, evaluate_optional(renderer, frame, node, 3), 0);
    default: return (Value){.type = VALUE_UNDEFINED, .string = renderer->program->constants[node[1]].string};
    }
}

static Value evaluate_node(Renderer *renderer, Frame *frame, const uint32_t *node) {
    check_stack(renderer);
    switch (get_opcode(node)) {
    case OP_CONSTANT: return renderer->program->constants[node[1]];
    case OP_LOCAL: return frame->slots[node[1]];
    case OP_OUTER:
        for (size_t level = 0; level < node[2]; level++) frame = frame->parent;
        return frame->slots[node[1]];
    case OP_GLOBAL: return renderer->variables[node[1]];
    case OP_ATTRIBUTE: {
        Value object = evaluate_child(renderer, frame, node, 1);
        return get_attribute(renderer, object, renderer->program->constants[node[2]],
                             renderer->program->symbols[node[2]].attribute);
    }
    case OP_ITEM: {
        Value object = evaluate_child(renderer, frame, node, 1);
        return get_item(renderer, object, evaluate_child(renderer, frame, node, 2));
    }
    case OP_NOT: return make_boolean(!test_condition(renderer, frame, node, 1));
    case OP_AND:
    case OP_OR:
        for (size_t index = 0;; index++) {
            Value value = evaluate_child(renderer, frame, node, 2 + index);
            if (index + 1 == node[1] || is_truthy(renderer, value) == (get_opcode(node) == OP_OR)) return value;
        }
    case OP_ADD:
    case OP_CONCATENATE: return evaluate_sum(renderer, frame, node);
    case OP_ARITHMETIC: {
        Value left = evaluate_child(renderer, frame, node, 2);
        return apply_operator(renderer, (Operator)node[1], left, evaluate_child(renderer, frame, node, 3));
    }
    case OP_COMPARE: {
        Value left = evaluate_child(renderer, frame, node, 2);
        for (size_t operand = 3; operand < 3 + 2 * node[1]; operand += 2) {
            Value right = evaluate_child(renderer, frame, node, operand + 1);
            if (!compare_values(renderer, (Operator)node[operand], left, right)) return make_boolean(false);
            left = right;
        }
        return make_boolean(true);
    }
    case OP_CONDITIONAL: {
        size_t operand = test_condition(renderer, frame, node, 1) ? 2 : 3;
        return node[operand] ? evaluate_child(renderer, frame, node, operand) : UNDEFINED_VALUE;
    }
    case OP_CALL:
    case OP_FILTER:
    case OP_TEST: return evaluate_call(renderer, frame, node);
    default: return evaluate_cold_node(renderer, frame, node);
    }
}

static void assign_target(Renderer *renderer, Frame *frame, const uint32_t *target, Value value) {
    if (get_opcode(target) == OP_LOCAL) {
        frame->slots[target[1]] = value;
    } else if (get_opcode(target) == OP_ATTRIBUTE) {
        Value namespace = evaluate_optional(renderer, frame, target, 1), name = renderer->program->constants[target[2]];
        if (namespace.type != VALUE_NAMESPACE)
            raise_wrong_type(renderer, "assigning an attribute requires a namespace", namespace);
        check_namespace_key(renderer, name);
        set_entry(renderer, namespace.dict, name, value);
    } else {
        if (!is_array(value)) value = collect_items(renderer, value);
        if (value.count != target[1])
            raise_error(renderer, PyExc_ValueError, "cannot unpack %u values into %u variables", value.count,
                        target[1]);
        for (size_t index = 0; index < value.count; index++)
            assign_target(renderer, frame, get_child(target, 2 + index), value.items[index]);
    }
}

/* A filtered loop yields its target, so an unpacked item becomes a tuple. */
static bool read_loop_item(Renderer *renderer, Loop *loop, Value *item) {
    while (advance_iterator(renderer, &loop->iterator, item)) {
        if (!loop->is_filtered) return true;
        charge_steps(renderer, loop->node[FOR_COST]);
        enter_nesting(renderer);
        assign_target(renderer, loop->frame, get_child(loop->node, FOR_FILTER_TARGET), *item);
        bool is_selected = test_condition(renderer, loop->frame, loop->node, FOR_FILTER);
        leave_nesting(renderer);
        if (!is_selected) continue;
        *item = evaluate_optional(renderer, loop->frame, loop->node, FOR_FILTER_TARGET);
        return true;
    }
    return false;
}

/* Reads the next item early. As in Jinja, this evaluates the loop's filter before the rest of the current iteration. */
bool peek_loop(Renderer *renderer, Loop *loop) {
    Value item;
    if (loop->next.type == VALUE_ABSENT && read_loop_item(renderer, loop, &item)) loop->next = item;
    return loop->next.type != VALUE_ABSENT;
}

int64_t get_loop_length(Renderer *renderer, Loop *loop) {
    if (loop->length < 0 && !loop->is_filtered) loop->length = get_length(renderer, loop->iterator.source);
    if (loop->length >= 0) return loop->length;
    ValueVector rest = {0};
    for (Value item; read_loop_item(renderer, loop, &item);) PUSH(renderer, rest, item);
    loop->iterator = make_iterator(renderer, copy_array(renderer, VALUE_LIST, rest.items, rest.count));
    loop->is_filtered = false;
    return loop->length = (int64_t)rest.count + loop->index + 1 + (loop->next.type != VALUE_ABSENT);
}

static NO_INLINE Flow run_loop(Renderer *renderer, Frame *frame, const uint32_t *node, Value iterable,
                               const uint32_t *recursion, int64_t depth) {
    Loop *loop = ALLOCATE(renderer, Loop, 1);
    *loop = (Loop){make_iterator(renderer, iterable), node,        recursion,    frame,
                   .is_filtered = node[FOR_FILTER],   .index = -1, .length = -1, .depth = depth};
    Origin outer_message = renderer->current_message;
    /* In Jinja, `else` runs unless an iteration reached the end of the body without `break` or `continue`. */
    bool runs_else = node[FOR_ELSE];
    for (Flow flow = FLOW_NEXT; flow != FLOW_BREAK && peek_loop(renderer, loop);) {
        Value item = loop->next;
        loop->previous = loop->current, loop->current = item, loop->next = ABSENT_VALUE, loop->index++;
        charge_steps(renderer, node[FOR_COST]);
        assign_target(renderer, frame, get_child(node, FOR_TARGET), item);
        if (node[FOR_LOOP_SLOT]) frame->slots[node[FOR_LOOP_SLOT] - 1] = (Value){.type = VALUE_LOOP, .loop = loop};
        bool is_message = item.type == VALUE_DICT && item.origin & ORIGIN_ROLE;
        size_t start = renderer->output_length;
        if (is_message) renderer->current_message = item.origin;
        flow = execute_statement(renderer, frame, get_child(node, FOR_BODY));
        if (renderer->records_structure && is_message && !renderer->capture_depth && renderer->output_length > start)
            PUSH(renderer, renderer->iterations,
                 (Iteration){(size_t)get_message_index(item.origin), {start, renderer->output_length}});
        runs_else &= flow != FLOW_NEXT;
        renderer->statement = node, renderer->current_message = outer_message;
    }
    return runs_else ? execute_statement(renderer, frame, get_child(node, FOR_ELSE)) : FLOW_NEXT;
}

/* As in transformers, a block starts at the length of the top-level output, even if it is inside a macro. */
static NO_INLINE void run_generation_block(Renderer *renderer, Frame *frame, const uint32_t *node) {
    Capture capture = begin_capture(renderer);
    execute_statement(renderer, frame, get_child(node, 1));
    size_t start = renderer->top_level_length;
    if (renderer->records_structure)
        PUSH(renderer, renderer->generation_blocks, (Interval){start, start + renderer->output_length});
    emit_string(renderer, end_capture(renderer, capture));
}

static Flow execute_statement(Renderer *renderer, Frame *frame, const uint32_t *node) {
    renderer->statement = node;
    check_stack(renderer);
    switch (get_opcode(node)) {
    case OP_BLOCK:
        for (size_t index = 0; index < node[1]; index++) {
            Flow flow = execute_statement(renderer, frame, get_child(node, 2 + index));
            if (flow != FLOW_NEXT) return flow;
        }
        return FLOW_NEXT;
    case OP_EMIT:
        for (size_t index = 0; index < node[1]; index++) {
            renderer->statement = get_child(node, 2 + index);
            emit_value(renderer, evaluate_child(renderer, frame, node, 2 + index));
        }
        return FLOW_NEXT;
    case OP_IF:
        for (size_t operand = 2; operand < 2 + node[1]; operand += 2) {
            renderer->statement = get_child(node, operand);
            if (!node[operand] || test_condition(renderer, frame, node, operand))
                return execute_statement(renderer, frame, get_child(node, operand + 1));
        }
        return FLOW_NEXT;
    case OP_FOR:
        return run_loop(renderer, frame, node, evaluate_optional(renderer, frame, node, FOR_ITERABLE), NULL, 0);
    case OP_ASSIGN:
        assign_target(renderer, frame, get_child(node, 1), evaluate_child(renderer, frame, node, 2));
        return FLOW_NEXT;
    case OP_CAPTURE: {
        Capture capture = begin_capture(renderer);
        Flow flow = execute_statement(renderer, frame, get_child(node, 2));
        frame->slots[node[1]] = end_capture(renderer, capture);
        return flow;
    }
    case OP_GENERATION: run_generation_block(renderer, frame, node); return FLOW_NEXT;
    case OP_BREAK: return FLOW_BREAK;
    default: return FLOW_CONTINUE;
    }
}

Value run_program(Renderer *renderer) {
    const ProgramHeader *header = renderer->program->header;
    renderer->output_length = renderer->first_run = renderer->capture_depth = renderer->current_message = 0;
    renderer->output.count = renderer->output.capacity = 0; /* An earlier result still owns the old array. */
    execute_statement(renderer, make_frame(renderer, NULL, header->slot_count),
                      (const uint32_t *)header + header->root_offset);
    renderer->statement = NULL;
    if (renderer->output.count < 2)
        return renderer->output.count ? make_string(renderer, renderer->output.items[0])
                                      : make_ascii_string(renderer, "");
    PUSH(renderer, renderer->output, (TextRun){0});
    String *text = ALLOCATE(renderer, String, 1);
    *text = (String){{.length = (uint32_t)renderer->output_length}, renderer->output.items, renderer->output.count - 1};
    return wrap_string(text);
}
