/* Compares the library with the reference's recorded results, through its public functions. */
#include "library/public.h"

/* compiler/packaging/c_library.py writes the cases contiguously. Each is followed by its text and its decoded text,
 * padded with zeros to a multiple of four bytes. */
typedef struct {
    uint32_t text_length, decoded_length, id_count;
    uint32_t ids[];
} RecordedCase;
_Static_assert(sizeof(RecordedCase) == 12, "compiler/packaging/c_library.py writes this many bytes");

extern const uint8_t recorded_cases[], recorded_cases_end[];

static tokc_text get_case_text(const RecordedCase *recorded) {
    return (tokc_text){(const char *)(recorded->ids + recorded->id_count), recorded->text_length};
}

static const RecordedCase *get_next_case(const RecordedCase *recorded) {
    return (const RecordedCase *)(recorded->ids + recorded->id_count +
                                  (recorded->text_length + recorded->decoded_length + 3) / 4);
}

static tokc_status check_case(PublicWorkspace *workspace, const RecordedCase *recorded) {
    size_t id_bytes = recorded->id_count * sizeof(uint32_t), count, length;
    void *buffer = malloc(max_size(id_bytes, recorded->decoded_length) + 1);
    if (!buffer) return TOKC_NO_MEMORY;
    tokc_text text = get_case_text(recorded);
    /* The recorded ids match control tokens, which some models do only in a trusted segment. */
    tokc_status status =
        PUBLIC(encode_segments)(workspace, &(tokc_segment){text, true}, 1, NULL, buffer, recorded->id_count, &count);
    bool is_exact = !status && count == recorded->id_count && !memcmp(buffer, recorded->ids, id_bytes);
    if (is_exact)
        status =
            PUBLIC(decode)(workspace, recorded->ids, recorded->id_count, 0, buffer, recorded->decoded_length, &length);
    is_exact =
        is_exact && !status && length == recorded->decoded_length && !memcmp(buffer, text.data + text.length, length);
    free(buffer);
    return is_exact || status == TOKC_NO_MEMORY ? status : TOKC_NOT_EXACT;
}

static tokc_status check_kernel(const char *isa, tokc_text *text) {
    PublicWorkspace *workspace;
    tokc_status status = PUBLIC(workspace_new)(0, isa, &workspace);
    const RecordedCase *recorded = (const RecordedCase *)recorded_cases;
    for (; !status && (uintptr_t)recorded < (uintptr_t)recorded_cases_end; recorded = get_next_case(recorded))
        if ((status = check_case(workspace, recorded)) && text) *text = get_case_text(recorded);
    PUBLIC(workspace_free)(workspace);
    return status;
}

tokc_status PUBLIC(self_check)(tokc_text *text) {
    const Kernel *kernels[MAX_KERNELS];
    list_kernels(kernels);
    tokc_status status = TOKC_OK;
    for (const Kernel **kernel = kernels; *kernel && !status; kernel++) status = check_kernel((*kernel)->name, text);
    return status;
}
