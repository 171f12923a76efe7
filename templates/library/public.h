/* The generated header, and declarations that its implementation files share. Every other symbol is hidden. */
#pragma once
#include <stdlib.h>

#include "engine/vocabulary.h"

#pragma GCC visibility push(default)
#include "library.h"
#pragma GCC visibility pop

#define JOIN_EXPANDED(prefix, name) prefix##_##name
#define JOIN(prefix, name) JOIN_EXPANDED(prefix, name)
#define PUBLIC(name) JOIN(TOKC_PREFIX, name)

/* The public workspace type. It holds one engine Workspace for each thread of a call. */
typedef PUBLIC(workspace) PublicWorkspace;
struct PUBLIC(workspace) {
    Tokenizer tokenizer;
    Workspace *engine_workspace; /* for the calling thread */
    WorkspacePool pool;          /* for the other threads of a call */
    tokc_place failure_location;
};

/* The result has no kernel and no pool, so it can be used only for vocabulary lookups. */
INLINE Tokenizer get_baked_tokenizer(void) {
    return (Tokenizer){.model = &baked_model, .overlay = (const Overlay *)baked_model.overlay};
}

INLINE bool is_valid_text(tokc_text text) { return text.data || !text.length; }
INLINE const uint8_t *get_text_bytes(tokc_text text) { return (const uint8_t *)(text.data ? text.data : ""); }

tokc_status to_public_status(Status status);

/* Returns the offset of the first invalid UTF-8 sequence, or else the length. Adds the characters to `*char_count`. */
size_t scan_utf8_text(tokc_text text, size_t *char_count);

/* Clears the location of any earlier failure. `workspace` may be null. */
INLINE tokc_status fail_without_location(PublicWorkspace *workspace, tokc_status status) {
    if (workspace) workspace->failure_location = (tokc_place){0};
    return status;
}
