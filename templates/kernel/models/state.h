/* The models' part of a workspace. */
#pragma once
#include "engine/text.h"

/* The pre-tokenizer's output, and the model's input. */
typedef struct {
    uint32_t text_offset, length;      /* in `ModelScratch.text` */
    uint32_t first_token, token_count; /* in `ModelScratch.tokens` */
    bool is_whole;                     /* neither end is a split point inside a pre-token */
    bool is_cacheable;                 /* its tokens depend only on its text */
    union {
        struct {
            uint32_t first_symbol, symbol_count; /* in `BpeScratch.symbols` */
            uint32_t id;                         /* if the dictionary has it, or else NO_ID */
        } bpe;
        double margin; /* Unigram: by how much its best path beats every other */
    };
} PreToken;

typedef struct {
    uint32_t id, start, end; /* the range is in characters of its pre-token */
} Token;

/* The state of one pre-token in merge_lanes.h. */
typedef struct {
    uint64_t live_mask;                   /* a bit for each position that has a symbol or a separator */
    uint32_t first_index, first_position; /* of its first symbol */
    uint32_t next_merge;                  /* `rank | position` of its next merge */
} Lane;

/* A pair of symbols whose merge is being fetched. `index` is that of its left symbol. */
typedef struct {
    uint64_t hash;
    uint32_t index, slot;
} PairQuery;

typedef struct {
    U32List symbols, widths;
    U32List ranks, results;       /* of the pair that each symbol starts */
    LIST(Span) unranked;          /* the ranges of `ranks` and `results` that are not filled yet */
    U32List symbol_index_by_char; /* for each character of the batch, an index of `symbols` */
    LIST(PairQuery) pair_queries;
    U32List window; /* the symbols, links and merge results of merge_long.h */
    LIST(uint64_t) tournament;
} BpeScratch;

/* A trie walk that began at `start`, is at `node`, and tries `child` next. */
typedef struct {
    uint32_t start, node, child;
} LatticeCursor;

typedef struct {
    double score;
    uint32_t start, node, length, next;
} LatticeEdge;

typedef struct {
    double score, second_score; /* of the best path to here, and of the best with another last edge */
    uint32_t start, node;       /* of the best path's last edge */
} LatticePoint;

typedef struct {
    LIST(LatticeCursor) cursors;
    LIST(LatticeEdge) edges;
    LIST(LatticePoint) points;
    U32List path;
    LIST(uint16_t) piece_lengths;
} UnigramScratch;

/* A trie walk that has read from `start` to `index`. The longest piece so far ends at `match_end`. */
typedef struct {
    uint32_t node, child, index, start, match_end;
} PieceCursor;

typedef struct {
    uint32_t node, end;
} PieceMatch;

typedef struct {
    LIST(PreToken) pre_tokens;
    TextBuffer text; /* the characters of `pre_tokens`, each followed by a zero */
    LIST(Token) tokens;

    ByteList utf8;
    U32List codes; /* `text` in the alphabet of the model's trie */
    BpeScratch bpe;
    UnigramScratch unigram;
    struct {
        LIST(PieceCursor) cursors;
        LIST(PieceMatch) matches;
    } wordpiece;
} ModelScratch;
