/* The `tojson` filter of transformers, which is json.dumps with ensure_ascii=False by default. */
#include "python/chat/renderer.h"

#include <math.h>

/* A character expands to at most two \uXXXX sequences. */
enum { JSON_CHUNK_LENGTH = 128, MAX_ESCAPE_LENGTH = 12, VECTOR_BYTES = 16, BLOCK_BYTES = 64 };

typedef struct {
    bool ensures_ascii, sorts_keys;
    Value indent, item_separator, key_separator; /* strings; `indent` may be VALUE_ABSENT */
    size_t level;
} JsonFormat;

INLINE size_t write_json_escape(char buffer[MAX_ESCAPE_LENGTH + 1], uint32_t character) {
    static const char short_forms[0x60] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['\b'] = 'b', ['\f'] = 'f'};
    if (LIKELY(character < sizeof short_forms && short_forms[character])) {
        buffer[0] = '\\', buffer[1] = short_forms[character];
        return 2;
    }
    if (character < 0x10000) return (size_t)snprintf(buffer, MAX_ESCAPE_LENGTH + 1, "\\u%04x", character);
    return (size_t)snprintf(buffer, MAX_ESCAPE_LENGTH + 1, "\\u%04x\\u%04x",
                            0xD800 | ((character - 0x10000) >> 10 & 0x3FF), 0xDC00 | (character & 0x3FF));
}

typedef uint64_t U64Vector __attribute__((vector_size(VECTOR_BYTES)));

/* Returns a bit for each byte of `mask`, in which a byte is 0 or 255. */
INLINE uint64_t pack_byte_mask(U64Vector mask) {
    mask &= 0x8040201008040201;
    return mask[0] * 0x0101010101010101 >> 56 | mask[1] * 0x0101010101010101 >> 56 << 8;
}

/* Defines a function that escapes `length` characters and returns the count written. It finds all the escapes of a
 * block at once, and copies the text between them in whole blocks, so `output` needs BLOCK_BYTES of padding. */
#define DEFINE_ESCAPE_CHARS(name, Char) \
    static size_t name(Char *output, const Char *input, size_t length, Char max_unescaped) { \
        typedef Char Vector __attribute__((vector_size(VECTOR_BYTES))); \
        enum { BLOCK_LENGTH = BLOCK_BYTES / sizeof(Char) }; \
        Char *cursor = output, padded[2 * BLOCK_LENGTH] = {0}; \
        for (size_t start = 0; start < length; start += BLOCK_LENGTH) { \
            const Char *block = input + start; \
            size_t count = min_size(length - start, BLOCK_LENGTH), copied = 0; \
            if (length - start < 2 * BLOCK_LENGTH) block = memcpy(padded, block, count * sizeof(Char)); \
            uint64_t escapes = 0; \
            for (size_t offset = 0; offset < count * sizeof(Char); offset += VECTOR_BYTES) { \
                Vector chars; \
                memcpy(&chars, (const char *)block + offset, VECTOR_BYTES); \
                U64Vector mask = \
                    (U64Vector)((chars < 0x20) | (chars == '"') | (chars == '\\') | (chars > max_unescaped)); \
                escapes |= pack_byte_mask(mask) << offset; \
            } \
            /* Keeps the bit of each character's first byte. */ \
            escapes &= UINT64_MAX / make_low_mask(sizeof(Char)) & make_low_mask(count * sizeof(Char)); \
            for (; escapes; escapes &= escapes - 1) { \
                size_t index = (size_t)__builtin_ctzll(escapes) / sizeof(Char); \
                memcpy(cursor, block + copied, BLOCK_BYTES); \
                cursor += index - copied, copied = index + 1; \
                char escape[MAX_ESCAPE_LENGTH + 1]; \
                size_t escape_length = write_json_escape(escape, block[index]); \
                cursor[0] = '\\', cursor[1] = (Char)escape[1]; \
                for (size_t offset = 2; offset < escape_length; offset++) cursor[offset] = (Char)escape[offset]; \
                cursor += escape_length; \
            } \
            memcpy(cursor, block + copied, BLOCK_BYTES); \
            cursor += count - copied; \
        } \
        return (size_t)(cursor - output); \
    }
DEFINE_ESCAPE_CHARS(escape_json_ucs1, uint8_t)
DEFINE_ESCAPE_CHARS(escape_json_ucs2, uint16_t)
DEFINE_ESCAPE_CHARS(escape_json_ucs4, uint32_t)

static void emit_json_string(Renderer *renderer, const JsonFormat *format, Value value) {
    uint32_t max_unescaped = format->ensures_ascii ? 0x7E : UINT32_MAX;
    Origin origin = get_string_origin(value.string);
    charge_steps(renderer, get_string_length(value) / 4);
    emit_ascii(renderer, "\"", origin);
    for (size_t run_index = 0; run_index < value.string->run_count; run_index++) {
        TextRun run = value.string->runs[run_index];
        for (size_t start = 0; start < run.length;) {
            /* The chunk is as long as the current region can hold in the worst case. */
            size_t capacity =
                ((uintptr_t)renderer->text_end - (uintptr_t)renderer->text_cursor) / (4 * MAX_ESCAPE_LENGTH);
            size_t length = Py_MIN(run.length - start, Py_MAX(capacity, (size_t)JSON_CHUNK_LENGTH));
            void *output = reserve_chars(renderer, length * MAX_ESCAPE_LENGTH + BLOCK_BYTES, run.width);
            const void *input = slice_run(run, start, start + length).data;
            size_t count = run.width == 1   ? escape_json_ucs1(output, input, length, (uint8_t)max_unescaped)
                           : run.width == 2 ? escape_json_ucs2(output, input, length, (uint16_t)max_unescaped)
                                            : escape_json_ucs4(output, input, length, max_unescaped);
            commit_chars(renderer, (TextRun){output, (uint32_t)count, run.origin, run.width});
            start += length;
        }
    }
    emit_ascii(renderer, "\"", origin);
}

/* Copies a separator or an indent with the container's origin, so that a request's JSON stays one run. */
static void emit_json_separator(Renderer *renderer, Value text, Origin origin) {
    TextRun run = flatten_string(renderer, text);
    charge_steps(renderer, 1);
    run.origin = get_least_trusted(origin, run.origin);
    emit_copy(renderer, run);
}

static void emit_json_newline(Renderer *renderer, const JsonFormat *format, Origin origin) {
    if (format->indent.type == VALUE_ABSENT) return;
    emit_ascii(renderer, "\n", origin);
    for (size_t level = 0; level < format->level; level++) emit_json_separator(renderer, format->indent, origin);
}

static void emit_json_scalar(Renderer *renderer, Value value) {
    if (value.type == VALUE_NONE) emit_ascii(renderer, "null", value.origin);
    else if (value.type == VALUE_BOOLEAN) emit_ascii(renderer, value.integer ? "true" : "false", value.origin);
    else if (value.type == VALUE_FLOAT && !isfinite(value.float_value))
        emit_ascii(renderer,
                   isnan(value.float_value) ? "NaN"
                   : value.float_value > 0  ? "Infinity"
                                            : "-Infinity",
                   value.origin);
    else if (is_number(value)) emit_number(renderer, value, value.origin);
    else raise_wrong_type(renderer, "tojson expects JSON data", value);
}

static void emit_json_key(Renderer *renderer, const JsonFormat *format, Value key) {
    if (key.type == VALUE_STRING) {
        emit_json_string(renderer, format, key);
        return;
    }
    emit_ascii(renderer, "\"", key.origin);
    emit_json_scalar(renderer, key);
    emit_ascii(renderer, "\"", key.origin);
}

static void emit_json(Renderer *renderer, JsonFormat *format, Value value) {
    if (value.type == VALUE_STRING) {
        emit_json_string(renderer, format, value);
        return;
    }
    bool is_dict = value.type == VALUE_DICT;
    if (!is_dict && !is_array(value)) {
        emit_json_scalar(renderer, value);
        return;
    }
    size_t count = is_dict ? value.dict->count : value.count;
    DictEntry *entries = is_dict ? value.dict->entries : NULL;
    if (is_dict && format->sorts_keys) {
        entries = memcpy(ALLOCATE(renderer, DictEntry, count), entries, count * sizeof *entries);
        sort_entries(renderer, entries, count, false);
    }
    enter_nesting(renderer);
    charge_steps(renderer, 8 * count);
    emit_ascii(renderer, is_dict ? "{" : "[", value.origin);
    format->level++;
    for (size_t index = 0; index < count; index++) {
        if (index) emit_json_separator(renderer, format->item_separator, value.origin);
        emit_json_newline(renderer, format, value.origin);
        if (is_dict) {
            emit_json_key(renderer, format, entries[index].key);
            emit_json_separator(renderer, format->key_separator, value.origin);
        }
        emit_json(renderer, format, is_dict ? entries[index].value : value.items[index]);
    }
    format->level--;
    if (count) emit_json_newline(renderer, format, value.origin);
    emit_ascii(renderer, is_dict ? "}" : "]", value.origin);
    leave_nesting(renderer);
}

Value convert_to_json(Renderer *renderer, Value value, CallArguments arguments) {
    Value parameters[4];
    bind_arguments(renderer, arguments, "ensure_ascii indent separators sort_keys", 0, parameters);
    Value indent = parameters[1], separators = parameters[2];
    JsonFormat format = {.ensures_ascii = is_truthy(renderer, parameters[0]),
                         .sorts_keys = is_truthy(renderer, parameters[3])};
    if (!is_omitted(separators) && (separators = collect_items(renderer, separators)).count != 2)
        raise_error(renderer, PyExc_ValueError, "separators must have 2 items, not %u", separators.count);
    /* json.dumps ignores the layout options for a string. */
    if (value.type != VALUE_STRING) {
        if (indent.type == VALUE_STRING) format.indent = indent;
        else if (!is_omitted(indent))
            format.indent = apply_operator(renderer, OPERATOR_MULTIPLY, make_ascii_string(renderer, " "), indent);
        bool is_default = is_omitted(separators);
        format.item_separator = is_default ? make_ascii_string(renderer, is_omitted(indent) ? ", " : ",")
                                           : require_string(renderer, separators.items[0]);
        format.key_separator =
            is_default ? make_ascii_string(renderer, ": ") : require_string(renderer, separators.items[1]);
    }
    Capture capture = begin_capture(renderer);
    emit_json(renderer, &format, value);
    return end_capture(renderer, capture);
}
