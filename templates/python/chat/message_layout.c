/* Finds each message in the rendered text, and the part of an assistant's message that the model would generate.
 *
 * Three inputs are combined: the origin of each character; the output of the loop iteration for each
 * message; and the assistant's header and terminator, which are inferred by rendering a probe conversation. */
#include "python/chat/request.h"

/* A header or terminator is searched for up to SEARCH_LENGTH characters from the content. A shorter match than
 * MIN_MATCH_LENGTH is ignored as coincidental. */
enum { SEARCH_LENGTH = 512, MIN_MATCH_LENGTH = 4 };

/* The template's text before and after an assistant's content, such as "<|im_start|>assistant\n" and "<|im_end|>". */
typedef struct {
    TextRun header, terminator;
} TurnDelimiters;

typedef struct {
    Interval iteration;
    Interval content;   /* from the content's first character to its last, inside `iteration` if there is one */
    Interval neighbors; /* from the end of the preceding message's content to the start of the next one's */
} MessageIntervals;

static bool is_interval_empty(Interval interval) { return interval.start >= interval.end; }

static size_t count_common_prefix(TextRun left, TextRun right) {
    size_t count = 0, length = Py_MIN(left.length, right.length);
    while (count < length && get_char(left, count) == get_char(right, count)) count++;
    return count;
}

static TextRun strip_run(TextRun run, Side side) {
    while (side & SIDE_LEFT && run.length && Py_UNICODE_ISSPACE(get_char(run, 0))) run = slice_run(run, 1, run.length);
    while (side & SIDE_RIGHT && run.length && Py_UNICODE_ISSPACE(get_char(run, run.length - 1))) run.length--;
    return run;
}

/* Returns the end of the first longest prefix of `pattern` inside `range`, or 0 if there is none. A partial match is
 * truncated to a space or a ">", so that "<think>" does not match the start of "<tool_call>". */
static size_t find_longest_prefix(TextRun text, Interval range, TextRun pattern) {
    size_t best_start = 0, best_length = 0;
    pattern.length = Py_MIN(pattern.length, (uint32_t)SEARCH_LENGTH);
    for (size_t start = range.start; start < range.end && best_length < pattern.length; start++) {
        size_t length = count_common_prefix(slice_run(text, start, range.end), pattern);
        if (length > best_length) best_start = start, best_length = length;
    }
    if (best_length && best_length == pattern.length) return best_start + best_length;
    size_t length = best_length;
    while (length && get_char(pattern, length - 1) != '>' && !Py_UNICODE_ISSPACE(get_char(pattern, length - 1)))
        length--;
    return length >= MIN_MATCH_LENGTH ? best_start + length : 0;
}

/* Returns the characters from the first to the last one of a message's content, in a probe's text. */
static Interval find_probe_content(Value text, ptrdiff_t message_index) {
    Interval content = {0, 0};
    size_t offset = 0;
    for (const TextRun *run = text.string->runs; run < text.string->runs + text.string->run_count;
         offset += run++->length)
        if (get_message_index(run->origin) == message_index && !(run->origin & ORIGIN_ROLE))
            content = (Interval){is_interval_empty(content) ? offset : content.start, offset + run->length};
    return content;
}

static void set_field(Renderer *renderer, Value dict, const char *name, Value value) {
    set_entry(renderer, dict.dict, make_ascii_string(renderer, name), value);
}

static Value make_probe_message(Renderer *renderer, size_t index, const char *role, bool has_parts) {
    Origin origin = (Origin)(index + 1) << ORIGIN_MESSAGE_SHIFT | ORIGIN_UNTRUSTED;
    Value content = make_string(renderer, make_ascii_run("Text", origin)), message = wrap_dict(make_dict(renderer, 2));
    if (has_parts) {
        Value part = wrap_dict(make_dict(renderer, 2));
        set_field(renderer, part, "type", make_ascii_string(renderer, "text"));
        set_field(renderer, part, "text", content);
        content = copy_array(renderer, VALUE_LIST, &part, 1);
    }
    set_field(renderer, message, "role", make_ascii_string(renderer, role));
    set_field(renderer, message, "content", content);
    message.origin = origin | ORIGIN_ROLE;
    return message;
}

static TextRun render_probe_suffix(Renderer *renderer, const ChatRequest *probe) {
    Value text = render_request(renderer, probe);
    return slice_run(flatten_string(renderer, text), find_probe_content(text, 0).end, get_string_length(text));
}

/* Returns the start of the recorded iteration that contains `position`, or `position` if there is none. */
static size_t find_iteration_start(const Renderer *renderer, size_t position) {
    for (size_t index = renderer->iterations.count; index--;) {
        Interval text = renderer->iterations.items[index].text;
        if (text.start <= position && position < text.end) return text.start;
    }
    return position;
}

/* The probe is a user's message and an assistant's, with the request's tools, which a template may need.
 * The header is the first of these that is found:
 * 1. the text that add_generation_prompt appends to the user's message;
 * 2. the text before the assistant's content in its loop iteration;
 * 3. the text between the two contents, without the end of the user's turn. */
static TurnDelimiters render_probes(Renderer *renderer, const ChatRequest *request, bool has_parts) {
    Value messages[] = {make_probe_message(renderer, 0, "user", has_parts),
                        make_probe_message(renderer, 1, "assistant", has_parts)};
    ChatRequest probe = {copy_array(renderer, VALUE_LIST, messages, 2), request->tools, request->documents,
                         make_boolean(false), ABSENT_VALUE};
    renderer->iterations.count = 0;
    Value rendered = render_request(renderer, &probe);
    TextRun text = flatten_string(renderer, rendered);
    Interval user = find_probe_content(rendered, 0), assistant = find_probe_content(rendered, 1);
    if (is_interval_empty(assistant) || user.end > assistant.start) return (TurnDelimiters){0};
    size_t assistant_turn_start = Py_MAX(find_iteration_start(renderer, assistant.start), user.end);
    probe.messages.count = 1;
    TextRun user_suffix = render_probe_suffix(renderer, &probe),
            between_contents = slice_run(text, user.end, assistant.start);
    probe.add_generation_prompt = make_boolean(true);
    TextRun prompted_suffix = render_probe_suffix(renderer, &probe);
    TextRun header =
        strip_run(slice_run(prompted_suffix, count_common_prefix(user_suffix, prompted_suffix), prompted_suffix.length),
                  SIDE_LEFT);
    if (!find_longest_prefix(between_contents, (Interval){0, Py_MIN(between_contents.length, (uint32_t)SEARCH_LENGTH)},
                             header))
        header = strip_run(slice_run(text, assistant_turn_start, assistant.start), SIDE_LEFT);
    if (!header.length)
        header = strip_run(
            slice_run(between_contents, count_common_prefix(user_suffix, between_contents), between_contents.length),
            SIDE_LEFT);
    return (TurnDelimiters){header, strip_run(slice_run(text, assistant.end, text.length), SIDE_BOTH)};
}

/* A template that rejects the probe has no known delimiters. */
static NO_INLINE TurnDelimiters try_render_probes(Renderer *renderer, const ChatRequest *request, bool has_parts) {
    jmp_buf handler, *outer_handler = renderer->error_handler;
    renderer->error_handler = &handler;
    if (SET_JUMP(handler)) {
        renderer->error_handler = outer_handler;
        if (!is_template_error()) propagate_error(renderer);
        PyErr_Clear();
        renderer->statement = NULL;
        return (TurnDelimiters){0};
    }
    TurnDelimiters delimiters = render_probes(renderer, request, has_parts);
    renderer->error_handler = outer_handler;
    return delimiters;
}

/* A template may render only one form of content: a string, or a list of parts. The request's is tried first. */
static TurnDelimiters find_delimiters(Renderer *renderer, const ChatRequest *request) {
    size_t index = request->messages.count - 1;
    while (index && !has_role(renderer, request->messages.items[index], "assistant")) index--;
    bool has_parts = is_array(get_field(renderer, request->messages.items[index], "content"));
    TurnDelimiters delimiters = try_render_probes(renderer, request, has_parts);
    return delimiters.header.length || delimiters.terminator.length ? delimiters
                                                                    : try_render_probes(renderer, request, !has_parts);
}

/* A template may loop over the messages several times. The longest iteration is the one that renders the message. */
static void collect_iterations(const Renderer *renderer, MessageIntervals *intervals, size_t text_length) {
    for (size_t index = 0; index < renderer->iterations.count; index++) {
        Interval text = renderer->iterations.items[index].text;
        Interval *best = &intervals[renderer->iterations.items[index].message_index].iteration;
        text.end = Py_MIN(text.end, text_length);
        if (!is_interval_empty(text) && text.end - text.start >= best->end - best->start) *best = text;
    }
}

/* A message's text may also be rendered elsewhere, such as a tool's name in the header of its result. Only the
 * characters inside its iteration count; with no iteration, only those before the next content of another message. */
static void collect_content(const String *text, MessageIntervals *intervals, MessageLayout *layouts) {
    MessageIntervals *previous = NULL;
    size_t offset = 0;
    for (const TextRun *run = text->runs; run < text->runs + text->run_count; offset += run++->length) {
        ptrdiff_t index = get_message_index(run->origin);
        if (index < 0) continue;
        MessageIntervals *message = intervals + index;
        bool has_iteration = !is_interval_empty(message->iteration);
        if (has_iteration ? offset < message->iteration.start || offset >= message->iteration.end
                          : !is_interval_empty(message->content) && previous != message)
            continue;
        Interval *extent = &layouts[index].text;
        *extent = (Interval){is_interval_empty(*extent) ? offset : extent->start, offset + run->length};
        if (previous && previous != message && !previous->neighbors.end) previous->neighbors.end = offset;
        if (run->origin & ORIGIN_ROLE) continue;
        if (is_interval_empty(message->content))
            message->content.start = offset, message->neighbors.start = previous ? previous->content.end : 0;
        message->content.end = offset + run->length, message->neighbors.end = 0;
        previous = message;
    }
}

static size_t find_generated_start(Renderer *renderer, TextRun text, MessageIntervals intervals, TextRun header,
                                   Value message) {
    size_t content_start = is_interval_empty(intervals.content) ? intervals.iteration.end : intervals.content.start;
    size_t min_start = Py_MAX(intervals.neighbors.start, intervals.iteration.start);
    size_t header_end = find_longest_prefix(
        text,
        (Interval){Py_MAX(min_start, content_start - Py_MIN(content_start, (size_t)SEARCH_LENGTH)), content_start},
        header);
    if (header_end) return header_end;
    /* Without a header, the iteration's own text, such as the opening of a tool call, is generated too. */
    bool starts_with_iteration = !header.length || is_interval_empty(intervals.content) ||
                                 is_truthy(renderer, get_field(renderer, message, "tool_calls"));
    return !is_interval_empty(intervals.iteration) && starts_with_iteration ? min_start : content_start;
}

/* For a message of which only the role was rendered. Returns the end of the header around `role`, or 0. */
static size_t find_header_around(TextRun text, Interval role, TextRun header) {
    if (is_interval_empty(role)) return 0;
    Interval range = {role.end - Py_MIN(role.end, (size_t)header.length),
                      Py_MIN(role.start + header.length, (size_t)text.length)};
    return find_longest_prefix(text, range, header);
}

static void find_generated_end(TextRun text, MessageIntervals intervals, TextRun terminator, MessageLayout *layout) {
    size_t start = layout->content_end = Py_MAX(layout->generated.start, intervals.content.end);
    size_t iteration_end = Py_MAX(start, intervals.iteration.end);
    layout->generated.end = start + strip_run(slice_run(text, start, iteration_end), SIDE_RIGHT).length;
    if (layout->generated.end > start) return;
    size_t max_end = Py_MIN(intervals.neighbors.end ? intervals.neighbors.end : text.length, start + SEARCH_LENGTH);
    size_t terminator_end = find_longest_prefix(text, (Interval){start, max_end}, terminator);
    layout->generated.end = terminator_end ? terminator_end : iteration_end;
    layout->lacks_terminator = !terminator_end;
}

MessageLayout *locate_messages(Renderer *renderer, const ChatRequest *request, Value rendered) {
    size_t count = renderer->messages.count;
    MessageLayout *layouts = memset(ALLOCATE(renderer, MessageLayout, count), 0, count * sizeof *layouts);
    MessageIntervals *intervals = memset(ALLOCATE(renderer, MessageIntervals, count), 0, count * sizeof *intervals);
    collect_iterations(renderer, intervals, get_string_length(rendered));
    collect_content(rendered.string, intervals, layouts);
    for (size_t index = 0; index < count; index++)
        if (!is_interval_empty(intervals[index].iteration)) layouts[index].text = intervals[index].iteration;
    if (renderer->program->header->has_generation_blocks) return layouts;

    TextRun text = flatten_string(renderer, rendered);
    TurnDelimiters delimiters = find_delimiters(renderer, request);
    /* Some templates print the generation prompt inside the last iteration. */
    size_t prompt_start = text.length - Py_MIN(text.length, delimiters.header.length);
    if (!is_truthy(renderer, request->add_generation_prompt) || !delimiters.header.length ||
        !matches_at(text, prompt_start, delimiters.header))
        prompt_start = text.length;
    for (size_t index = 0; index < count; index++) {
        MessageLayout *layout = layouts + index;
        Value message = renderer->messages.items[index];
        if (!has_role(renderer, message, "assistant")) continue;
        if (is_interval_empty(intervals[index].content) && is_interval_empty(intervals[index].iteration)) {
            if (!(layout->generated.start = find_header_around(text, layout->text, delimiters.header))) continue;
        } else {
            intervals[index].iteration.end = Py_MIN(intervals[index].iteration.end, prompt_start);
            layout->generated.start =
                find_generated_start(renderer, text, intervals[index], delimiters.header, message);
        }
        find_generated_end(text, intervals[index], delimiters.terminator, layout);
        layout->text = (Interval){Py_MIN(layout->text.start, layout->generated.start),
                                  Py_MAX(layout->text.end, layout->generated.end)};
    }
    return layouts;
}
