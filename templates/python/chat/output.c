/* Appends runs to the output. Macros and built-ins build their strings on the same stack, inside a capture. */
#include "python/chat/renderer.h"

enum { TEXT_REGION_SIZE = 8 << 10, MAX_SHORT_COPY = 2 };

Capture begin_capture(Renderer *renderer) {
    Capture capture = {renderer->output.count, renderer->output_length, renderer->first_run};
    if (!renderer->capture_depth++) renderer->top_level_length = renderer->output_length;
    renderer->first_run = renderer->output.count, renderer->output_length = 0;
    return capture;
}

Value end_capture(Renderer *renderer, Capture capture) {
    size_t run_count = renderer->output.count - capture.first_run, length = renderer->output_length;
    renderer->output.count = capture.first_run, renderer->output_length = capture.length;
    renderer->first_run = capture.outer_first_run, renderer->capture_depth--;
    if (!run_count) return make_ascii_string(renderer, "");
    if (run_count == 1) return make_string(renderer, renderer->output.items[capture.first_run]);
    String *string = ALLOCATE(renderer, String, 1);
    *string = (String){{.length = (uint32_t)length}, ALLOCATE(renderer, TextRun, run_count + 1), run_count};
    memcpy(string->runs, renderer->output.items + capture.first_run, run_count * sizeof(TextRun));
    string->runs[run_count] = (TextRun){0};
    return wrap_string(string);
}

void emit_string(Renderer *renderer, Value value) {
    const String *string = value.string;
    check_length(renderer, renderer->output_length += string->flat.length);
    charge_steps(renderer, string->run_count);
    for (size_t index = 0; index < string->run_count; index++) PUSH(renderer, renderer->output, string->runs[index]);
}

void emit_slice(Renderer *renderer, Value value, size_t start, size_t end) {
    if (start >= end) return;
    check_length(renderer, renderer->output_length += end - start);
    const TextRun *run = value.string->runs;
    for (size_t offset = 0; offset < end; offset += run++->length)
        if (offset + run->length > start)
            PUSH(renderer, renderer->output,
                 slice_run(*run, start > offset ? start - offset : 0, Py_MIN(end - offset, (size_t)run->length)));
    charge_steps(renderer, (size_t)(run - value.string->runs) / 4);
}

void *reserve_chars(Renderer *renderer, size_t length, size_t width) {
    size_t size = length * width, padding = -(uintptr_t)renderer->text_cursor & (width - 1);
    if (UNLIKELY(!renderer->text_cursor || size + padding > (size_t)(renderer->text_end - renderer->text_cursor))) {
        /* Regions grow with the text, which keeps the unused ends of earlier regions small in proportion. */
        size_t region_size = size + Py_MIN(TEXT_REGION_SIZE + renderer->allocated_bytes / 2, (size_t)256 << 10);
        renderer->text_cursor = allocate_bytes(renderer, region_size);
        renderer->text_end = renderer->text_cursor + region_size;
        return renderer->text_cursor;
    }
    return renderer->text_cursor += padding;
}

void commit_chars(Renderer *renderer, TextRun run) {
    if (!run.length) return;
    check_length(renderer, renderer->output_length += run.length);
    renderer->text_cursor += (size_t)run.length * run.width;
    if (renderer->output.count > renderer->first_run) {
        TextRun *last = renderer->output.items + renderer->output.count - 1;
        if (last->origin == run.origin && last->width == run.width &&
            slice_run(*last, last->length, last->length).data == run.data) {
            last->length += run.length;
            return;
        }
    }
    PUSH(renderer, renderer->output, run);
}

void emit_copy(Renderer *renderer, TextRun run) {
    /* JSON is mostly short punctuation that continues the last run. */
    TextRun *last =
        renderer->output.count > renderer->first_run ? renderer->output.items + renderer->output.count - 1 : NULL;
    char *cursor = renderer->text_cursor;
    if (last && run.length <= MAX_SHORT_COPY && run.width == 1 && last->width == 1 && last->origin == run.origin &&
        (const char *)last->data + last->length == cursor && renderer->text_end - cursor >= MAX_SHORT_COPY) {
        check_length(renderer, renderer->output_length += run.length);
        if (run.length)
            cursor[0] = *(const char *)run.data, cursor[run.length - 1] = ((const char *)run.data)[run.length - 1];
        renderer->text_cursor += run.length, last->length += run.length;
        return;
    }
    run.data = memcpy(reserve_chars(renderer, run.length, run.width), run.data, (size_t)run.length * run.width);
    commit_chars(renderer, run);
}
