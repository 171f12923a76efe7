"""The file formats of a shard: how each is written, and how it is read back."""

from tokc.corpus.formats.base import ShardLayout, ShardReader, ShardWriter
from tokc.corpus.formats.megatron import MegatronReader, MegatronWriter
from tokc.corpus.formats.npy import NpyReader, NpyWriter
from tokc.corpus.formats.parquet import ParquetReader, ParquetWriter

__all__ = ["READERS", "WRITERS", "ShardLayout", "ShardReader", "ShardWriter"]

WRITERS: dict[str, type[ShardWriter]] = {"megatron": MegatronWriter, "npy": NpyWriter, "parquet": ParquetWriter}
READERS: dict[str, type[ShardReader]] = {"megatron": MegatronReader, "npy": NpyReader, "parquet": ParquetReader}
