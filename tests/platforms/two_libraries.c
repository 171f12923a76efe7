/* Links two tokenizers into one program, and exits with 0 if both pass their self-checks. */
#include "tokc_small_unigram.h"
#include "tokc_small_wordpiece.h"

int main(void) { return tokc_small_unigram_self_check(NULL) || tokc_small_wordpiece_self_check(NULL); }
