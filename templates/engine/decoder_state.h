/* The decoder's part of a workspace. */
#pragma once
#include "engine/memory.h"

/* The state of one stage of the decoder. */
typedef struct {
    ByteList pending; /* input that a later token can still change */
    ByteList output;
    size_t stripped_count;   /* DECODE_STRIP_OUTPUT: the copies of its pattern removed so far */
    size_t prompt_length;    /* DECODE_BYTE_FALLBACK: the bytes of `pending` that are whole characters of a prompt */
    bool is_started;         /* it has received a token */
    bool is_past_text_start; /* it no longer strips the start of the text */
} DecodeState;

/* What an id decodes to. `size` is the length plus one, or 0 if that is not known. */
enum { SHORT_DECODED_BYTES = 15 };
typedef struct {
    uint8_t bytes[SHORT_DECODED_BYTES], size;
} DecodedToken;

typedef enum {
    OUTPUT_TEXT,
    OUTPUT_BYTES,      /* invalid UTF-8 is left as it is */
    OUTPUT_TOKEN_BYTES /* likewise, and as if other tokens came before and after */
} DecodeMode;

typedef struct {
    DecodeState stages[MAX_DECODE_STAGES];
    /* The last id that the overlay overrides. Its text depends on the call, so DecodeCache cannot hold it. */
    DecodedToken overridden_token;
    uint32_t overridden_id;
    ByteList output;
    DecodeMode mode;
} Decoder;

/* The decoded text of the ids seen so far, indexed by id. Longer texts follow the entries in the same mapping. */
typedef struct {
    DecodedToken *entries;
    size_t long_bytes;
} DecodeCache;
