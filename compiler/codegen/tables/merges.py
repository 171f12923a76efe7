"""`Merges`: a perfect hash table from a pair of BPE symbols to the rank and result of their merge."""

from itertools import product

import numpy as np

from tokc.compiler.c_layout import Struct
from tokc.compiler.codegen.tables.perfect_hash import HashArray, find_perfect_hash
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.unicode.charsets import IntArray

_MAX_ID_BITS = 21


def build_merge_table(merges: IntArray, symbol_count: int, ascii_symbols: IntArray | None) -> Struct:
    """`merges` has rows of (left, right, result, rank), and `ascii_symbols` the symbol of each ASCII character.

    The multiplier is an odd number shifted left by `id_bits`, so the hash is injective and ends in `id_bits` zeros. An
    entry is its key's hash with the result in those zeros, and with the rank in the bits that the slot index implies.
    """
    # The maximum value of a field means "none", so each field must hold one value more than it needs.
    id_bits = max(1, symbol_count.bit_length())
    if id_bits > _MAX_ID_BITS:
        raise UnsupportedTokenizerError("model", f"it has over {(1 << _MAX_ID_BITS) - 1:,} pieces and characters")
    lefts, rights, results = merges[:, :3].astype(np.uint64).T
    ranks = np.unique(merges[:, 3], return_inverse=True)[1].astype(np.uint64)
    keys = lefts << np.uint64(id_bits) | rights
    hot_keys = np.argsort(ranks, kind="stable")[: len(keys) // 10]
    table = find_perfect_hash(
        lambda multiplier: keys * np.uint64(multiplier), len(keys), "model.merges", zero_bits=id_bits, hot_keys=hot_keys
    )
    no_rank = (1 << table.slot_bits) - 1
    rank_shift = np.uint64(64 - table.bucket_bits - table.slot_bits)
    rank_mask = np.uint64(no_rank) << rank_shift
    entries = np.full(1 << table.slot_bits, rank_mask, np.uint64)
    entries[table.slots] = table.hashes & ~rank_mask | ranks << rank_shift | results
    buckets = table.displacements.astype(np.uint32)
    filter_bits = (1 << (table.hashes >> rank_shift & 15)).astype(np.uint32)
    np.bitwise_or.at(buckets, table.hashes >> np.uint64(64 - table.bucket_bits), filter_bits << 16)
    return {
        **table.parameters,
        "buckets": buckets,
        "entries": entries,
        "id_bits": id_bits,
        **_build_ascii_pairs(merges, ranks, ascii_symbols, no_rank),
    }


def _build_ascii_pairs(merges: IntArray, ranks: HashArray, symbols: IntArray | None, no_rank: int) -> Struct:
    """Returns a dense table of the merges of two ASCII characters. The kernel reads one word past a row."""
    if symbols is None:
        return {}
    is_ascii = np.isin(merges[:, :2], symbols).all(axis=1)
    ascii_merges = {
        (left, right): (rank, result)
        for (left, right, result, _), rank in zip(merges[is_ascii].tolist(), ranks[is_ascii].tolist(), strict=True)
    }
    rows = [(*ascii_merges.get(pair, (no_rank, 0)), pair[0]) for pair in product(symbols.tolist(), repeat=2)]
    return {"ascii_pairs": np.append(rows, 0).astype(np.uint32)}
