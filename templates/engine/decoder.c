/* Feeds ids to the stages, and caches their output.
 *
 * Invariant: an id is cached only if the stages were idle both before and after it. Idle stages have no state that
 * affects a token, so whenever they are idle again, that id gives the same bytes and leaves them idle. */
#include "engine/decoder.h"

#include "engine/utf8.h"

/* If a DecodedToken's `size` is LONG_TOKEN_SIZE, its `bytes` hold a LongToken. */
enum { LONG_TOKEN_SIZE = 255, DECODE_BLOCK_IDS = 1024 };
typedef struct {
    uint32_t offset, length; /* in bytes, from the start of the cache */
} LongToken;

void start_decoding(const DecodeCall *call, DecodeMode mode) {
    call->decoder->output.count = 0;
    call->decoder->mode = mode;
    call->decoder->overridden_token.size = 0;
    reset_stages(call);
}

static size_t get_decode_cache_bytes(const Workspace *workspace) { return workspace->cache.max_bytes / 4; }

/* At least an eighth of the cache is left for long tokens. */
static size_t count_cacheable_ids(const Workspace *workspace) {
    return min_size(MODEL(workspace)->id_count, get_decode_cache_bytes(workspace) / sizeof(DecodedToken) * 7 / 8);
}

static void store_short_token(DecodedToken *entry, const uint8_t *bytes, size_t length) {
    memcpy(entry->bytes, bytes, length);
    entry->size = (uint8_t)(length + 1);
}

static void cache_decoded_token(Workspace *workspace, uint32_t id, const uint8_t *bytes, size_t length) {
    DecodeCache *cache = &workspace->decode_cache;
    if (length <= SHORT_DECODED_BYTES) {
        store_short_token(cache->entries + id, bytes, length);
        return;
    }
    size_t offset = count_cacheable_ids(workspace) * sizeof(DecodedToken) + cache->long_bytes;
    if (offset + length > min_size(get_decode_cache_bytes(workspace), UINT32_MAX)) return;
    memcpy((uint8_t *)cache->entries + offset, bytes, length);
    memcpy(cache->entries[id].bytes, &(LongToken){(uint32_t)offset, (uint32_t)length}, sizeof(LongToken));
    cache->entries[id].size = LONG_TOKEN_SIZE;
    cache->long_bytes += length;
}

static bool is_decoding_overridden(const Overlay *overlay, uint32_t id) {
    return id < overlay->id_count && has_bit(get_overlay_data(overlay, overlay->decode_overrides_offset), id);
}

/* Returns whether the stages are idle afterwards. */
static bool push_id(const DecodeCall *call, uint32_t id, size_t index, bool was_idle) {
    const Model *model = MODEL(call->tokenizer);
    const Overlay *overlay = call->tokenizer->overlay;
    const DecodedToken *entries = call->workspace->decode_cache.entries;
    ByteList *output = &call->decoder->output;
    bool is_overridden = is_decoding_overridden(overlay, id);
    bool is_cacheable = was_idle && !is_overridden && id < count_cacheable_ids(call->workspace);
    if (is_cacheable && entries[id].size == LONG_TOKEN_SIZE) {
        LongToken cached;
        memcpy(&cached, entries[id].bytes, sizeof cached);
        EXTEND(call->memory, *output, (const uint8_t *)entries + cached.offset, cached.length);
        return true;
    }

    const AddedToken *added = is_overridden ? find_added_token(overlay, id) : NULL;
    ByteSlice token = added ? get_overlay_text(overlay, added->normalized_content) : get_model_token(model, id);
    if (!token.bytes && model->is_sentencepiece) throw_failure(call->memory, STATUS_INVALID_ID, index, id);
    if (!token.bytes) return was_idle;
    /* An overridden id that is no added token is a model entry with the text of a special token. */
    bool is_special = added ? added->flags & ADDED_SKIPPED : is_overridden;
    size_t start = output->count;
    if (!is_special || !call->skip_special_tokens) {
        if (model->is_sentencepiece)
            push_piece(call, token, id < model->id_count ? model->piece_types[id] : PIECE_NORMAL);
        else push_token(call, 0, token.bytes, token.length);
    }
    if (!are_stages_idle(call)) return false;

    size_t length = output->count - start;
    if (is_cacheable) cache_decoded_token(call->workspace, id, output->data + start, length);
    if (is_overridden && was_idle && length <= SHORT_DECODED_BYTES) {
        call->decoder->overridden_id = id;
        store_short_token(&call->decoder->overridden_token, output->data + start, length);
    }
    return true;
}

/* Copies short tokens from the cache up to the first miss, and returns their count. The stages must be idle. */
static size_t copy_cached_tokens(const DecodeCall *call, const uint32_t *ids, size_t count) {
    const DecodedToken *entries = call->workspace->decode_cache.entries;
    const Overlay *overlay = call->tokenizer->overlay;
    const uint8_t *overrides = get_overlay_data(overlay, overlay->decode_overrides_offset);
    ByteList *output = &call->decoder->output;
    uint8_t *out = RESERVE(call->memory, *output, count * sizeof(DecodedToken));
    size_t cacheable_count = count_cacheable_ids(call->workspace), k = 0;
    for (; k < count; k++) {
        uint32_t id = ids[k];
        const DecodedToken *entry = entries + min_size(id, cacheable_count);
        if (UNLIKELY(id >= cacheable_count || has_bit(overrides, id))) {
            if (id != call->decoder->overridden_id) break;
            entry = &call->decoder->overridden_token;
        }
        size_t length = (size_t)entry->size - 1;
        if (length > SHORT_DECODED_BYTES) break;
        memcpy(out, entry, sizeof *entry);
        out += length;
    }
    output->count = (size_t)(out - output->data);
    return k;
}

/* Not inlined, because a function that calls setjmp is poorly optimized. */
static __attribute__((noinline)) void push_ids(const DecodeCall *call, const uint32_t *ids, size_t count) {
    DecodeCache *cache = &call->workspace->decode_cache;
    if (!cache->entries && !(cache->entries = map_pages(get_decode_cache_bytes(call->workspace))))
        throw_failure(call->memory, STATUS_NO_MEMORY, 0, 0);
    RESERVE(call->memory, call->decoder->output, 0);
    size_t cacheable_count = count_cacheable_ids(call->workspace);
    bool is_idle = are_stages_idle(call);
    for (size_t start = 0; start < count; start += DECODE_BLOCK_IDS) {
        size_t end = min_size(start + DECODE_BLOCK_IDS, count);
        for (size_t k = start; k < end; k++) __builtin_prefetch(cache->entries + min_size(ids[k], cacheable_count));
        for (size_t k = start; k < end; k++) {
            if (is_idle) k += copy_cached_tokens(call, ids + k, end - k);
            if (k < end) is_idle = push_id(call, ids[k], k, is_idle);
        }
    }
}

Failure decode_ids(const DecodeCall *call, const uint32_t *ids, size_t count, bool finish) {
    CATCH_DECODE_FAILURE(call);
    push_ids(call, ids, count);
    if (finish) flush_stages(call);
    return (Failure){0};
}

size_t replace_invalid_utf8(uint8_t *out, const uint8_t *text, size_t length) {
    size_t out_length = 0;
    for (size_t k = 0; k < length;) {
        uint32_t c;
        int width = read_utf8(text + k, length - k, &c);
        if (width < 0) c = REPLACEMENT_CHAR, width = -width;
        out_length += out ? write_utf8(out + out_length, c) : get_utf8_width(c);
        k += (size_t)width;
    }
    return out_length;
}

size_t count_incomplete_bytes(const ByteList *bytes) {
    for (size_t count = 1; count <= min_size(bytes->count, 3); count++) {
        const uint8_t *lead = bytes->data + bytes->count - count;
        if (is_utf8_continuation(*lead)) continue;
        uint32_t c;
        return *lead >= 0xC2 && *lead <= 0xF4 && read_utf8(lead, count, &c) == -(int)count ? count : 0;
    }
    return 0;
}
