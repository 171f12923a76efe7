/* The binary layout of an overlay: the part of a tokenizer that can change without a C compiler. It holds the added
 * tokens, the post-processor's template and the model's configuration.
 *
 * This is the only definition of the layout. The compiler parses this file (compiler/codegen/overlay.py) and passes
 * the result to the writer (compiled_package/overlay.py), so it holds nothing but plain declarations, and the size of
 * every field is a multiple of four bytes. A field named `*_offset` counts 32-bit words from the overlay's start. */
#pragma once
#include "engine/model.h"

enum {
    ADDED_SPECIAL = 0x1, /* the file's flag */
    ADDED_SINGLE_WORD = 0x2,
    ADDED_LSTRIP = 0x4,
    ADDED_RSTRIP = 0x8,
    ADDED_SKIPPED = 0x10, /* omitted by skip_special_tokens */
    ADDED_CONTROL = 0x20, /* untrusted text never yields it */
    ADDED_MARKUP = 0x40   /* a control token only because the chat template contains it as a literal */
};

/* The added tokens' pair filter has a byte for each hash of two adjacent characters. PAIR_INSIDE is set if they occur
 * in an added token, and PAIR_AT_EDGE if they start or end one. A token of one character is paired with NO_CHAR. */
enum { PAIR_INSIDE = 1, PAIR_AT_EDGE = 2, PAIR_TABLE_BITS = 13, NO_CHAR = 0x110000 };

/* UTF-8 text. An offset of 0 means that there is none. */
typedef struct {
    uint32_t offset, length;
} OverlayText;

typedef struct {
    uint32_t id, flags;
    OverlayText content, normalized_content; /* as the file has it; as it is matched and decoded */
} AddedToken;

typedef struct {
    uint32_t parent, c, child, token; /* `child` is 0 in an empty slot; `token` is an index plus one, or 0 */
} MatcherEdge;

typedef struct {
    uint32_t edges_offset, edge_bits; /* a trie, as a hash table of its edges; `edge_bits` is 0 if it is empty */
    uint8_t nibbles[4][16];           /* the prefilter of kernel/input/added_tokens.h */
} Matcher;

enum { ITEM_FIRST = NO_ID + 1, ITEM_SECOND = NO_ID + 2, NO_SEQUENCE = 0xFFFF };
typedef struct {
    uint32_t id;                  /* or ITEM_FIRST or ITEM_SECOND, for the ids of that input sequence */
    uint32_t type, overflow_type; /* its type id in the first window, and in overflow windows */
    uint32_t sequence;            /* the index of its sequence, or NO_SEQUENCE */
    OverlayText token;
} TemplateItem;

typedef struct {
    uint32_t items_offset, item_count;
    uint32_t special_token_count; /* the ids that the template inserts */
} Template;

enum { ROLE_BOS, ROLE_EOS, ROLE_PAD, ROLE_UNK, ROLE_SEP, ROLE_CLS, ROLE_MASK, ROLE_COUNT };
typedef struct {
    uint32_t id; /* NO_ID if there is none */
    OverlayText content;
} NamedToken;

typedef struct {
    uint32_t version, vocab_size, id_count;
    uint32_t has_type_ids;          /* the template for a pair has a nonzero type id */
    uint32_t model_has_control_ids; /* an id of the bitmap at `control_ids_offset` is in the model's own vocabulary */
    uint32_t tokens_offset, token_count; /* AddedToken, sorted by id */
    uint32_t content_order_offset;       /* the indexes of those tokens, sorted by content */
    uint32_t decode_overrides_offset;    /* a bit for each id: it does not decode as the model's entry does */
    uint32_t control_ids_offset;         /* a bit for each id: it is a control token, and not the unknown token */
    uint32_t added_token_pair_filter_offset;
    uint32_t trim_step_flags_offset, trim_count; /* the add_prefix_space of each post-processor with trim_offsets */
    OverlayText fingerprint, description;
    Template templates[2][2]; /* [is a pair][adds special tokens] */
    Matcher raw, normalized;

    NamedToken named_tokens[ROLE_COUNT];
    uint32_t stop_ids_offset, stop_id_count;
    uint32_t model_max_length; /* 0 if there is none */
    uint32_t pads_left;
    uint32_t default_special_is_text; /* an omitted `special` means "text", as for tekken.json */

    uint32_t chat_programs_offset, chat_program_count;   /* consecutive programs: see python/chat/program.h */
    uint32_t chat_variables_offset, chat_variable_count; /* OverlayText pairs: a name like bos_token, and its token */
} Overlay;
