/* The input stage's part of a workspace. */
#pragma once
#include "engine/text.h"

typedef struct {
    TextBuffer block;         /* the current block as code points, before normalization */
    LIST(uint16_t) raw_units; /* the same as code units, on the direct path */
} InputScratch;

/* Normalized text, in parallel arrays. `units.count` is the length of all of them. See unit_buffer.h. */
typedef struct {
    LIST(uint16_t) units;
    ByteList bytes;        /* each unit, saturated to 255 */
    ByteList classes;      /* each unit's class in the mask splitter */
    U32List supplementary; /* the code point, where the unit is SUPPLEMENTARY_UNIT */
    LIST(Span) spans;      /* on the slow path only; the first is that of unit BUFFER_START */
    size_t non_ascii_count;
    bool has_supplementary, has_added_token;
    Edge left, right;
} UnitBuffer;
