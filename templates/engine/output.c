#include "engine/output.h"

#include "engine/threads.h"

/* In ids. */
enum { IDS_PER_TASK = 32 << 10, MIN_IDS_PER_THREAD = 256 << 10 };

INLINE void copy_run(void *context, const uint32_t *ids, size_t count, uint32_t type) {
    (void)type;
    uint32_t **out = context;
    memcpy(*out, ids, count * sizeof *ids);
    *out += count;
}

void write_row_ids(const EncodeCall *call, size_t row, uint32_t *out) { visit_row(call, row, &out, copy_run); }

size_t write_row_bounds(const EncodeCall *call, int64_t *bounds) {
    size_t total = 0;
    *bounds = 0;
    for (size_t row = 0, count = get_row_count(call); row < count; row++)
        *++bounds = (int64_t)(total += get_row_length(call, row));
    return total;
}

typedef struct RowWriter {
    const EncodeCall *call;
    void (*write)(const struct RowWriter *, size_t row);
    const int64_t *bounds;
    uint32_t *out;
    const PaddedOutput *padded;
    size_t rows_per_task;
} RowWriter;

static bool write_task(void *context, size_t worker_index, size_t task_index) {
    (void)worker_index;
    const RowWriter *writer = context;
    size_t row = task_index * writer->rows_per_task,
           end = min_size(row + writer->rows_per_task, get_row_count(writer->call));
    for (; row < end; row++) writer->write(writer, row);
    return true;
}

static void write_all_rows(RowWriter writer, size_t id_count) {
    size_t row_count = get_row_count(writer.call);
    writer.rows_per_task = row_count / (id_count / IDS_PER_TASK + 1) + 1;
    size_t task_count = (row_count + writer.rows_per_task - 1) / writer.rows_per_task;
    run_tasks(write_task, &writer, task_count,
              min_size(min_size(writer.call->worker_count, task_count), id_count / MIN_IDS_PER_THREAD));
}

static void write_flat_row(const RowWriter *writer, size_t row) {
    write_row_ids(writer->call, row, writer->out + writer->bounds[row]);
}

void write_flat_rows(const EncodeCall *call, const int64_t *bounds, uint32_t *out) {
    write_all_rows((RowWriter){call, write_flat_row, .bounds = bounds, .out = out},
                   (size_t)bounds[get_row_count(call)]);
}

/* Steps of known length, which compilers turn into vector code. */
INLINE void fill_padded(const PaddedOutput *padded, void *array, size_t offset, int64_t value, size_t count) {
    if (padded->is_32_bit) {
        uint32_t *out = (uint32_t *)array + offset;
        for (; count >= 4; count -= 4, out += 4) out[0] = out[1] = out[2] = out[3] = (uint32_t)value;
        while (count--) *out++ = (uint32_t)value;
        return;
    }
    int64_t *out = (int64_t *)array + offset;
    for (; count >= 4; count -= 4, out += 4) out[0] = out[1] = out[2] = out[3] = value;
    while (count--) *out++ = value;
}

INLINE void widen_ids(int64_t *restrict out, const uint32_t *restrict ids, size_t count) {
    size_t k = 0;
    for (; k + 8 <= count; k += 8)
        for (size_t lane = 0; lane < 8; lane++) out[k + lane] = ids[k + lane];
    for (; k < count; k++) out[k] = ids[k];
}

typedef struct {
    const PaddedOutput *padded;
    size_t offset;
} PaddedCursor;

INLINE void write_padded_run(void *context, const uint32_t *ids, size_t count, uint32_t type) {
    PaddedCursor *cursor = context;
    const PaddedOutput *padded = cursor->padded;
    if (padded->is_32_bit) memcpy((uint32_t *)padded->ids + cursor->offset, ids, count * sizeof *ids);
    else widen_ids((int64_t *)padded->ids + cursor->offset, ids, count);
    if (padded->types) fill_padded(padded, padded->types, cursor->offset, type, count);
    cursor->offset += count;
}

static void write_padded_row(const RowWriter *writer, size_t row) {
    const PaddedOutput *padded = writer->padded;
    size_t length = get_row_length(writer->call, row), padding = padded->width - length, start = row * padded->width;
    size_t padding_start = start + (padded->pad_left ? 0 : length);
    PaddedCursor cursor = {padded, start + (padded->pad_left ? padding : 0)};
    fill_padded(padded, padded->mask, cursor.offset, 1, length);
    visit_row(writer->call, row, &cursor, write_padded_run);
    fill_padded(padded, padded->ids, padding_start, padded->pad_id, padding);
    fill_padded(padded, padded->mask, padding_start, 0, padding);
    if (padded->types) fill_padded(padded, padded->types, padding_start, padded->pad_type, padding);
}

bool set_padded_width(const EncodeCall *call, size_t min_width, size_t multiple, PaddedOutput *padded) {
    size_t width = min_width, min_length = SIZE_MAX;
    for (size_t row = 0, count = get_row_count(call); row < count; row++) {
        size_t length = get_row_length(call, row);
        width = max_size(width, length), min_length = min_size(min_length, length);
    }
    padded->width = (width + multiple - 1) / multiple * multiple;
    return min_length < padded->width;
}

void write_padded_rows(const EncodeCall *call, const PaddedOutput *padded) {
    write_all_rows((RowWriter){call, write_padded_row, .padded = padded}, 4 * padded->width * get_row_count(call));
}
