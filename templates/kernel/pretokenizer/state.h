/* The pre-tokenizer's part of a workspace. */
#pragma once
#include "engine/text.h"

typedef struct {
    U32List bounds;              /* the start of each fragment in the unit buffer, and then the buffer's length */
    LIST(uint64_t) intra_splits; /* a bit for each unit from BUFFER_START on: a split point inside a pre-token */
    TextBuffer fragment;
    LIST(uint16_t) match_marks[MAX_STAGES]; /* one list per stage, since stages nest */
} PreTokenizerScratch;
