/* A chat call: its arguments as values, and its rendering. Nothing here depends on the tokenizer. */
#pragma once
#include "python/chat/renderer.h"

typedef struct {
    Value messages; /* those that are rendered; max_length may have dropped some of the renderer's */
    Value tools, documents, add_generation_prompt;
    Value continued_text; /* the text that continue_final_message continues, or VALUE_ABSENT */
} ChatRequest;

/* request.c. An omitted argument is null. */
void import_request(Renderer *renderer, ChatRequest *request, PyObject *messages, PyObject *tools, PyObject *documents,
                    PyObject *add_generation_prompt, PyObject *continue_final_message);
/* Returns the variable's slot, or null if the template does not read it. */
Value *find_variable(Renderer *renderer, Value name);
Value render_request(Renderer *renderer, const ChatRequest *request);
bool has_role(Renderer *renderer, Value message, const char *role);

/* turns.c */
typedef VECTOR(size_t) IndexVector;
/* Returns the index of each turn's first message. Messages before the first turn are the system prompt. */
IndexVector find_turn_starts(Renderer *renderer, Value messages);
Value drop_messages(Renderer *renderer, Value messages, Interval dropped);

/* message_layout.c: where the messages are in the rendered text. Intervals count characters. */
typedef struct {
    Interval text;         /* all that was rendered for the message; empty if nothing was */
    Interval generated;    /* for an assistant's message, what the model would generate; otherwise empty */
    size_t content_end;    /* a stop token at or after this offset ends `generated` */
    bool lacks_terminator; /* `generated` has no end-of-turn text, so a stop token that follows belongs to it */
} MessageLayout;
/* Returns one layout for each of the renderer's messages. `text` was rendered with `records_structure`. */
MessageLayout *locate_messages(Renderer *renderer, const ChatRequest *request, Value text);
