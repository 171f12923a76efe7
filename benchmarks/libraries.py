"""The fastest calls of each library. `load_LIBRARY` returns them by name, and omits those that the library lacks.

    array(text)            ids in any form          ids(result) lists them, outside the timer
    list(text)             list[int]
    batch(texts)           ids in any form          rows(result) lists them, outside the timer
    decode(list[int])      str
    rerank(query, texts)   padded int64 input_ids and attention_mask, 512 tokens at most
    offsets(text)          list of (start, end) in characters
    bind_template(template, variables)  more calls: chat(request) to list[int], and perhaps render(request) to str

No template tokens are added, except in rerank. Truncation and padding stored in a file are switched off.
"""

from functools import partial
from itertools import accumulate, chain, pairwise

MAX_LENGTH = 512


def load_tokc(name, threads):
    import tokc

    tokenizer = tokc.load(name)

    def encode_rerank_input(query, texts):
        batch = tokenizer.encode_padded([query] * len(texts), texts, max_length=MAX_LENGTH, pad_id=0, threads=threads)
        return batch["input_ids"], batch["attention_mask"]

    def bind_template(template, variables):
        encode = partial(tokenizer.derive(chat_template=template).encode_chat, add_generation_prompt=True, **variables)
        return {"chat": lambda request: encode(**request, threads=threads)}

    return {
        "bind_template": bind_template,
        "array": lambda text: tokenizer.encode_array(text, add_special_tokens=False),
        "ids": lambda result: result.tolist(),
        "list": lambda text: tokenizer.encode(text, add_special_tokens=False),
        "batch": lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False, threads=threads),
        "rows": lambda result: _split_rows(result.ids.tolist(), result.bounds.tolist()),
        "decode": lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
        "rerank": encode_rerank_input,
        "offsets": lambda text: tokenizer.encode_full(text, add_special_tokens=False).offsets,
    }


def load_transformers(path, threads):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=path)

    def bind_template(template, variables):
        apply = partial(tokenizer.apply_chat_template, chat_template=template, add_generation_prompt=True, **variables)
        return {
            "chat": lambda request: apply(request["messages"], tools=request.get("tools"), return_dict=False),
            "render": lambda request: apply(request["messages"], tools=request.get("tools"), tokenize=False),
        }

    return {"list": lambda text: tokenizer.encode(text, add_special_tokens=False), "bind_template": bind_template}


def load_tokenizers(path, threads):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def encode_rerank_input(query, texts):
        import numpy as np

        tokenizer.enable_truncation(MAX_LENGTH)
        tokenizer.enable_padding()
        rows = tokenizer.encode_batch_fast([(query, text) for text in texts])
        return np.array([encoding.ids for encoding in rows]), np.array([encoding.attention_mask for encoding in rows])

    return {
        "array": lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0],
        "ids": lambda result: result.ids,
        "list": lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids,
        "batch": lambda texts: tokenizer.encode_batch_fast(texts, add_special_tokens=False),
        "rows": lambda result: [encoding.ids for encoding in result],
        "decode": lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
        "rerank": encode_rerank_input,
        "offsets": lambda text: tokenizer.encode(text, add_special_tokens=False).offsets,
    }


def load_tokenizers_1(path, threads):
    import tokenizers

    tokenizers.set_max_threads(threads)
    spec = tokenizers.Tokenizer.from_file(path)
    spec.padding = spec.truncation = None
    tokenizer = spec.compile()
    options = {"padding": tokenizers.Padding(), "truncation": tokenizers.Truncation(MAX_LENGTH)}

    def encode_rerank_input(query, texts):
        import numpy as np

        rows = tokenizer.encode_batch([(query, text) for text in texts], **options)
        return (
            np.stack([np.from_dlpack(encoding.ids_dlpack) for encoding in rows]),
            np.stack([np.from_dlpack(encoding.attention_mask_dlpack) for encoding in rows]),
        )

    return {
        "array": lambda text: tokenizer.encode(text, add_special_tokens=False),
        "ids": lambda result: result.ids,
        "list": lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        "batch": lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
        "rows": lambda result: [encoding.ids for encoding in result],
        "decode": lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
        "rerank": encode_rerank_input,
    }


def load_sentencepiece(path, threads):
    from sentencepiece import SentencePieceProcessor

    tokenizer = SentencePieceProcessor(path)
    return {
        "array": tokenizer.encode_as_numpy,
        "ids": lambda result: result.tolist(),
        "list": tokenizer.encode,
        "batch": lambda texts: tokenizer.encode_as_numpy(texts, num_threads=threads),
        "rows": lambda result: [row.tolist() for row in result],
        "decode": tokenizer.decode,
        "offsets": lambda text: tokenizer.encode_as_offset_mapping(text)["offsets"],
    }


def load_gigatoken(path, threads):
    from gigatoken import Tokenizer

    tokenizer = (Tokenizer.from_sentencepiece(path) if path.endswith(".model") else Tokenizer(path)).backend
    return {
        "array": lambda text: tokenizer.encode(text),
        "ids": lambda result: result.tolist(),
        "list": lambda text: tokenizer.encode(text).tolist(),
        "batch": lambda texts: tokenizer.encode_batch(texts, parallel=threads > 1),
        "rows": lambda result: result.to_list(),
        "decode": lambda ids: tokenizer.decode(ids).decode(errors="replace"),
    }


def load_fastokens(path, threads):
    from fastokens import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return _make_flat_batch_calls(tokenizer)


def load_tokie(path, threads):
    from tokie import Tokenizer

    tokenizer = Tokenizer.from_json(path)

    def encode_rerank_input(query, texts):
        import numpy as np

        tokenizer.enable_truncation(MAX_LENGTH)
        rows = [tokenizer.encode_pair(query, text).ids for text in texts]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.fromiter(chain.from_iterable(rows), np.int64)
        return ids, mask.astype(np.int64)

    return {
        "rerank": encode_rerank_input,
        "array": lambda text: tokenizer.encode(text, add_special_tokens=False),
        "ids": lambda result: list(result.ids),
        "list": lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        "batch": lambda texts: tokenizer.encode_batch_flat(texts, add_special_tokens=False),
        "rows": lambda result: _split_rows(result[0].tolist(), [0, *accumulate(result[1].tolist())]),
        "decode": lambda ids: tokenizer.decode(ids),
    }


def load_snaptokens(path, threads):
    from snaptokens import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return _make_flat_batch_calls(tokenizer)


def load_splintr(path, threads):
    from splintr import from_json

    tokenizer = from_json(path)
    with_template, without_template = tokenizer.encode("a"), tokenizer.encode_raw("a")
    prefix_length = with_template.index(without_template[0])
    suffix_length = len(with_template) - len(without_template) - prefix_length

    def strip_template(ids):
        """The flat calls always add the template, which is removed outside the timer."""
        return ids[prefix_length : len(ids) - suffix_length]

    return {
        "array": lambda text: tokenizer.encode_flat(text),
        "ids": lambda result: strip_template(memoryview(result).cast("I").tolist()),
        "list": lambda text: tokenizer.encode_raw(text),
        "batch": tokenizer.encode_batch_flat,
        "rows": lambda result: map(strip_template, _split_flat_buffers(result)),
        "decode": lambda ids: tokenizer.decode_with_special(ids),
    }


def load_nanotoken(path, threads):
    from nanotoken import Tokenizer

    wrapper = Tokenizer(path)
    tokenizer = wrapper._backend
    return {
        "array": lambda text: tokenizer.encode(text, False),
        "ids": lambda result: result.tolist(),
        "list": lambda text: tokenizer.encode(text, False).tolist(),
        "batch": lambda texts: wrapper.encode_batch(texts, add_special_tokens=False, parallel=threads > 1),
        "rows": lambda result: result.to_list(),
        "decode": lambda ids: tokenizer.decode(ids),
    }


def load_baseten(path, threads):
    from basetenkenizer import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return {
        "array": lambda text: tokenizer.encode(text),
        "ids": lambda result: list(result.ids),
        "list": lambda text: tokenizer.encode(text).ids,
        "batch": tokenizer.encode_batch,
        "rows": lambda result: [encoding.ids for encoding in result],
        "decode": lambda ids: tokenizer.decode(ids),
    }


def load_kitoken(path, threads):
    from kitoken import Kitoken

    from_sentencepiece = path.endswith(".model")
    tokenizer = (Kitoken.from_sentencepiece_file if from_sentencepiece else Kitoken.from_tokenizers_file)(path)
    return {
        "array": lambda text: tokenizer.encode(text, not from_sentencepiece),
        "ids": list,
        "list": lambda text: tokenizer.encode(text, not from_sentencepiece),
        "decode": lambda ids: tokenizer.decode(ids, True).decode(errors="replace"),
    }


def load_iree(path, threads):
    from iree.tokenizer import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return {
        "array": tokenizer.encode_to_array,
        "ids": lambda result: result.tolist(),
        "list": tokenizer.encode,
        "decode": tokenizer.decode,
    }


def _make_flat_batch_calls(tokenizer):
    """For fastokens and snaptokens, which have the same interface."""
    return {
        "array": lambda text: tokenizer.encode(text),
        "ids": lambda result: list(result.ids),
        "list": lambda text: tokenizer.encode(text).ids,
        "batch": tokenizer.encode_batch_flat,
        "rows": _split_flat_buffers,
        "decode": lambda ids: tokenizer.decode(ids),
    }


def _split_rows(flat, bounds):
    return [flat[start:stop] for start, stop in pairwise(bounds)]


def _split_flat_buffers(buffers):
    """From a buffer of uint32 ids and a buffer of uint64 row offsets."""
    return _split_rows(memoryview(buffers[0]).cast("I").tolist(), memoryview(buffers[1]).cast("Q").tolist())
