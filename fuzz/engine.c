/* A libFuzzer target. Every kernel, with all its fast paths, must give the result of the unoptimized plan.
 *
 * An input is three bytes of settings and then text. Workspaces are new for each input, so a failure is reproducible.
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/decoder.h"
#include "engine/utf8.h"
#include "engine/output.h"

extern const Model *const optimized_model, *const unoptimized_model;

/* Enough repeats to cross a block, and occasionally to be partitioned. */
enum { SETTING_BYTES = 3, MULTI_BLOCK_BYTES = 9000, MULTI_PARTITION_BYTES = 100000 };

typedef struct {
    Status status;
    size_t position, byte_count;
    void *data;
} Result;

static Result make_success(size_t byte_count) {
    return (Result){.byte_count = byte_count, .data = calloc(byte_count, 1)};
}
static Result make_failure(Failure cause) { return (Result){.status = cause.status, .position = cause.position}; }

/* Frees `actual`. A text with two kinds of invalid input may fail with either. */
static void assert_equal(Result actual, Result expected, const char *operation, const Kernel *kernel) {
    bool is_equal = !actual.status == !expected.status && actual.byte_count == expected.byte_count &&
                    (!actual.byte_count || !memcmp(actual.data, expected.data, actual.byte_count));
    if (actual.status == STATUS_INVALID_TEXT && expected.status == STATUS_INVALID_TEXT)
        is_equal = actual.position == expected.position;
    if (!is_equal) {
        fprintf(stderr, "%s on %s differs from the unoptimized plan: status %d and %zu bytes, against %d and %zu\n",
                operation, kernel->name, actual.status, actual.byte_count, expected.status, expected.byte_count);
        abort();
    }
    free(actual.data);
}

static Result serialize_alignments(const Scratch *scratch) {
    size_t word_count = 5 * scratch->output.ids.count;
    for (size_t k = 0; k < scratch->output.ids.count; k++) word_count += scratch->output.alignments.data[k].text_length;
    Result result = make_success(word_count * sizeof(uint32_t));
    uint32_t *out = result.data;
    for (size_t k = 0; k < scratch->output.ids.count; k++) {
        TokenAlignment alignment = scratch->output.alignments.data[k];
        *out++ = scratch->output.ids.data[k], *out++ = alignment.span.start, *out++ = alignment.span.end;
        *out++ = alignment.word_index, *out++ = alignment.text_length;
        for (size_t offset = 0; offset < alignment.text_length; offset++)
            *out++ = scratch->output.token_texts.data[alignment.text_offset + offset];
    }
    return result;
}

static Result encode_text(const Tokenizer *tokenizer, InputText text, EncodeOptions options, bool tracks_alignment) {
    EncodeCall encode_call;
    Result result;
    options.tracks_alignment = options.keeps_overflow = tracks_alignment;
    if (!begin_encode_call(&encode_call, tokenizer, NULL, &options, false) || !add_input_sequence(&encode_call) ||
        !add_input_text(&encode_call, text) || !run_encode_call(&encode_call)) {
        result = make_failure(encode_call.failure);
    } else if (tracks_alignment) {
        result = serialize_alignments(&encode_call.workspaces[0]->scratch);
    } else {
        result = make_success(get_row_length(&encode_call, 0) * sizeof(uint32_t));
        write_row_ids(&encode_call, 0, result.data);
    }
    end_encode_call(&encode_call);
    return result;
}

/* The unoptimized run decodes one id at a time, with a cache too small for any token's text. */
static Result decode_result(const Tokenizer *tokenizer, Result ids, bool skips_special_tokens, bool keeps_raw_bytes) {
    bool is_unoptimized = tokenizer->model == unoptimized_model;
    Workspace *workspace = create_workspace(MIN_CACHE_BYTES);
    workspace->model = tokenizer->model, workspace->overlay = tokenizer->overlay;
    if (is_unoptimized) workspace->cache.max_bytes = 4;
    DecodeCall call = {tokenizer, workspace, &workspace->scratch.decoder, &workspace->memory, skips_special_tokens};
    Failure failure = {0};
    start_decoding(&call, keeps_raw_bytes ? OUTPUT_BYTES : OUTPUT_TEXT);
    for (size_t offset = 0, count = ids.byte_count / sizeof(uint32_t), step; offset < count && !failure.status;
         offset += step) {
        step = is_unoptimized ? 1 : count;
        failure = decode_ids(&call, (const uint32_t *)ids.data + offset, step, offset + step == count);
    }
    Result result = failure.status ? make_failure(failure) : make_success(workspace->scratch.decoder.output.count);
    if (result.byte_count) memcpy(result.data, workspace->scratch.decoder.output.data, result.byte_count);
    free_workspace(workspace);
    return result;
}

/* Texts are exactly as long as their allocations, so that the sanitizer sees any read past them. */
static InputText make_text(const uint8_t *data, size_t size, size_t min_size, bool keeps_invalid_utf8) {
    uint8_t *pattern = malloc(size);
    size_t length = 0;
    for (size_t offset = 0; offset < size;) {
        uint32_t c;
        int read = read_utf8(data + offset, size - offset, &c);
        size_t width = (size_t)abs(read);
        if (read > 0 || keeps_invalid_utf8) memcpy(pattern + length, data + offset, width), length += width;
        offset += width;
    }
    size_t repeat_count = length ? min_size / length + 1 : 0;
    uint8_t *text = malloc(length * repeat_count);
    for (size_t k = 0; k < repeat_count; k++) memcpy(text + k * length, pattern, length);
    free(pattern);
    return (InputText){text, length * repeat_count, TEXT_UTF8};
}

/* Converts valid UTF-8 to the representation of a Python str. */
static InputText convert_to_python_str(InputText text) {
    uint32_t *chars = malloc(text.length * sizeof *chars), bits = 0;
    size_t count = 0;
    for (size_t offset = 0; offset < text.length; bits |= chars[count++])
        offset += (size_t)read_utf8((const uint8_t *)text.data + offset, text.length - offset, chars + count);
    TextEncoding encoding = bits >> 16 ? TEXT_UCS4 : bits >> 8 ? TEXT_UCS2 : TEXT_LATIN1;
    uint8_t *units = malloc(count * encoding);
    for (size_t k = 0; k < count; k++) memcpy(units + k * encoding, chars + k, encoding);
    free(chars);
    return (InputText){units, count, encoding};
}

/* Returns arbitrary ids, a few of them outside the vocabulary. */
static Result make_ids(const uint8_t *data, size_t size) {
    Result ids = make_success(size / 2 * sizeof(uint32_t));
    for (size_t k = 0; k < size / 2; k++)
        ((uint32_t *)ids.data)[k] = (uint32_t)(data[2 * k] | data[2 * k + 1] << 8) % (optimized_model->id_count + 8);
    return ids;
}

static Tokenizer make_tokenizer(const Model *model, const Kernel *kernel, WorkspacePool *pool) {
    return (Tokenizer){model, (const Overlay *)model->overlay, kernel, pool};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < SETTING_BYTES) return 0;
    EncodeOptions options = DEFAULT_ENCODE_OPTIONS;
    options.max_thread_count = 1;
    options.special = (SpecialMode)(data[0] & 3);
    options.add_special_tokens = data[0] & 4;
    bool keeps_invalid_utf8 = (data[0] & 24) == 24, skips_special_tokens = data[0] & 32, keeps_raw_bytes = data[0] & 64;
    if (data[0] & 128) options.max_length = data[1];
    size_t min_size = data[2] == 255 && data[1] == 255 ? MULTI_PARTITION_BYTES : data[2] >= 250 ? MULTI_BLOCK_BYTES : 0;
    data += SETTING_BYTES, size -= SETTING_BYTES;
    InputText text = make_text(data, size, min_size, keeps_invalid_utf8),
              str = keeps_invalid_utf8 ? (InputText){0} : convert_to_python_str(text);

    WorkspacePool pool = {.cache_bytes = MIN_CACHE_BYTES};
    Tokenizer unoptimized = make_tokenizer(unoptimized_model, find_kernel("portable"), &pool);
    Result ids = encode_text(&unoptimized, text, options, false),
           alignments = encode_text(&unoptimized, text, options, true);
    Result arbitrary_ids = make_ids(data, size);
    Result decoded = decode_result(&unoptimized, ids, skips_special_tokens, keeps_raw_bytes),
           arbitrary_decoded = decode_result(&unoptimized, arbitrary_ids, skips_special_tokens, keeps_raw_bytes);
    drain_workspace_pool(&pool);

    static const Kernel *kernels[MAX_KERNELS];
    if (!*kernels) list_kernels(kernels);
    for (const Kernel **kernel = kernels; *kernel; kernel++) {
        Tokenizer optimized = make_tokenizer(optimized_model, *kernel, &pool);
        assert_equal(encode_text(&optimized, text, options, false), ids, "encode", *kernel);
        assert_equal(encode_text(&optimized, keeps_invalid_utf8 ? text : str, options, false), ids,
                     "encode from the cache", *kernel);
        assert_equal(encode_text(&optimized, text, options, true), alignments, "offsets", *kernel);
        assert_equal(decode_result(&optimized, ids, skips_special_tokens, keeps_raw_bytes), decoded, "decode", *kernel);
        assert_equal(decode_result(&optimized, arbitrary_ids, skips_special_tokens, keeps_raw_bytes), arbitrary_decoded,
                     "decode of arbitrary ids", *kernel);
        drain_workspace_pool(&pool);
    }
    free(ids.data), free(alignments.data), free(arbitrary_ids.data), free(decoded.data), free(arbitrary_decoded.data);
    free((void *)text.data), free((void *)str.data);
    return 0;
}
