"""Encode a corpus into shards of token ids, and read them back. Needs the `corpus` extra.

>>> tokc.corpus.encode(tokc.load("gpt2"), "data/*.jsonl.zst", "shards", separator="<|endoftext|>")
>>> tokc.corpus.Shards("shards")[0]
array([15496,    11,   995,    13, 50256], dtype=uint16)
"""

from tokc.corpus.errors import BadRecordError, ChangedError, CorpusError
from tokc.corpus.job import count, encode
from tokc.corpus.manifest import InputRange, Shard, Summary
from tokc.corpus.merging import merge
from tokc.corpus.reader import Shards

__all__ = [
    "BadRecordError",
    "ChangedError",
    "CorpusError",
    "InputRange",
    "Shard",
    "Shards",
    "Summary",
    "count",
    "encode",
    "merge",
]
