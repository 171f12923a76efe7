/* Prints the ids of each text on standard input. A zero byte, or the end of the input, ends a text.
 *
 *     tokc compile examples/tokenizer.json --name demo --c-library lib
 *     cc examples/c/encode.c -Ilib lib/libtokc_demo.a -pthread -o encode
 *     printf 'Hello, world.' | ./encode
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>

#include "tokc_demo.h"

static void check_status(tokc_status status) {
    if (status == TOKC_OK) return;
    fprintf(stderr, "%s\n", tokc_demo_status_message(status));
    exit(1);
}

int main(void) {
    /* A cross-compiled library has never run before, so check it once on this machine. */
    check_status(tokc_demo_self_check(NULL));

    tokc_demo_workspace *workspace;
    check_status(tokc_demo_workspace_new(0, NULL, &workspace));
    fprintf(stderr, "kernel: %s\n", tokc_demo_isa(workspace));

    char *input = NULL;
    uint32_t *ids = NULL;
    size_t input_capacity = 0, capacity = 0, count;
    for (ssize_t length; (length = getdelim(&input, &input_capacity, 0, stdin)) > 0;) {
        tokc_text text = {input, (size_t)length - (input[length - 1] == 0)};
        tokc_status status = tokc_demo_encode(workspace, text, NULL, NULL, ids, capacity, &count);
        if (status == TOKC_BUFFER_TOO_SMALL) {
            capacity = 2 * count;
            if (!(ids = realloc(ids, capacity * sizeof *ids))) check_status(TOKC_NO_MEMORY);
            status = tokc_demo_encode(workspace, text, NULL, NULL, ids, capacity, &count);
        }
        check_status(status);
        for (size_t index = 0; index < count; index++) printf(index ? " %u" : "%u", ids[index]);
        putchar('\n');
    }
    free(input);
    free(ids);
    tokc_demo_workspace_free(workspace);
    return 0;
}
