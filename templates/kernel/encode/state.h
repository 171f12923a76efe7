/* The encode loops' part of a workspace. */
#pragma once
#include "engine/request.h"

/* What is carried from block to block. */
typedef struct {
    size_t partition_index; /* the partition that a failure is reported for */
    size_t unpolled_units;  /* since the interruption was last polled */
    uint32_t pre_token_count;
    double score;              /* Unigram's cumulative score: see cumulative_score.h */
    size_t score_resume_index; /* with `score_spans_pre_token`: the fragment at which `advance_score` resumes */
} TextProgress;

/* A fragment that missed both cache slots and awaits the model. */
typedef struct {
    uint32_t query_index, primary_index, first_pre_token;
} PendingFragment;

/* A token whose span and pre-token index count from the start of its fragment. */
typedef struct {
    uint32_t id;
    TokenAlignment alignment;
} AlignedToken;

typedef struct {
    U32List uncached_queries; /* indexes of `CacheScratch.queries` */
    U32List deferred_hits;    /* likewise: hits that need a second step, because their payload is in the ring buffer or
                                 their key is only a hash */
    LIST(PendingFragment) pending;
    U32List pending_by_slot; /* a small direct-mapped index of `pending` */
    LIST(AlignedToken) aligned_tokens;
    U32List packed_alignments;
} EncodeScratch;
