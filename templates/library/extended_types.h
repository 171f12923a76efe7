/* The `word` and `sequence` of a token that the template added. */
enum { TOKC_NO_INDEX = -1 };

typedef struct {
    uint32_t id, type_id;
    size_t start, end; /* byte offsets in its own text; both are 0 for a token of the template */
    int64_t word;      /* the index of its pre-token */
    int32_t sequence;  /* 0 for the text, 1 for the pair */
} tokc_token;

typedef struct {
    tokc_text text;
    bool is_trusted; /* it may yield control tokens */
} tokc_segment;

typedef enum { TOKC_PAD_DEFAULT, TOKC_PAD_RIGHT, TOKC_PAD_LEFT } tokc_pad_side;

/* All zeros are the defaults. */
typedef struct {
    size_t min_width;
    size_t multiple;    /* the width is rounded up to this */
    tokc_pad_side side; /* the default is the model's */
    bool has_pad_id;    /* if false, the model's pad token is used */
    uint32_t pad_id, pad_type_id;
    bool is_32_bit; /* the arrays hold int32_t; by default they hold int64_t */
} tokc_padding;

/* Row-major arrays. `type_ids` may be NULL. */
typedef struct {
    void *ids, *attention_mask, *type_ids;
    size_t capacity; /* of each, in elements */
} tokc_padded;

typedef enum {
    TOKC_ROLE_BOS,
    TOKC_ROLE_EOS,
    TOKC_ROLE_PAD,
    TOKC_ROLE_UNK,
    TOKC_ROLE_SEP,
    TOKC_ROLE_CLS,
    TOKC_ROLE_MASK
} tokc_role;
