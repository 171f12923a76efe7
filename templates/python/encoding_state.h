/* The state that an Encoding shares with its overflow windows: the call's inputs, and its result so far. The inputs are
 * encoded again when a field needs alignments or truncated ids that the result lacks. */
#pragma once
#include "python/binding.h"

#include "engine/text_offsets.h"

typedef struct {
    uint32_t *ids;
    TokenAlignment *alignments;
    /* Where each token starts, so that a window's byte offsets need no scan of the text before it. Null unless an input
     * is bytes. */
    ByteCursor *starts;
    size_t count;
} SequenceResult;

/* A result is immutable, and lives as long as its state: other threads may be reading it when it is superseded. */
typedef struct EncodeResult {
    struct EncodeResult *previous;
    SequenceResult sequences[2];
    uint32_t *token_texts;
    bool has_alignments;
    bool is_complete; /* it includes the ids that truncation removes */
} EncodeResult;

typedef struct {
    PyObject_HEAD
    TokenizerObject *tokenizer;
    PyObject *inputs[2]; /* a text, or a tuple of words; the second may be null */
    EncodeOptions options;
    bool pretokenized;
    bool is_unpickled_window; /* its inputs are None, and its result holds only that window, with final offsets */
    _Atomic bool alignments_were_read;
    size_t stride;
    Span kept_ranges[2]; /* the ids of each sequence that are in the first window */
    EncodeResult *_Atomic result;
} EncodingState;

/* The state has no inputs and no result yet. */
EncodingState *allocate_encoding_state(TokenizerObject *tokenizer, const EncodeOptions *options);
EncodingState *create_encoding_state(TokenizerObject *tokenizer, PyObject *text, PyObject *pair,
                                     const EncodeOptions *options, bool pretokenized, size_t stride);

/* Allocates a complete result and its arrays, in one block from PyMem_Malloc. */
EncodeResult *allocate_encode_result(const size_t id_counts[2], size_t token_text_length, bool has_alignments,
                                     bool has_starts);

const EncodeResult *get_encode_result(EncodingState *self, bool needs_alignments, bool needs_overflow);

/* The windows over one sequence of `id_count` ids. Window 0 is the one that truncation keeps. */
size_t count_windows(const EncodingState *self, size_t sequence, size_t id_count);
Span get_window_range(const EncodingState *self, size_t sequence, size_t id_count, size_t window);

/* Converts the spans of the tokens in `range` from characters to bytes, where their text was passed as bytes. */
void convert_spans_to_bytes(const EncodingState *self, const EncodeResult *result, size_t sequence, Span range,
                            Span *spans);
