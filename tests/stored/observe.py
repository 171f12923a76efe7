"""Loads each pickle in a directory, and prints the results of calls on it as JSON: `python observe.py DIRECTORY`.

The release that wrote a pickle records the same results for the live object, so equal output means that the
pickle loads with all its data. Only documented attributes are read, so this file runs on every release.
"""

import json
import pickle
import sys
import traceback
from pathlib import Path

TEXT = "The quick fox isn't naïve: 東京 <s> [NEW] 12345 😀"
PAIR = "A second, shorter text."
ENCODING_FIELDS = ("ids", "tokens", "offsets", "word_ids", "type_ids", "attention_mask", "special_tokens_mask")


def observe_tokenizer(tokenizer):
    ids = tokenizer.encode(TEXT)
    return {
        "name": tokenizer.name,
        "fingerprint": tokenizer.fingerprint,
        "ids": ids,
        "text": tokenizer.decode(ids),
        "pair": observe_encoding(tokenizer.encode_full(TEXT, PAIR)),
    }


def observe_encoding(encoding):
    fields = {name: getattr(encoding, name) for name in ENCODING_FIELDS}
    return fields | {"overflowing": [observe_encoding(window) for window in encoding.overflowing]}


def observe_transformers(tokenizer):
    import tokc.hf

    batch = tokenizer([TEXT, PAIR], padding=True)
    return {
        "class": type(tokenizer).__name__,
        "fingerprint": tokc.hf.compiled(tokenizer).fingerprint,
        "batch": observe_batch(batch),
        "text": tokenizer.decode(batch["input_ids"][0]),
    }


def observe_batch(batch):
    return {"columns": dict(batch), "encodings": [observe_encoding(row) for row in batch.encodings]}


def observe_tiktoken(encoding):
    ids = encoding.encode(f"{TEXT}<|end|>", allowed_special="all")
    return {"name": encoding.name, "ids": ids, "text": encoding.decode(ids), "n_vocab": encoding.n_vocab}


def observe_sentencepiece(processor):
    ids = processor.encode(TEXT)
    return {
        "ids": ids,
        "pieces": processor.encode(TEXT, out_type=str),
        "text": processor.decode(ids),
        "score": processor.get_score(ids[1]),
    }


def observe_shards(shards):
    return [document.tolist() for document in shards]


def observe_value(name, value):
    """`name` is a pickle's file stem, whose first word says what `value` is."""
    return json.loads(json.dumps(globals()[f"observe_{name.partition('-')[0]}"](value)))


def observe_file(path):
    try:
        return observe_value(path.stem, pickle.loads(path.read_bytes()))
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    print(json.dumps({path.stem: observe_file(path) for path in sorted(Path(sys.argv[1]).glob("*.pickle"))}))
