typedef enum {
    TOKC_OK,
    TOKC_BUFFER_TOO_SMALL,
    TOKC_NO_MEMORY,
    TOKC_INVALID_ARGUMENT,
    TOKC_INVALID_UTF8,
    TOKC_INVALID_ID,
    TOKC_TOO_LONG,
    TOKC_SPECIAL_TOKEN,
    TOKC_NO_UNKNOWN_TOKEN,
    TOKC_CANNOT_TRUNCATE,
    TOKC_NO_SUCH_KERNEL,
    TOKC_NOT_EXACT
} tokc_status;

typedef struct {
    const char *data;
    size_t length;
} tokc_text;

/* How a control token in the text is encoded. */
typedef enum { TOKC_SPECIAL_MATCH, TOKC_SPECIAL_TEXT, TOKC_SPECIAL_ERROR } tokc_special;

typedef enum { TOKC_LONGEST_FIRST, TOKC_ONLY_FIRST, TOKC_ONLY_SECOND } tokc_truncation;

/* All zeros are the defaults. */
typedef struct {
    size_t max_length; /* truncate to this many ids, template included; 0 for no limit */
    size_t threads;    /* for batches and long texts; 0 and 1 start no thread, and SIZE_MAX uses all usable cores */
    tokc_special special;
    tokc_truncation truncation;
    bool truncate_left;
    bool omit_template; /* add_special_tokens=False in Python */
} tokc_options;

typedef enum {
    TOKC_KEEP_SPECIAL_TOKENS = 1,
    TOKC_RAW_BYTES = 2 /* leave invalid UTF-8 as it is; by default it becomes U+FFFD */
} tokc_decode_flag;

typedef struct {
    size_t row;
    size_t position; /* the byte offset of invalid UTF-8, character offset of a special token, or index of an id */
    bool in_pair;    /* the failure is in the row's second text */
} tokc_place;
