/* The constants and tables of one model. The compiler reads this file too (compiler/c_layout.py), so it holds nothing
 * but plain declarations. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
    FORMAT_VERSION = 1,
    ID_BITS = 22,
    NO_ID = (1 << ID_BITS) - 1,
    MAX_STAGES = 64,
    MAX_DECODE_STAGES = 48,
    MAX_CLASSES = 32,
    CHAR_BLOCK_BITS = 7
};

/* A value for every code point: a two-level table in which equal blocks are stored once. */
typedef struct {
    const uint16_t *blocks;
    const uint32_t *values;
} CharMap;

/* A regex as DFAs. If it has lookbehind, the lookbehind DFA reads forward first, and its state at each position
 * summarizes the text before it. The reverse DFA reads backward, so that its state at each position summarizes the text
 * from there on. The forward DFA reads those states, which makes it deterministic, and marks each position. All take
 * linear time. */
enum { MARK_EDGE = 1, MARK_DROP = 2, MARK_BITS = 2 };
typedef struct {
    CharMap char_classes;
    const uint16_t
        *lookbehind_transitions; /* [lookbehind state][class]: the next such state; null with no lookbehind */
    const uint16_t *end_states;  /* [lookbehind state]: the reverse state at the end of the text */
    const uint16_t
        *reverse_transitions; /* [lookbehind state][class][reverse state]: the reverse state one to the left */
    const uint16_t
        *forward_transitions; /* [reverse state][forward state]: the next forward state << MARK_BITS | marks */
    uint32_t class_count, reverse_state_count, forward_state_count;
} Automaton;

/* A double-array trie: the child of a node is at its base plus the code, if the parent there is that node. */
enum { TRIE_LINK_BITS = 28, TRIE_FILTER_BITS = 8 };
typedef struct {
    uint64_t links; /* from the top: parent and base, of TRIE_LINK_BITS each, and a bit for each child's code % 8 */
    double score;   /* minus infinity where no key ends */
} TrieNode;
typedef struct {
    CharMap codes; /* 0 for a character that is in no key */
    const TrieNode *nodes;
    const uint32_t *ids;
    uint32_t node_count, max_key_length;
} Trie;

/* An entry of a stage's quick map is the XOR of a character and its replacement, unless it is complex. */
enum {
    QUICK_COMPLEX = 0x40000000,    /* the stage's handler has to run */
    QUICK_CONTEXTUAL = 0x20000000, /* the handler has to run if the next character is contextual too */
    QUICK_VALUE = 0x1FFFFFFF,
    QUICK_ASCII_REPLACED = 0x80,     /* in the ASCII table: stands for `non_ascii_replacement` */
    QUICK_ASCII_USE_FULL_MAP = 0xFF, /* in the ASCII table: the entry is in `quick_map` */
    STRING_SELF = 0x110000           /* in a stored string: the character that is being replaced */
};
enum { FORM_COMBINING_CLASS = 0xFF, FORM_COMBINES_BACKWARD = 0x100, FORM_STRING_SHIFT = 9 };
enum {
    GRAPHEME_CONTROL = 0x1,
    GRAPHEME_EXTENDS = 0x2,
    GRAPHEME_PREPENDS = 0x4,
    GRAPHEME_PICTOGRAPHIC = 0x8,
    GRAPHEME_IN_PICTOGRAPHIC = 0x10, /* may follow the first emoji of a sequence, by rule GB11 of UAX #29 */
    GRAPHEME_CONSONANT = 0x20,
    GRAPHEME_LINKER = 0x40,
    GRAPHEME_IN_CONJUNCT = 0x80,    /* may stand between the consonants of a conjunct, by rule GB9c */
    GRAPHEME_HANGUL_BEFORE = 0x700, /* two characters join if the first's BEFORE bits meet the second's AFTER bits */
    GRAPHEME_HANGUL_AFTER = 0x3800
};

enum {
    STAGE_MAP,
    STAGE_UNICODE_FORM,
    STAGE_GRAPHEME_RULES,
    STAGE_SENTENCEPIECE,
    STAGE_REPLACE,
    STAGE_STRIP,
    STAGE_PREFIX,
    STAGE_BYTES,
    STAGE_SPLIT,
    STAGE_SCRIPTS,
    STAGE_FIXED_LENGTH
};
enum {
    HAS_CONTEXTUAL = 0x1,
    FORM_COMPOSES = 0x2,
    STRIP_LEFT = 0x4,
    STRIP_RIGHT = 0x8,
    PREFIX_UNLESS_PRESENT = 0x10,
    PREFIX_AT_TEXT_START = 0x20,
    SPACES_COLLAPSE = 0x40,
    ADD_DUMMY_PREFIX = 0x80,
    ADD_DUMMY_SUFFIX = 0x100,
    SPACES_ESCAPED = 0x200
};

/* One step of the normalizer or the pre-tokenizer. A kind uses only the fields that it needs. */
typedef struct {
    uint32_t kind, flags;
    CharMap quick_map;
    const uint8_t *quick_ascii; /* 128 replacements, then 128 bytes whose top bit means contextual */
    uint32_t non_ascii_replacement;
    CharMap properties;      /* by kind: FORM_ fields, GRAPHEME_ flags, or the number of a script */
    const uint32_t *strings; /* each is a length, then characters */
    const uint32_t *content;
    uint32_t length; /* of `content`, or of a fixed-length pre-token */
    Automaton automaton;
    const uint64_t *compositions; /* sorted: first << 42 | second << 21 | result */
    uint32_t composition_count;
    const uint32_t *darts_units; /* a SentencePiece character map: a Darts double-array trie of UTF-8 */
    uint32_t darts_unit_count;
    const uint8_t *replacements;
    Trie user_defined_pieces; /* SentencePiece does not normalize these */
} Stage;

/* Rules over contexts of two classes on each side of a position. A plane holds eight rules, one per bit: it is four
 * tables, one per context position, of one byte per class. A context matches if its four bytes have a bit in common.
 * Class 0 is the edge of the text. */
typedef struct {
    const uint8_t *planes;
    uint32_t plane_count;
} SplitRules;

/* In a table of the class of each 16-bit unit: this unit cannot be copied to the unit buffer as it is, because
 * it is reserved or the normalizer has to see it. */
enum { CLASS_NEEDS_CODE_POINTS = 0x80 };

/* An entry of `mapped_units` is up to MAX_MAPPED_UNITS units, and above them their count, or UNIT_NOT_MAPPED. */
enum { MAX_MAPPED_UNITS = 3, UNIT_NOT_MAPPED = 4 };

/* For kernel/input/direct.h. All are null if the direct path never applies. */
typedef struct {
    const uint64_t
        *mapped_units; /* the normalized form of each unit; null if units that change are CLASS_NEEDS_CODE_POINTS */
    const uint8_t *mapped_ascii; /* 0xFF where `mapped_units` has to be read */
    const uint8_t *classes;      /* of each normalized unit */
} DirectTables;

enum { PAIR_FILTER_MULTIPLIER = 0x61C88647 };

/* Where text can be split into fragments that are encoded separately. compiler/analysis/split_points/ has the proof. */
typedef struct {
    CharMap classes;
    const uint8_t *unit_classes;
    DirectTables direct;
    uint32_t class_count;
    SplitRules boundary_rules;            /* a pre-token always ends here */
    uint32_t repeat_class, repeat_length; /* see `add_repeat_splits`; the length is 0 if there is no such rule */
    SplitRules intra_rules;               /* the pre-token continues, but no token spans the position */
    SplitRules filtered_rules;            /* the same, if `pair_filter` lacks the two characters */
    const uint32_t *pair_filter;          /* a Bloom filter of the adjacent characters in tokens */
    uint32_t pair_filter_bits;
    uint32_t classes_after_intra_split; /* a bit for each class that can follow a split point inside a pre-token */
    bool offsets_depend_on_pre_token;   /* as after a dropped or unknown character in the reference's BPE */

    /* A DFA that accepts the fragments that the first `dfa_stage_count` pre-tokenizer stages leave unchanged. */
    const uint8_t
        *dfa_classes; /* of each unit; the first `dropped_class_count` are delimiters that the pre-tokenizer removes */
    const uint16_t *dfa_transitions; /* [state + class]; the last entry of a row is 1 if the state accepts */
    uint32_t dfa_class_count, dropped_class_count, dfa_start, dfa_stage_count;
    uint32_t dfa_prefix; /* if not 0, all that the other stages do to such a fragment is to prepend this */

    CharMap composed_quick_map; /* the whole normalizer, for a character among context-independent ones */
    uint32_t partition_radius;  /* 0 if the model has no partition points */
} Splitter;

/* See kernel/cache/vocabulary_table.h. `slots` is null if no fragment is known to be one token. */
enum {
    VOCABULARY_KEY_BYTES = 12,
    VOCABULARY_SLOT_BYTES = 16,
    VOCABULARY_LENGTH_SHIFT = 24,
    VOCABULARY_HAS_ID_LIST = 0x800000, /* the id is an index of `id_lists` */
    ID_LIST_WORDS = 8,                 /* up to seven ids, and last their count */
    VOCABULARY_HASH_0 = 0x1E3779B1,
    VOCABULARY_HASH_1 = 0x45EBCA77,
    VOCABULARY_HASH_2 = 0x62B2AE3D,
    VOCABULARY_HASH_MIX = 0x2C1B3C6D
};
typedef struct {
    const uint16_t *displacements;
    const uint8_t *slots;
    const uint32_t *id_lists; /* for the fragments of a profile that have several ids; null if there are none */
    uint32_t bucket_bits, slot_bits;
} VocabularyTable;

/* A perfect hash of UTF-8 words: those of a WordLevel model, or the BPE tokens that only `ignore_merges` gives. */
enum { ENTRY_ID_MASK = NO_ID, ENTRY_REQUIRES_WHOLE_PRE_TOKEN = 1 << ID_BITS };
typedef struct {
    const uint16_t *displacements;
    const uint32_t *slots;       /* offsets in `entry_words` */
    const uint32_t *entry_words; /* each entry is an id with ENTRY_ flags, a length, and the bytes */
    uint64_t multiplier;
    uint32_t bucket_bits, slot_bits, max_key_length;
    bool requires_whole_pre_token;
    const uint8_t *filter; /* for BPE: see `may_be_in_dictionary` */
    uint32_t filter_bits;
} Dictionary;

/* A perfect hash of merges. The hash is one-to-one, so an entry stores only the bits that its slot does not imply.
 * The rank replaces the slot's bits, and the result replaces the `id_bits` zeros at the bottom. */
enum { ASCII_PAIR_WORDS = 3 /* the rank, the result, and the symbol of the first character */ };
typedef struct {
    const uint32_t *buckets;     /* a displacement, and above it a Bloom filter of the bucket's merges */
    const uint32_t *ascii_pairs; /* for each two ASCII characters; null if symbols have affixes */
    const uint64_t *entries;
    uint64_t multiplier;
    uint32_t bucket_bits, slot_bits, id_bits;
} Merges;

/* A symbol beyond the vocabulary, such as a SentencePiece piece of type UNUSED: it takes part in merges, but is split
 * again if it remains. */
typedef struct {
    uint32_t left, right, left_length;
} IntermediateSymbol;

/* Neighbors fall into 32 groups by their adjacent byte. These are the groups that conflict with a character on each
 * side, and the bit of its own group when it is the left or the right neighbor. See kernel/tables/merge_isolation.h. */
typedef struct {
    uint32_t left_conflicts, right_conflicts, left_group_bit, right_group_bit;
} MergeConflictMasks;

enum { MODEL_BPE, MODEL_UNIGRAM, MODEL_WORDPIECE, MODEL_WORD_LEVEL };
enum { CHAR_PROPERTY_SPACE = 1, CHAR_PROPERTY_WORD = 2 };

enum {
    DECODE_JOIN,
    DECODE_REPLACE_TEXT,
    DECODE_REWRITE,
    DECODE_STRIP,
    DECODE_STRIP_OUTPUT,
    DECODE_METASPACE,
    DECODE_WORDPIECE,
    DECODE_SUFFIX,
    DECODE_COLLAPSE_REPEATS,
    DECODE_DROP_EMPTY,
    DECODE_BYTE_FALLBACK,
    DECODE_BYTE_LEVEL,
    DECODE_FUSE,
    DECODE_REPLACE_INVALID_UTF8,
    DECODE_SENTENCEPIECE
};
enum { PIECE_NORMAL = 1, PIECE_UNKNOWN, PIECE_CONTROL, PIECE_USER_DEFINED, PIECE_UNUSED, PIECE_BYTE };
/* Borrowed bytes, usually UTF-8. */
typedef struct {
    const uint8_t *bytes;
    uint32_t length;
} ByteSlice;
typedef struct {
    uint32_t kind, flags;
    ByteSlice pattern, content;
    uint32_t leading_strip_count, trailing_strip_count;
    const Stage *rewrite;
    uint32_t rewrite_count;
} DecodeStage;

typedef struct {
    uint32_t version;
    const Stage *normalizer, *pre_tokenizer;
    uint32_t normalizer_count, pre_tokenizer_count;
    uint32_t stage_kinds; /* a bit for each kind in use, so that a module holds no code for the others */

    /* What the first pre-tokenizer does to a whole text run. */
    uint32_t space_replacement; /* stands for each space; a space itself if there is none */
    uint32_t prefix_flags;
    bool normalizer_replaces_spaces;  /* the normalizer's last stage also replaces spaces with `space_replacement` */
    bool has_text_start_prefix_stage; /* a later stage is a Metaspace with prepend_scheme="first" */

    Splitter splitter;
    VocabularyTable vocabulary_table;
    CharMap char_properties;
    const uint16_t *byte_chars;      /* the byte-level alphabet */
    const int16_t *char_bytes;       /* its inverse, for characters under 0x200 */
    const uint64_t *set_bit_indexes; /* for each byte value, the indexes of its set bits, one per byte */

    uint32_t kind;
    bool is_sentencepiece, byte_level, fuse_unknown, unknown_is_error;
    uint32_t unknown_id;
    const uint32_t *fallback_ids; /* for each byte; null with no byte fallback */
    Dictionary dictionary;

    const uint32_t *byte_symbols; /* four rows of 256, as `symbols` */
    CharMap symbols[4];           /* for a character: plain, with the prefix, with the suffix, with both */

    /* The next three tables are null unless the model is byte-level and has no affix. */

    const uint32_t *isolated_symbols; /* for each 16-bit unit */
    const uint16_t *conflict_indexes; /* for each 16-bit unit, an index of `conflict_masks` */
    const MergeConflictMasks *conflict_masks;
    ByteSlice prefix, suffix;
    Merges merges;
    const IntermediateSymbol *intermediates;

    Trie trie;
    double score_bound; /* the maximum absolute value of any score */
    const double *scores;
    bool score_spans_text;      /* Unigram's cumulative score, and so its rounding, runs through the whole text */
    bool score_spans_pre_token; /* it restarts at each pre-token, but runs across the split points inside one */
    uint32_t max_word_length;

    uint32_t id_count, token_count; /* ids can have gaps */
    const uint32_t *token_text_bounds;
    const uint8_t *token_texts;
    const uint32_t *ids_by_text;
    const uint8_t *piece_types; /* 0 for a gap */

    const DecodeStage *decoder;
    uint32_t decoder_count;
    const uint32_t *overlay;
} Model;
