/* The C interface, over the same engine as the Python one: workspaces, statuses and lookups. library.h.j2 documents
 * each function. */
#include "engine/utf8.h"
#include "library/public.h"

tokc_status PUBLIC(workspace_new)(size_t cache_bytes, const char *isa, PublicWorkspace **out) {
    if (!out) return TOKC_INVALID_ARGUMENT;
    *out = NULL;
    const Kernel *kernel = find_kernel(isa ? isa : getenv("TOKC_ISA"));
    if (!kernel) return TOKC_NO_SUCH_KERNEL;
    PublicWorkspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace) return TOKC_NO_MEMORY;
    workspace->pool.cache_bytes = cache_bytes ? min_size(cache_bytes, MAX_CACHE_BYTES) : DEFAULT_CACHE_BYTES;
    workspace->tokenizer = get_baked_tokenizer();
    workspace->tokenizer.kernel = kernel;
    workspace->tokenizer.pool = &workspace->pool;
    if (!(workspace->engine_workspace = borrow_workspace(&workspace->tokenizer))) {
        free(workspace);
        return TOKC_NO_MEMORY;
    }
    *out = workspace;
    return TOKC_OK;
}

void PUBLIC(workspace_free)(PublicWorkspace *workspace) {
    if (!workspace) return;
    drain_workspace_pool(&workspace->pool);
    free_workspace(workspace->engine_workspace);
    free(workspace);
}

const char *PUBLIC(isa)(const PublicWorkspace *workspace) { return workspace->tokenizer.kernel->name; }
tokc_place PUBLIC(failure_place)(const PublicWorkspace *workspace) { return workspace->failure_location; }

tokc_status to_public_status(Status status) {
    switch (status) {
    case STATUS_OK: return TOKC_OK;
    case STATUS_NO_MEMORY: return TOKC_NO_MEMORY;
    case STATUS_TOO_LONG: return TOKC_TOO_LONG;
    case STATUS_INVALID_TEXT: return TOKC_INVALID_UTF8;
    case STATUS_SPECIAL_TOKEN: return TOKC_SPECIAL_TOKEN;
    case STATUS_NO_UNKNOWN_TOKEN: return TOKC_NO_UNKNOWN_TOKEN;
    case STATUS_INVALID_ID: return TOKC_INVALID_ID;
    case STATUS_TOO_SHORT_TO_TRUNCATE:
    case STATUS_MAX_LENGTH_TOO_SMALL:
    case STATUS_NO_SECOND_TEXT: return TOKC_CANNOT_TRUNCATE;
    case STATUS_INTERRUPTED: break; /* only Python's signals interrupt */
    }
    return TOKC_INVALID_ARGUMENT;
}

const char *PUBLIC(status_message)(tokc_status status) {
    switch (status) {
    case TOKC_OK: return "no error";
    case TOKC_BUFFER_TOO_SMALL: return "the buffer is too small";
    case TOKC_NO_MEMORY: return "out of memory";
    case TOKC_INVALID_ARGUMENT:
        return "a pointer is null, an option is out of range, a stop string is empty, or padding needs a pad_id";
    case TOKC_INVALID_UTF8: return "the text is not valid UTF-8";
    case TOKC_INVALID_ID: return "an id is not in the vocabulary";
    case TOKC_TOO_LONG: return "the text, or a run of it with no partition point, is too long";
    case TOKC_SPECIAL_TOKEN: return "the text contains a special token";
    case TOKC_NO_UNKNOWN_TOKEN:
        return "text is out of vocabulary, and the model's unk_token is unset or not in its vocabulary";
    case TOKC_CANNOT_TRUNCATE:
        return "max_length is below the template's length, or the text to truncate is missing or too short";
    case TOKC_NO_SUCH_KERNEL: return "the kernel is unknown, or this CPU cannot run it";
    case TOKC_NOT_EXACT: return "the library differs from the reference";
    }
    return "unknown status";
}

size_t scan_utf8_text(tokc_text text, size_t *char_count) {
    size_t offset = 0;
    for (uint32_t c; offset < text.length; ++*char_count) {
        int width = read_utf8(get_text_bytes(text) + offset, text.length - offset, &c);
        if (width < 0) break;
        offset += (size_t)width;
    }
    return offset;
}

static const Overlay *get_baked_overlay(void) { return get_baked_tokenizer().overlay; }
static tokc_text to_public_text(ByteSlice text) { return (tokc_text){(const char *)text.bytes, text.length}; }
static int64_t to_public_id(uint32_t id) { return id == NO_ID ? -1 : (int64_t)id; }

int64_t PUBLIC(token_to_id)(tokc_text token) {
    if (!is_valid_text(token) || token.length > UINT32_MAX) return -1;
    Tokenizer tokenizer = get_baked_tokenizer();
    return to_public_id(find_token_id(&tokenizer, (ByteSlice){get_text_bytes(token), (uint32_t)token.length}));
}

tokc_text PUBLIC(id_to_token)(uint32_t id) {
    Tokenizer tokenizer = get_baked_tokenizer();
    return to_public_text(get_token_text(&tokenizer, id));
}

size_t PUBLIC(vocab_size)(void) { return get_baked_overlay()->vocab_size; }
int64_t PUBLIC(max_token_id)(void) { return (int64_t)get_baked_overlay()->id_count - 1; }
size_t PUBLIC(model_max_length)(void) { return get_baked_overlay()->model_max_length; }

tokc_text PUBLIC(fingerprint)(void) {
    return to_public_text(get_overlay_text(get_baked_overlay(), get_baked_overlay()->fingerprint));
}

#define IS_SAME_ROLE(name) ((int)TOKC_ROLE_##name == ROLE_##name)
_Static_assert(IS_SAME_ROLE(BOS) && IS_SAME_ROLE(EOS) && IS_SAME_ROLE(PAD) && IS_SAME_ROLE(UNK) && IS_SAME_ROLE(SEP) &&
                   IS_SAME_ROLE(CLS) && IS_SAME_ROLE(MASK),
               "a tokc_role indexes named_tokens");

int64_t PUBLIC(special_token_id)(tokc_role role) {
    return (unsigned)role < ROLE_COUNT ? to_public_id(get_baked_overlay()->named_tokens[role].id) : -1;
}

const uint32_t *PUBLIC(stop_token_ids)(size_t *count) {
    const Overlay *overlay = get_baked_overlay();
    if (count) *count = overlay->stop_id_count;
    return get_overlay_data(overlay, overlay->stop_ids_offset);
}
