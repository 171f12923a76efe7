"""`CharMap`: a two-level table with a value for every code point, in which equal blocks are stored once."""

import numpy as np

from tokc.compiler.c_layout import C, Struct
from tokc.compiler.unicode.charsets import IntArray, assign_row_ids, find_first_indices


def build_char_map(values: IntArray) -> Struct:
    blocks = values.astype(np.uint32).reshape(-1, 1 << C.CHAR_BLOCK_BITS)
    # Most blocks repeat the previous one, and need not be hashed.
    starts_run = np.concatenate([[True], (blocks[1:] != blocks[:-1]).any(axis=1)])
    run_blocks = blocks[starts_run]
    block_indices = assign_row_ids(run_blocks)
    return {
        "blocks": block_indices[starts_run.cumsum() - 1].astype(np.uint16),
        "values": run_blocks[find_first_indices(block_indices)].ravel(),
    }
