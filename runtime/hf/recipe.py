"""A `BatchEncoding` pickled by an earlier release names `Recipe`, which had the fields of `RowEncoder` and others."""

from tokc.hf.encodings import RowEncoder

Recipe = RowEncoder
