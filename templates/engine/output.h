/* Writes the rows of a finished call into the caller's arrays. */
#pragma once
#include "engine/post_processor.h"

void write_row_ids(const EncodeCall *call, size_t row, uint32_t *out);

/* Writes the offset of each row, and then the total number of ids, which it also returns. */
size_t write_row_bounds(const EncodeCall *call, int64_t *bounds);
void write_flat_rows(const EncodeCall *call, const int64_t *bounds, uint32_t *out);

typedef struct {
    void *ids, *mask, *types; /* arrays of 64-bit or 32-bit integers; `types` may be null */
    size_t width;
    int64_t pad_id, pad_type;
    bool pad_left, is_32_bit;
} PaddedOutput;

/* Sets `width` to the longest row or `min_width`, rounded up to `multiple`. Returns whether any row is shorter. */
bool set_padded_width(const EncodeCall *call, size_t min_width, size_t multiple, PaddedOutput *padded);
void write_padded_rows(const EncodeCall *call, const PaddedOutput *padded);
