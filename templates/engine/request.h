/* A kernel's parameters and results. */
#pragma once
#include "engine/text.h"

typedef enum { SPECIAL_MATCH, SPECIAL_TEXT, SPECIAL_ERROR, SPECIAL_UNMATCHED } SpecialMode;

/* Which control tokens a range of the text may yield: none, those flagged ADDED_MARKUP, or all. With TRUST_INTERIOR it
 * can still be the interior of a token that starts and ends in other ranges, as a role is in `'<|' + role + '|>'`. */
typedef enum { TRUST_INTERIOR, TRUST_MARKUP, TRUST_ALL } TrustLevel;
typedef struct {
    uint32_t start, end; /* in characters */
    TrustLevel level;
} TrustedRange;

/* Polled on the caller's thread during a long call. True ends the call. */
typedef struct {
    bool (*is_requested)(void *context);
    void *context;
} Interruption;

/* The settings of one run of a kernel. They are constant while it runs. */
typedef struct {
    SpecialMode special;
    bool tracks_alignment;       /* fill `output.alignments` as well as `output.ids` */
    bool truncates_left;         /* `id_limit` counts from the end of the text */
    size_t id_limit;             /* only this many ids of a partition are needed */
    const TrustedRange *trusted; /* sorted ranges that may yield control tokens despite `special` */
    size_t trusted_count;
    Interruption interruption;
} Request;

/* A text, or a range of one, that is encoded independently. */
typedef struct {
    InputText input;
    size_t offset;       /* of `input` in the whole text, in code units */
    uint8_t left, right; /* each an Edge */

    /* The result: a range of the `output.ids` of workspace number `worker_index`. */
    bool is_complete; /* false if ids past `id_limit` may be missing */
    uint16_t worker_index;
    size_t first_id, count;
} Partition;

typedef struct {
    size_t position; /* 0 if there is none */
    Edge edge;
} PartitionPoint;

/* The first or second text of a row. Of its `count` ids, the kept ones follow the skipped ones. */
typedef struct {
    size_t first_partition, end_partition, count, skipped_count, kept_count;
} Sequence;

typedef struct {
    Span span;
    uint32_t word_index;               /* the index of its pre-token */
    uint32_t text_offset, text_length; /* in `output.token_texts`, if the token's text is not that of its id */
} TokenAlignment;
