/* render_chat, encode_chat, encode_chat_full and count_chat. */
#include "python/chat/call.h"

/* The first POSITIONAL_COUNT parameters may be passed by position. Any other keyword is a template variable. */
/* clang-format off */
#define CHAT_PARAMETERS(X) \
    X(messages) X(tools) X(documents) X(add_generation_prompt) X(continue_final_message) \
    X(special) X(threads) X(max_length) X(cache_salt) X(chat_template)
/* clang-format on */
#define AS_CHAT_PARAMETER(name) CHAT_##name,
#define AS_CHAT_NAME(name) {#name, sizeof #name - 1, ORIGIN_TEMPLATE, 1},
enum { CHAT_PARAMETERS(AS_CHAT_PARAMETER) CHAT_PARAMETER_COUNT, POSITIONAL_COUNT = CHAT_special };
static const TextRun parameter_names[] = {CHAT_PARAMETERS(AS_CHAT_NAME)};

typedef enum { RESULT_TEXT, RESULT_IDS, RESULT_ENCODING, RESULT_COUNT } ChatResult;

typedef struct {
    const char *method;
    PyObject *const *values;
    Py_ssize_t positional_count;
    PyObject *keywords;
} VectorcallArguments;

static size_t find_chat_parameter(PyObject *name) {
    TextRun text = {PyUnicode_DATA(name), (uint32_t)PyUnicode_GET_LENGTH(name), ORIGIN_UNTRUSTED, PyUnicode_KIND(name)};
    size_t index = 0;
    while (index < CHAT_PARAMETER_COUNT &&
           (parameter_names[index].length != text.length || !matches_at(text, 0, parameter_names[index])))
        index++;
    return index;
}

/* An argument that is omitted, or None, stays null. */
static void bind_chat_parameters(Renderer *renderer, VectorcallArguments arguments, PyObject **parameters) {
    if (arguments.positional_count > POSITIONAL_COUNT)
        raise_error(renderer, PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)",
                    arguments.method, POSITIONAL_COUNT, arguments.positional_count);
    for (Py_ssize_t index = 0; index < arguments.positional_count; index++) parameters[index] = arguments.values[index];
    for (Py_ssize_t index = 0; arguments.keywords && index < PyTuple_GET_SIZE(arguments.keywords); index++) {
        PyObject *name = PyTuple_GET_ITEM(arguments.keywords, index);
        size_t parameter = find_chat_parameter(name);
        if (parameter == CHAT_PARAMETER_COUNT) continue;
        if (parameters[parameter])
            raise_error(renderer, PyExc_TypeError, "%s() got multiple values for argument %R", arguments.method, name);
        parameters[parameter] = arguments.values[arguments.positional_count + index];
    }
    if (!parameters[CHAT_messages])
        raise_error(renderer, PyExc_TypeError, "%s() is missing its argument 'messages'", arguments.method);
    for (size_t index = CHAT_tools; index < CHAT_PARAMETER_COUNT; index++)
        if (parameters[index] == Py_None && index != CHAT_add_generation_prompt) parameters[index] = NULL;
}

static void read_chat_options(ChatCall *call, PyObject **parameters) {
    Renderer *renderer = &call->renderer;
    EncodeArguments arguments = {.options = DEFAULT_ENCODE_OPTIONS};
    for (size_t index = 0; index < 3; index++) {
        Parameter parameter = (Parameter[]){ARG_special, ARG_threads, ARG_max_length}[index];
        if ((arguments.all.values[parameter] = parameters[CHAT_special + index]))
            arguments.all.present |= 1u << parameter;
    }
    if (arguments.all.present && !read_options(&arguments)) propagate_error(renderer);
    call->options = arguments.options;
    if (!parameters[CHAT_special]) call->options.special = SPECIAL_TEXT;
    if (call->options.special == SPECIAL_UNMATCHED)
        raise_error(renderer, PyExc_ValueError,
                    "special must be 'text', 'error' or 'match' in a chat call, not 'unmatched'");
    PyObject *salt = parameters[CHAT_cache_salt];
    if (salt && !PyUnicode_Check(salt))
        raise_error(renderer, PyExc_TypeError, "cache_salt must be a str, not %T", salt);
    call->salt =
        salt ? import_value(renderer, salt, ORIGIN_UNTRUSTED).string->flat : make_ascii_run("", ORIGIN_UNTRUSTED);
}

/* Servers let clients pass template variables. So even a `*_token` variable is trusted only as one whole token. */
static bool is_special_token_variable(ChatCall *call, Value name, PyObject *value) {
    Renderer *renderer = &call->renderer;
    if (!PyUnicode_CheckExact(value) || !has_affix(renderer, name, make_ascii_string(renderer, "_token"), SIDE_RIGHT))
        return false;
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!text) propagate_error(renderer);
    return size < UINT32_MAX &&
           find_token_id(&call->tokenizer->engine, (ByteSlice){(const uint8_t *)text, (uint32_t)size}) != NO_ID;
}

static void import_variables(ChatCall *call, VectorcallArguments arguments) {
    Renderer *renderer = &call->renderer;
    size_t count = renderer->program->header->variable_count;
    renderer->variables = copy_array(renderer, VALUE_TUPLE, renderer->program->defaults, count).items;
    for (Py_ssize_t index = 0; arguments.keywords && index < PyTuple_GET_SIZE(arguments.keywords); index++) {
        PyObject *keyword = PyTuple_GET_ITEM(arguments.keywords, index),
                 *value = arguments.values[arguments.positional_count + index];
        if (find_chat_parameter(keyword) < CHAT_PARAMETER_COUNT) continue;
        Value name = import_value(renderer, keyword, ORIGIN_UNTRUSTED), *variable = find_variable(renderer, name);
        if (variable)
            *variable = import_value(renderer, value,
                                     is_special_token_variable(call, name, value) ? ORIGIN_TEMPLATE : ORIGIN_UNTRUSTED);
    }
}

static size_t count_without_turns(ChatCall *call, IndexVector turn_starts, size_t dropped_count) {
    Interval dropped = {turn_starts.items[0], turn_starts.items[dropped_count]};
    call->request.messages = drop_messages(&call->renderer, call->renderer.messages, dropped);
    return encode_with_memo(call, render_request(&call->renderer, &call->request));
}

/* Drops the fewest turns by bisection. Dropping `low` turns is known to leave too many ids, and dropping `high` not. */
static void drop_oldest_turns(ChatCall *call) {
    Renderer *renderer = &call->renderer;
    IndexVector turn_starts = find_turn_starts(renderer, renderer->messages);
    size_t low = 0, high = turn_starts.count - 1, max_length = call->options.max_length;
    size_t min_length = count_without_turns(call, turn_starts, high);
    if (min_length > max_length)
        raise_error(renderer, PyExc_ValueError,
                    "max_length=%zu is less than the %zu ids of the system prompt and the last turn", max_length,
                    min_length);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(count_without_turns(call, turn_starts, middle) > max_length ? &low : &high) = middle;
    }
    call->request.messages =
        drop_messages(renderer, renderer->messages, (Interval){turn_starts.items[0], turn_starts.items[high]});
}

static PyObject *list_segment_ids(ChatCall *call, size_t id_count) {
    PyObject *list = own_reference(&call->renderer, allocate_id_list(id_count));
    for (size_t index = 0; index < call->segments.count; index++) {
        MemoEntry *entry = call->segments.items[index].entry;
        if (!append_memoized_ids_to_list(list, entry->ids, entry->id_count, &entry->has_shared_ints)) return NULL;
    }
    return Py_NewRef(list);
}

static NO_INLINE PyObject *run_chat_call(ChatCall *call, VectorcallArguments arguments, ChatResult result) {
    Renderer *renderer = &call->renderer;
    PyObject *parameters[CHAT_PARAMETER_COUNT] = {0};
    bind_chat_parameters(renderer, arguments, parameters);
    read_chat_options(call, parameters);
    renderer->program = select_program(call, parameters[CHAT_chat_template], parameters[CHAT_tools]);
    import_request(renderer, &call->request, parameters[CHAT_messages], parameters[CHAT_tools],
                   parameters[CHAT_documents], parameters[CHAT_add_generation_prompt],
                   parameters[CHAT_continue_final_message]);
    import_variables(call, arguments);
    if (call->options.max_length != SIZE_MAX &&
        encode_with_memo(call, render_request(renderer, &call->request)) > call->options.max_length)
        drop_oldest_turns(call);
    renderer->records_structure = result == RESULT_ENCODING;
    Value text = render_request(renderer, &call->request);
    if (result == RESULT_TEXT) return Py_NewRef(export_runs(renderer, text.string->runs, text.string->run_count));
    if (result == RESULT_ENCODING) return create_chat_encoding(call, text);
    size_t id_count = encode_with_memo(call, text);
    return result == RESULT_COUNT ? PyLong_FromSize_t(id_count) : list_segment_ids(call, id_count);
}

static NO_INLINE PyObject *catch_chat_errors(ChatCall *call, jmp_buf *handler, VectorcallArguments arguments,
                                             ChatResult result) {
    call->renderer.error_handler = handler;
    if (SET_JUMP(*handler)) return NULL;
    return run_chat_call(call, arguments, result);
}

static PyObject *call_chat_method(TokenizerObject *tokenizer, VectorcallArguments arguments, ChatResult result) {
    _Alignas(8) char buffer[8 << 10];
    jmp_buf handler;
    ChatCall call;
    if (!(call.state = get_chat_state(tokenizer))) return NULL;
    call.tokenizer = tokenizer, call.is_encoding = false;
    call.segments.items = NULL, call.segments.count = call.segments.capacity = 0;
    init_renderer(&call.renderer, tokenizer->package, &call.state->slab_cache, buffer, sizeof buffer);
    PyObject *object = catch_chat_errors(&call, &handler, arguments, result);
    if (!object) add_error_location(&call.renderer);
    end_encoding(&call);
    release_segments(&call);
    release_renderer(&call.renderer);
    return object;
}

#define DEFINE_CHAT_METHOD(name, result) \
    METHOD(tokenizer_##name) { \
        return call_chat_method(self, (VectorcallArguments){#name, args, count, keywords}, result); \
    }
DEFINE_CHAT_METHOD(render_chat, RESULT_TEXT)
DEFINE_CHAT_METHOD(encode_chat, RESULT_IDS)
DEFINE_CHAT_METHOD(encode_chat_full, RESULT_ENCODING)
DEFINE_CHAT_METHOD(count_chat, RESULT_COUNT)
