"""Which code points to probe the reference with.

Three quarters of the code space is whole planes of unassigned or private-use code points. Unicode gives all of those in
a plane the same properties, so only the first is probed.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray

SURROGATES = range(0xD800, 0xE000)
# Planes 4 to 16, without the noncharacters that end each, or the tags and variation selectors that start plane 14.
UNIFORM_RANGES = [range((plane << 16) + 0x1000 * (plane == 14), (plane << 16) + 0xFFFE) for plane in range(4, 17)]


@cache
def list_probe_chars() -> IntArray:
    """Returns every Unicode scalar value, in order, but only the first of each of UNIFORM_RANGES."""
    is_probed = np.ones(CODE_POINT_COUNT, np.bool_)
    is_probed[SURROGATES.start : SURROGATES.stop] = False
    for chars in UNIFORM_RANGES:
        is_probed[chars.start + 1 : chars.stop] = False
    return np.flatnonzero(is_probed)


def fill_uniform_ranges[T: np.generic](values: NDArray[T]) -> NDArray[T]:
    """Copies the value of the first code point of each of UNIFORM_RANGES to the others, in place."""
    for chars in UNIFORM_RANGES:
        values[chars.start : chars.stop] = values[chars.start]
    return values
