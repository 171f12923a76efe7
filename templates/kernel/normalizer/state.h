/* The normalizer's part of a workspace. */
#pragma once
#include "engine/text.h"

/* `alignment_delta` is how the reference aligns a character of a Unicode form: 1 if it was inserted, 0 if it replaces
 * one character, and -n if it also replaces the next n. */
typedef struct {
    uint32_t c;
    int32_t alignment_delta;
} AlignedChar;

typedef struct {
    TextBuffer stage_outputs[MAX_STAGES + 1];
    LIST(uint16_t) match_marks;
    LIST(AlignedChar) decomposed, sorted;
} NormalizerScratch;
