/* The part of a chat call that needs the tokenizer: encoding the rendered text, and the state that calls share. */
#pragma once
#include "python/binding.h"
#include "python/chat/memo.h"
#include "python/chat/request.h"

/* Built by a tokenizer's first chat call, so that loading a package does not pay for it. Only `memo` and `slab_cache`
 * change later. */
typedef struct ChatState {
    Renderer arena; /* owns the programs */
    Program *programs;
    Memo memo;
    SlabCache slab_cache;
    uint8_t starts_added_token[256]; /* by the low byte of a character */
    _Alignas(8) char buffer[1024];
} ChatState;

/* Text that can be encoded on its own: it starts at a control token or at the start, and ends before one. */
typedef struct {
    MemoKey key;
    size_t length;
    MemoEntry *entry; /* a reference, or null until the segment is found or encoded */
} Segment;

typedef struct {
    TokenizerObject *tokenizer;
    ChatState *state;
    Renderer renderer;
    ChatRequest request;
    EncodeOptions options;
    TextRun salt;

    VECTOR(Segment) segments;
    bool is_encoding; /* `encoding` has begun and not ended */
    PythonCall encoding;
} ChatCall;

/* state.c. Returns null with an exception set. */
ChatState *get_chat_state(TokenizerObject *tokenizer);
const Program *select_program(ChatCall *call, PyObject *name, bool has_tools);

/* segments.c */
typedef struct {
    const TextRun *run, *end; /* equal when no text remains */
    size_t offset;            /* in `run` */
    TextRun *free_runs;       /* for the keys of the segments to come */
} SegmentCursor;
/* Releases the call's earlier segments. */
SegmentCursor start_segments(ChatCall *call, Value text);
/* Appends the text up to the next split point, or with `takes_rest` all of it, to the call's segments. */
void append_segment(ChatCall *call, SegmentCursor *cursor, bool takes_rest);
void release_segments(ChatCall *call);

/* encoder.c */
/* Encodes each segment that has no entry as one row of `call->encoding`, which stays open until end_encoding. */
void encode_pending_segments(ChatCall *call, bool tracks_alignment);
void end_encoding(ChatCall *call);
/* Gives every segment of `text` its entry, and returns the total number of ids. */
size_t encode_with_memo(ChatCall *call, Value text);

/* result.c */
PyObject *create_chat_encoding(ChatCall *call, Value text);
