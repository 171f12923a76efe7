/* Encodes the segments of rendered text, with the trust level of each character, and memoizes their ids. */
#include "python/chat/call.h"

/* Tracking offsets is several times slower than encoding, so releasing the GIL pays off for shorter texts. */
enum { MIN_ALIGNED_LENGTH_TO_RELEASE_GIL = 1 << 10 };

/* A request with more new segments than this, none of which was missed before, does not continue a memoized
 * conversation. The rest of it is not looked up and none of it is stored, so that single-use requests neither pay for
 * hashing and new memory nor evict conversations. */
enum { MAX_SEGMENTS_STORED_AT_FIRST_MISS = 4 };

/* Segments are looked up in batches that start at this size and double, so that their prefetches overlap. */
enum { FIRST_LOOKUP_BATCH_SIZE = 6 };

typedef VECTOR(TrustedRange) TrustedRanges;

static void add_trusted_range(Renderer *renderer, TrustedRanges *ranges, size_t start, TextRun run) {
    if (run.origin & ORIGIN_UNTRUSTED && !(run.origin & ORIGIN_ROLE)) return;
    TrustLevel level = run.origin & ORIGIN_ROLE     ? TRUST_INTERIOR
                       : run.origin & ORIGIN_MARKUP ? TRUST_MARKUP
                                                    : TRUST_ALL;
    TrustedRange range = {(uint32_t)start, (uint32_t)start + run.length, level};
    TrustedRange *last = ranges->count ? ranges->items + ranges->count - 1 : NULL;
    if (last && last->end == range.start && last->level == range.level) last->end = range.end;
    else PUSH(renderer, *ranges, range);
}

/* Copies the segments that have no entry into one text. */
static InputText join_pending_segments(ChatCall *call, TrustedRanges *ranges) {
    const Segment *end = call->segments.items + call->segments.count;
    size_t length = 0, width = 1;
    for (const Segment *segment = call->segments.items; segment < end; segment++)
        for (size_t index = 0; !segment->entry && index < segment->key.run_count; index++)
            length += segment->key.runs[index].length, width = Py_MAX(width, (size_t)segment->key.runs[index].width);
    char *data = allocate_bytes(&call->renderer, length * width);
    size_t offset = 0;
    for (const Segment *segment = call->segments.items; segment < end; segment++)
        for (size_t index = 0; !segment->entry && index < segment->key.run_count; index++) {
            TextRun run = segment->key.runs[index];
            copy_chars(data + offset * width, width, run);
            if (call->options.special != SPECIAL_MATCH) add_trusted_range(&call->renderer, ranges, offset, run);
            offset += run.length;
        }
    return (InputText){data, length, (TextEncoding)width};
}

/* Returns the origin of the character at `position` in the joined text. */
static Origin find_pending_origin(const ChatCall *call, size_t position) {
    for (const Segment *segment = call->segments.items; segment < call->segments.items + call->segments.count;
         segment++)
        for (size_t index = 0; !segment->entry && index < segment->key.run_count; index++) {
            if (position < segment->key.runs[index].length) return segment->key.runs[index].origin;
            position -= segment->key.runs[index].length;
        }
    return ORIGIN_TEMPLATE;
}

/* A position in the joined text means nothing to the caller, so these errors name the message instead. */
static NO_RETURN void raise_encoding_error(ChatCall *call, InputText text) {
    Renderer *renderer = &call->renderer;
    Failure failure = call->encoding.encode_call.failure;
    if (failure.status != STATUS_SPECIAL_TOKEN && failure.status != STATUS_INVALID_TEXT) {
        if (!PyErr_Occurred()) raise_failure(&call->tokenizer->engine, failure, text);
        propagate_error(renderer);
    }
    PyErr_Clear();
    ptrdiff_t index = get_message_index(find_pending_origin(call, failure.position));
    PyObject *location = own_reference(renderer, index < 0 ? PyUnicode_FromString("the request")
                                                           : PyUnicode_FromFormat("messages[%zd]", index));
    if (failure.status == STATUS_INVALID_TEXT)
        raise_error(renderer, PyExc_ValueError, "%U has a lone surrogate, which cannot be encoded", location);
    raise_error(
        renderer, PyExc_ValueError, "%U contains the control token %R; special='text' keeps it as text", location,
        own_reference(renderer, PyObject_CallMethod((PyObject *)call->tokenizer, "id_to_token", "I", failure.id)));
}

static bool run_encoding(ChatCall *call, InputText text, bool tracks_alignment) {
    if (!tracks_alignment || text.length < MIN_ALIGNED_LENGTH_TO_RELEASE_GIL || text.length >= MIN_CHARS_TO_RELEASE_GIL)
        return run_call(&call->encoding);
    PyThreadState *thread_state = PyEval_SaveThread();
    bool is_encoded = run_encode_call(&call->encoding.encode_call);
    PyEval_RestoreThread(thread_state);
    return is_encoded;
}

void encode_pending_segments(ChatCall *call, bool tracks_alignment) {
    TrustedRanges ranges = {0};
    InputText text = join_pending_segments(call, &ranges);
    EncodeOptions options = call->options;
    options.add_special_tokens = false, options.max_length = SIZE_MAX, options.tracks_alignment = tracks_alignment;
    options.trusted = ranges.items, options.trusted_count = ranges.count;
    call->is_encoding = true;
    bool is_ready = begin_call(&call->encoding, call->tokenizer, &options, false, false);
    for (size_t index = 0, start = 0; is_ready && index < call->segments.count; index++) {
        const Segment *segment = call->segments.items + index;
        if (segment->entry) continue;
        is_ready = add_input_sequence(&call->encoding.encode_call) &&
                   add_input_slice(&call->encoding.encode_call, text, start, start + segment->length);
        start += segment->length;
    }
    if (!is_ready || !run_encoding(call, text, tracks_alignment)) raise_encoding_error(call, text);
}

void end_encoding(ChatCall *call) {
    if (call->is_encoding) end_call(&call->encoding);
    call->is_encoding = false;
}

typedef struct {
    size_t count;
    bool has_repeat;
} MemoMisses;

static bool should_store_segments(MemoMisses misses) {
    return misses.count <= MAX_SEGMENTS_STORED_AT_FIRST_MISS || misses.has_repeat;
}

/* For the segments from index `first` on. */
static void find_memoized_segments(ChatCall *call, size_t first, MemoMisses *misses) {
    Memo *memo = &call->state->memo;
    Segment *end = call->segments.items + call->segments.count;
    for (Segment *segment = call->segments.items + first; segment < end; segment++) {
        segment->key.hash = hash_memo_key(memo, &segment->key);
        __builtin_prefetch(get_memo_bucket(memo, segment->key.hash));
    }
    Py_BEGIN_CRITICAL_SECTION(call->tokenizer);
    for (Segment *segment = call->segments.items + first; segment < end; segment++) {
        if ((segment->entry = find_memo_entry(memo, &segment->key))) continue;
        misses->has_repeat |= record_memo_miss(memo, &segment->key);
        misses->count++;
    }
    Py_END_CRITICAL_SECTION();
}

/* One long text is encoded faster than many short ones, since more of its table lookups overlap. */
static void merge_pending_segments(ChatCall *call) {
    Segment *last = call->segments.items;
    for (const Segment *segment = last + 1; segment < call->segments.items + call->segments.count; segment++) {
        if (last->entry || segment->entry) *++last = *segment;
        else last->key.run_count += segment->key.run_count, last->length += segment->length;
    }
    call->segments.count = (size_t)(last + 1 - call->segments.items);
}

static void create_segment_entries(ChatCall *call, bool is_stored) {
    const EncodeCall *encode_call = &call->encoding.encode_call;
    for (size_t index = 0, row = 0; index < call->segments.count; index++) {
        Segment *segment = call->segments.items + index;
        if (segment->entry) continue;
        if (!(segment->entry = create_memo_entry(is_stored ? &segment->key : NULL, get_row_length(encode_call, row)))) {
            PyErr_NoMemory();
            propagate_error(&call->renderer);
        }
        write_row_ids(encode_call, row++, segment->entry->ids);
        if (!is_stored) continue;
        Py_BEGIN_CRITICAL_SECTION(call->tokenizer);
        store_memo_entry(&call->state->memo, &segment->key, segment->entry);
        Py_END_CRITICAL_SECTION();
    }
}

size_t encode_with_memo(ChatCall *call, Value text) {
    SegmentCursor cursor = start_segments(call, text);
    MemoMisses misses = {0};
    while (cursor.run < cursor.end && should_store_segments(misses)) {
        size_t first = call->segments.count;
        while (cursor.run < cursor.end && call->segments.count < 2 * first + FIRST_LOOKUP_BATCH_SIZE)
            append_segment(call, &cursor, false);
        find_memoized_segments(call, first, &misses);
    }
    if (cursor.run < cursor.end) append_segment(call, &cursor, true);
    if (misses.count) {
        bool is_stored = should_store_segments(misses);
        if (!is_stored) merge_pending_segments(call);
        encode_pending_segments(call, false);
        create_segment_entries(call, is_stored);
        end_encoding(call);
    }
    size_t id_count = 0;
    for (size_t index = 0; index < call->segments.count; index++)
        id_count += call->segments.items[index].entry->id_count;
    return id_count;
}
