/* An Encoding is the template applied to one window of each input sequence. Window 0 has the ids that truncation keeps,
 * and the later ones are the overflow windows. */
#pragma once
#include "python/encoding_state.h"

typedef struct {
    PyObject_HEAD
    EncodingState *state;
    size_t windows[2];   /* the index of each sequence's window */
    Span ranges[2];      /* the range of each sequence's tokens in that window */
    Span *_Atomic spans; /* the offsets of each token; null until they are read */
} Encoding;

/* The tokens of one item of the template. */
typedef struct {
    const TemplateItem *item;
    const uint32_t *ids;
    const TokenAlignment *alignments; /* null for a special token, or if the result has none */
    size_t sequence, start, count;
    uint32_t type;
    bool is_special;
} TokenRun;

/* The fields that need alignments come last. */
typedef enum {
    FIELD_IDS,
    FIELD_TYPES,
    FIELD_ATTENTION,
    FIELD_SPECIAL,
    FIELD_SEQUENCES,
    FIELD_WORDS,
    FIELD_TOKENS,
    FIELD_OFFSETS
} EncodingField;

INLINE bool is_overflow_window(const Encoding *self) { return self->windows[0] || self->windows[1]; }

/* Moves `run`, which starts zeroed, to the next item. Returns false, with no exception, after the last. */
bool advance_token_run(const Encoding *self, const EncodeResult *result, TokenRun *run);

PyObject *create_encoding(EncodingState *state, const EncodeResult *result, const size_t windows[2]);
const EncodeResult *get_window_result(Encoding *self, bool needs_alignments);
const Span *get_window_spans(Encoding *self);
PyObject *span_to_tuple(Span span);
PyObject *get_token_field(Encoding *self, const EncodeResult *result, const TokenRun *run, size_t index,
                          EncodingField field);

/* encoding_pickle.c */
PyObject *encoding_reduce(Encoding *self, PyObject *unused);

/* encoding_lookups.c */
#define ENCODING_LOOKUP(name) PyObject *encoding_##name(Encoding *self, PyObject *args, PyObject *keywords)
ENCODING_LOOKUP(token_to_sequence);
ENCODING_LOOKUP(token_to_word);
ENCODING_LOOKUP(token_to_chars);
ENCODING_LOOKUP(word_to_tokens);
ENCODING_LOOKUP(word_to_chars);
ENCODING_LOOKUP(char_to_token);
ENCODING_LOOKUP(char_to_word);
