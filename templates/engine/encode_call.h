/* One call that encodes any number of rows. A row is a text or a pair, truncated and put in the template.
 *
 *     begin_encode_call
 *     for each text of each row: add_input_sequence, then add_input_text
 *     run_encode_call
 *     write_row_ids, write_flat_rows or write_padded_rows, of output.h
 *     end_encode_call
 *
 * A function that returns false has set `failure`. */
#pragma once
#include "engine/tokenizer.h"

typedef enum { TRUNCATE_LONGEST_FIRST, TRUNCATE_ONLY_FIRST, TRUNCATE_ONLY_SECOND } Truncation;

typedef struct {
    bool add_special_tokens, truncates_left;
    bool tracks_alignment; /* also compute offsets and word ids; this uses one thread */
    bool keeps_overflow;   /* also encode what truncation removes */
    SpecialMode special;
    Truncation truncation;
    size_t max_length;       /* SIZE_MAX for none */
    size_t max_thread_count; /* 0 for all usable cores */
    const TrustedRange *trusted;
    size_t trusted_count;
} EncodeOptions;

#define DEFAULT_ENCODE_OPTIONS ((EncodeOptions){.add_special_tokens = true, .max_length = SIZE_MAX})

typedef struct {
    const Tokenizer *tokenizer;
    EncodeOptions options;
    const Template *template;
    size_t sequence_count;    /* per row */
    size_t max_text_id_count; /* the maximum number of ids in a row's texts */
    size_t cost;              /* an estimate of the running time, in characters */
    bool owns_workspace;

    Interruption interruption;

    Failure failure;
    size_t failed_sequence; /* counted over all rows */
    InputText failed_text;
    size_t worker_count;
    Workspace *
        workspaces[MAX_THREADS]; /* one per worker; the first is the caller's, and holds the partitions and sequences */
} EncodeCall;

/* Borrows a workspace if `workspace` is null. Call `end_encode_call` whatever it returns. */
bool begin_encode_call(EncodeCall *call, const Tokenizer *tokenizer, Workspace *workspace, const EncodeOptions *options,
                       bool has_pairs);
void end_encode_call(EncodeCall *call);

bool add_input_sequence(EncodeCall *call);

/* Appends to the last sequence. Pre-tokenized words are added one by one. The text must outlive the call. */
bool add_input_text(EncodeCall *call, InputText text);

/* As `add_input_text` for the code units [start, end) of `text`, which are encoded like the text between two added
 * tokens. Positions in trusted ranges and failures count from the start of `text`. */
bool add_input_slice(EncodeCall *call, InputText text, size_t start, size_t end);

/* Adds a sequence that shares the ids of the corresponding one in the previous row. */
bool repeat_input_sequence(EncodeCall *call);

bool run_encode_call(EncodeCall *call);

INLINE size_t get_row_count(const EncodeCall *call) {
    return call->workspaces[0]->scratch.call.sequences.count >> (call->sequence_count - 1);
}

INLINE Sequence *get_row_sequences(const EncodeCall *call, size_t row) {
    return call->workspaces[0]->scratch.call.sequences.data + row * call->sequence_count;
}

INLINE const Partition *get_partition(const EncodeCall *call, size_t index) {
    return call->workspaces[0]->scratch.call.partitions.data + index;
}
