/* Prepares a request and renders it, as transformers' apply_chat_template does around the template itself. */
#include "python/chat/request.h"

/* The first is the standard name, and the others are aliases. */
static const char *const reasoning_fields[] = {"reasoning_content", "thinking", "reasoning"};

/* Appended to the continued text, so that its end can be found after the template has transformed it. */
#define CONTINUATION_TAG "CONTINUE_FINAL_MESSAGE_TAG"

bool has_role(Renderer *renderer, Value message, const char *role) {
    return equals_ascii(renderer, get_field(renderer, message, "role"), role);
}

/* The model writes the assistant's messages and the developer the system's, so those may hold the template's markup. */
static Origin get_role_trust(Renderer *renderer, PyObject *message) {
    static PyObject *_Atomic interned_key;
    PyObject *role_key = interned_key, *role;
    if (!role_key) interned_key = role_key = PyUnicode_InternFromString("role");
    if (!role_key) propagate_error(renderer);
    if (PyDict_GetItemRef(message, role_key, &role) < 0) propagate_error(renderer);
    bool is_trusted =
        role && PyUnicode_Check(role) &&
        (PyUnicode_EqualToUTF8AndSize(role, "assistant", 9) || PyUnicode_EqualToUTF8AndSize(role, "system", 6) ||
         PyUnicode_EqualToUTF8AndSize(role, "developer", 9));
    Py_XDECREF(role);
    return is_trusted ? ORIGIN_MARKUP : ORIGIN_UNTRUSTED;
}

/* Builds {"thinking": reasoning, **message, "reasoning_content": reasoning}. */
static Dict *add_reasoning_aliases(Renderer *renderer, Value message) {
    Value reasoning = ABSENT_VALUE;
    for (size_t index = 0; index < Py_ARRAY_LENGTH(reasoning_fields) && !reasoning.type; index++)
        reasoning = get_field(renderer, message, reasoning_fields[index]);
    if (!reasoning.type) return message.dict;
    Dict *dict = make_dict(renderer, message.dict->count + 2);
    set_entry(renderer, dict, make_ascii_string(renderer, "thinking"), reasoning);
    for (size_t index = 0; index < message.dict->count; index++)
        set_entry(renderer, dict, message.dict->entries[index].key, message.dict->entries[index].value);
    set_entry(renderer, dict, make_ascii_string(renderer, "reasoning_content"), reasoning);
    return dict;
}

static Value import_message(Renderer *renderer, PyObject *object, size_t index) {
    PyTypeObject *type = Py_TYPE(object);
    if (type != &PyDict_Type)
        object = own_reference(renderer,
                               PyObject_CallOneArg(get_runtime_function(renderer, "convert_to_plain_data"), object));
    if (!PyDict_CheckExact(object))
        raise_error(renderer, PyExc_TypeError, "messages[%zu] must be a dict, not %N", index, type);
    Origin origin = (Origin)(index + 1) << ORIGIN_MESSAGE_SHIFT | get_role_trust(renderer, object);
    Value message = import_value(renderer, object, origin);
    /* A field that is None counts as missing. */
    Dict *dict = message.dict;
    uint32_t count = 0;
    for (DictEntry *entry = dict->entries; entry < dict->entries + dict->count; entry++)
        if (entry->value.type != VALUE_NONE) dict->entries[count++] = *entry;
    *dict = (Dict){dict->entries, count, dict->capacity, NULL, 0, 0};
    Value role = get_field(renderer, message, "role");
    if (role.type == VALUE_STRING) role.string->flat.origin |= ORIGIN_ROLE;
    message.dict = add_reasoning_aliases(renderer, message), message.origin |= ORIGIN_ROLE;
    return message;
}

static Value import_messages(Renderer *renderer, PyObject *object) {
    if (PyUnicode_Check(object) || PyDict_Check(object) || (!Py_TYPE(object)->tp_iter && !PySequence_Check(object)))
        raise_error(renderer, PyExc_TypeError, "messages must be a list of dicts, not %T", object);
    PyObject *items = own_reference(renderer, PySequence_Tuple(object));
    size_t count = (size_t)PyTuple_GET_SIZE(items);
    if (!count || count > MAX_MESSAGE_COUNT)
        raise_error(renderer, PyExc_ValueError, "messages must hold from 1 to %d messages, not %zu", MAX_MESSAGE_COUNT,
                    count);
    Value messages = make_array(renderer, VALUE_LIST, count);
    for (size_t index = 0; index < count; index++)
        messages.items[index] = import_message(renderer, PyTuple_GET_ITEM(items, index), index);
    return messages;
}

static Value import_tools(Renderer *renderer, PyObject *object) {
    if (!object || object == Py_None) return NONE_VALUE;
    PyObject *items = own_reference(renderer, PySequence_List(object));
    bool has_only_dicts = true;
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(items); index++)
        has_only_dicts &= PyDict_Check(PyList_GET_ITEM(items, index));
    if (!has_only_dicts)
        items =
            own_reference(renderer, PyObject_CallOneArg(get_runtime_function(renderer, "list_tool_schemas"), items));
    return import_value(renderer, items, ORIGIN_UNTRUSTED);
}

static Value import_documents(Renderer *renderer, PyObject *object) {
    if (!object || object == Py_None) return NONE_VALUE;
    Value documents = import_value(renderer, object, ORIGIN_UNTRUSTED);
    if (!is_array(documents))
        raise_error(renderer, PyExc_TypeError, "documents must be a list of dicts, not %T", object);
    for (size_t index = 0; index < documents.count; index++)
        if (documents.items[index].type != VALUE_DICT)
            raise_error(renderer, PyExc_TypeError, "documents[%zu] must be a dict, not %s", index,
                        get_type_name(documents.items[index]));
    return documents;
}

/* `text` points into the request's own copy of the message. */
static void append_tag(Renderer *renderer, Value *text) {
    Origin origin = get_string_origin(require_string(renderer, *text).string);
    *text = concatenate_strings(
        renderer, (Value[]){*text, make_string(renderer, make_ascii_run(CONTINUATION_TAG " ", origin))}, 2);
}

/* Returns the text to continue, before the tag was appended to it. */
static Value tag_final_message(Renderer *renderer, Value messages, Value field) {
    size_t last_index = messages.count - 1;
    Dict *message = messages.items[last_index].dict;
    Value *content = find_entry(renderer, message, field);
    if (!content)
        raise_error(renderer, PyExc_ValueError, "continue_final_message is set, but messages[%zu] has no field %R",
                    last_index, export_scalar(renderer, field));
    Value original = *content;
    ValueVector fields = {0};
    bool is_reasoning = false, is_in_template = false;
    for (size_t index = 0; index < Py_ARRAY_LENGTH(reasoning_fields); index++) {
        is_reasoning |= equals_ascii(renderer, field, reasoning_fields[index]);
        if (are_equal(renderer, get_field(renderer, wrap_dict(message), reasoning_fields[index]), original))
            PUSH(renderer, fields, make_ascii_string(renderer, reasoning_fields[index]));
    }
    if (!is_reasoning) fields = (ValueVector){&field, 1, 1};
    for (size_t index = 0; index < fields.count; index++)
        is_in_template |= compare_values(renderer, OPERATOR_IN, fields.items[index],
                                         renderer->program->constants[renderer->program->header->source]);
    if (!is_in_template)
        raise_error(renderer, PyExc_ValueError,
                    "continue_final_message names the field %R, which the chat template does not use",
                    export_scalar(renderer, field));
    if (!is_array(original)) {
        for (size_t index = 0; index < fields.count; index++)
            append_tag(renderer, find_entry(renderer, message, fields.items[index]));
        return original;
    }
    Value text_key = make_ascii_string(renderer, "text");
    for (size_t index = original.count; index--;) {
        Value part = original.items[index];
        if (!compare_values(renderer, OPERATOR_IN, text_key, part)) continue;
        if (part.type != VALUE_DICT) raise_wrong_type(renderer, "a content part must be a dict", part);
        Value *text = find_entry(renderer, part.dict, text_key);
        original = *text;
        append_tag(renderer, text);
        return original;
    }
    raise_error(renderer, PyExc_ValueError,
                "continue_final_message is set, but the field %R of messages[%zu] has no text part",
                export_scalar(renderer, field), last_index);
}

void import_request(Renderer *renderer, ChatRequest *request, PyObject *messages, PyObject *tools, PyObject *documents,
                    PyObject *add_generation_prompt, PyObject *continue_final_message) {
    renderer->messages = request->messages = import_messages(renderer, messages);
    request->tools = import_tools(renderer, tools);
    request->documents = import_documents(renderer, documents);
    request->add_generation_prompt =
        import_value(renderer, add_generation_prompt ? add_generation_prompt : Py_False, ORIGIN_UNTRUSTED);
    request->continued_text = ABSENT_VALUE;
    Value field =
        continue_final_message ? import_value(renderer, continue_final_message, ORIGIN_UNTRUSTED) : NONE_VALUE;
    if (!is_truthy(renderer, field)) return;
    if (is_truthy(renderer, request->add_generation_prompt))
        raise_error(renderer, PyExc_ValueError, "continue_final_message and add_generation_prompt cannot both be set");
    request->continued_text = tag_final_message(
        renderer, request->messages, field.type == VALUE_STRING ? field : make_ascii_string(renderer, "content"));
}

Value *find_variable(Renderer *renderer, Value name) {
    Value *index = find_entry(renderer, (Dict *)&renderer->program->variables, name);
    return index ? renderer->variables + index->integer : NULL;
}

static void set_variable(Renderer *renderer, const char *name, Value value) {
    Value *variable = find_variable(renderer, make_ascii_string(renderer, name));
    if (variable) *variable = value;
}

static Value remove_continuation_tag(Renderer *renderer, Value text, Value continued_text) {
    TextRun flat = flatten_string(renderer, text);
    ptrdiff_t end = find_last_text(renderer, flat, make_ascii_run(CONTINUATION_TAG, 0), flat.length);
    if (end < 0 ||
        !compare_values(renderer, OPERATOR_IN, strip_string(renderer, continued_text, NONE_VALUE, SIDE_BOTH), text))
        raise_error(renderer, PyExc_ValueError,
                    "continue_final_message is set, but the chat template drops part of messages[%u]",
                    renderer->messages.count - 1);
    /* If the template trimmed the tag's trailing space, it would also have trimmed the text's. */
    Value prefix = slice_string(renderer, text, 0, (size_t)end);
    return matches_at(flat, (size_t)end, make_ascii_run(CONTINUATION_TAG " ", 0))
               ? prefix
               : strip_string(renderer, prefix, NONE_VALUE, SIDE_RIGHT);
}

Value render_request(Renderer *renderer, const ChatRequest *request) {
    reset_limits(renderer, request->messages.count);
    set_variable(renderer, "messages", request->messages);
    set_variable(renderer, "tools", request->tools);
    set_variable(renderer, "documents", request->documents);
    set_variable(renderer, "add_generation_prompt", request->add_generation_prompt);
    Value text = run_program(renderer);
    return request->continued_text.type ? remove_continuation_tag(renderer, text, request->continued_text) : text;
}
