/* The docstrings of the Tokenizer's methods. The part before "--" is the signature that `inspect` shows. */
#pragma once

// clang-format off
#define OPTIONS_SIGNATURE \
    "add_special_tokens=True, special='match', max_length=None, truncation='longest_first', " \
    "truncation_side='right', pretokenized=False, threads=None)\n--\n\n"

#define DOC_encode "encode($self, text, pair=None, *, " OPTIONS_SIGNATURE \
    "The ids of a text or a pair, as a list. Text is str or UTF-8 bytes.\n\n" \
    ">>> tok.encode('Hello, world')\n[15496, 11, 995]\n\n" \
    "add_special_tokens applies the template. A special token in the text is matched, so pass\n" \
    "special='text' or 'error' for untrusted text. max_length truncates to that many ids, template included."
#define DOC_encode_array "encode_array($self, text, pair=None, *, " OPTIONS_SIGNATURE \
    "As encode(), but a NumPy uint32 array.\n\n>>> tok.encode_array('Hello')\narray([15496], dtype=uint32)"
#define DOC_count "count($self, text, pair=None, *, " OPTIONS_SIGNATURE \
    "The number of ids that encode() would return.\n\n>>> tok.count('Hello, world')\n3"
#define DOC_encode_full "encode_full($self, text, pair=None, *, stride=0, " OPTIONS_SIGNATURE \
    "An Encoding, with tokens, offsets, word ids, masks, and overflow windows.\n\n" \
    ">>> tok.encode_full('Hello, world').offsets\n[(0, 5), (5, 6), (6, 12)]"
#define DOC_encode_batch "encode_batch($self, texts, pairs=None, *, " OPTIONS_SIGNATURE \
    "Encodes a list or an Arrow array on native threads. If texts is a single text, it is paired with each item of pairs.\n\n" \
    ">>> tok.encode_batch(['Hello', 'Hello, world']).tolist()\n[[15496], [15496, 11, 995]]"
#define DOC_encode_padded \
    "encode_padded($self, texts, pairs=None, *, pad_id=None, pad_to=None, pad_multiple=None, pad_side=None, " \
    "pad_type_id=0, type_ids=None, dtype='int64', " OPTIONS_SIGNATURE \
    "A model's input: the arrays input_ids, attention_mask and, where the template has types, token_type_ids.\n" \
    "Rows are as wide as the longest, or pad_to if that is more; only max_length truncates.\n\n" \
    ">>> tok.encode_padded(['Hello', 'Hello, world'], pad_id=0)['attention_mask'].tolist()\n[[1, 0, 0], [1, 1, 1]]"
#define DOC_encode_segments \
    "encode_segments($self, segments, *, add_special_tokens=True, special='text', max_length=None, " \
    "truncation='longest_first', truncation_side='right', threads=None)\n--\n\n" \
    "Encodes (text, trusted) segments as one text. Control tokens come only from the trusted ones.\n\n" \
    ">>> tok.encode_segments([('<|endoftext|>', True), ('<|endoftext|>', False)])\n" \
    "[50256, 27, 91, 437, 1659, 5239, 91, 29]"
#define CHAT_SIGNATURE \
    "($self, messages, tools=None, documents=None, add_generation_prompt=False, continue_final_message=False, *, " \
    "special='text', threads=None, max_length=None, cache_salt=None, chat_template=None, **template_variables)\n--\n\n"
#define DOC_render_chat "render_chat" CHAT_SIGNATURE \
    "Returns the text of a conversation, as apply_chat_template(tokenize=False) of transformers does.\n" \
    "Use encode_chat for ids: the text does not record which characters came from a message."
#define DOC_encode_chat "encode_chat" CHAT_SIGNATURE \
    "Returns the ids of a conversation. Message content yields no control token unless special='match'.\n" \
    "max_length drops the oldest turns. Calls with different values of cache_salt share no memoized ids."
#define DOC_encode_chat_full "encode_chat_full" CHAT_SIGNATURE \
    "Returns a ChatEncoding: the ids of encode_chat, the assistant mask, and the range of each message."
#define DOC_count_chat "count_chat" CHAT_SIGNATURE "Returns len(encode_chat(...)) without building the list."
#define DOC_chunk \
    "chunk($self, text, max_tokens, overlap=0, *, separators=None, add_special_tokens=True, special='match')\n--\n\n" \
    "Chunks that cover the text, each with at most max_tokens ids when encoded separately. They end at a section, paragraph,\n" \
    "sentence or word, or at the first of `separators` that fits, and share up to `overlap` tokens.\n\n" \
    ">>> [chunk.text for chunk in tok.chunk('One two. Three four.', 4)]\n['One two. ', 'Three four.']"
#define DOC_decode "decode($self, ids, skip_special_tokens=True)\n--\n\n" \
    "The text of a list or array of ids. Invalid UTF-8 becomes U+FFFD.\n\n>>> tok.decode([15496, 11, 995])\n'Hello, world'"
#define DOC_decode_bytes "decode_bytes($self, ids, skip_special_tokens=True)\n--\n\n" \
    "As decode(), but bytes, with invalid UTF-8 left as it is.\n\n>>> tok.decode_bytes([447])\nb'\\xe2\\x80'"
#define DOC_decode_batch "decode_batch($self, rows, skip_special_tokens=True)\n--\n\n" \
    "The text of each row.\n\n>>> tok.decode_batch([[15496], [995]])\n['Hello', ' world']"
#define DOC_decode_stream "decode_stream($self, prompt=(), skip_special_tokens=True, *, stop=())\n--\n\n" \
    "A stream that decodes ids as they arrive. It continues from the ids of a prompt, and ends before the first\n" \
    "of the stop strings to be completed.\n\n" \
    ">>> stream = tok.decode_stream()\n>>> stream.step(447), stream.step(247), stream.finish()\n('', '\xE2\x80\x99', '')"
#define DOC_id_to_bytes "id_to_bytes($self, id, skip_special_tokens=True)\n--\n\n" \
    "The bytes that an id adds to the output in the middle of a text.\n\n>>> tok.id_to_bytes(995)\nb' world'"
#define DOC_get_vocab_bytes "get_vocab_bytes($self, skip_special_tokens=True)\n--\n\n" \
    "A new list of id_to_bytes() for each id up to max_token_id.\n\n>>> tok.get_vocab_bytes()[995]\nb' world'"
#define DOC_get_vocab "get_vocab($self, with_added_tokens=True)\n--\n\n" \
    "A new dict from each token to its id.\n\n>>> tok.get_vocab()['Hello']\n15496"
#define DOC_num_special_tokens_to_add "num_special_tokens_to_add($self, pair=False)\n--\n\n" \
    "The number of ids that the template adds.\n\n>>> tok.num_special_tokens_to_add()\n0"
#define DOC_token_to_id "token_to_id($self, token, /)\n--\n\n" \
    "The id of a token, or None.\n\n>>> tok.token_to_id('Hello')\n15496"
#define DOC_id_to_token "id_to_token($self, id, /)\n--\n\n" \
    "The token with an id, or None.\n\n>>> tok.id_to_token(15496)\n'Hello'"
#define DOC_normalize "normalize($self, text, /)\n--\n\n" \
    "The text after the normalizer.\n\n>>> tok.normalize('Hello')\n'Hello'"
#define DOC_derive \
    "A new tokenizer on the same tables, made with no compiler. All its parameters are keywords.\n\n" \
    "added_tokens are strings, or dicts as in a tokenizer.json; keep_added_tokens=False drops the existing ones.\n" \
    "template is a string such as '[CLS] $A [SEP]', a (single, pair) of them, a post_processor as in a\n" \
    "tokenizer.json, or None. cache_bytes bounds the caches of each thread, and isa picks a kernel.\n" \
    "chat_template is the source of a Jinja chat template, a dict of them by name, or None; it needs jinja2.\n\n" \
    ">>> tok.derive(added_tokens=['<tool>'], template='$A <|endoftext|>').encode('<tool>')\n[50257, 50256]"
