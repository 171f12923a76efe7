/* The functions of decode.c that stream.c uses. */
#pragma once
#include "python/binding.h"

#include "engine/decoder.h"

/* Decodes one id or an iterable of them, without flushing the decoder's stages. The ids before an invalid one are
 * decoded. */
bool decode_id_or_ids(const DecodeCall *call, PyObject *ids);

/* Raises the failure, if there is one. */
bool check_decode_failure(const Tokenizer *tokenizer, Failure failure);
