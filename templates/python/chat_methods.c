/* The chat methods of Tokenizer as one translation unit. */
#include "python/chat/encoder.c"
#include "python/chat/memo.c"
#include "python/chat/methods.c"
#include "python/chat/result.c"
#include "python/chat/segments.c"
#include "python/chat/state.c"
