"""The tables of the direct path, which normalize and classify text while it is transcoded to 16-bit code units."""

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.composed_normalizer import (
    CONTEXT_DEPENDENT,
    IS_RESERVED_UNIT,
    UNITS,
    ComposedNormalizer,
)
from tokc.compiler.unicode.charsets import BoolArray, IntArray, to_code_points


def build_unit_classes(classes: IntArray, needs_code_points: BoolArray = IS_RESERVED_UNIT) -> NDArray[np.uint8]:
    """`classes` has the mask class of each code point, and `needs_code_points` is indexed by code unit."""
    return np.where(needs_code_points, C.CLASS_NEEDS_CODE_POINTS, classes[UNITS]).astype(np.uint8)


def build_direct_tables(normalizer: ComposedNormalizer, classes: IntArray) -> Struct:
    normalized = _normalize_units(normalizer)
    needs_code_points = normalized[:, -1] == C.UNIT_NOT_MAPPED
    single_units = np.where(normalized[:, -1] == 1, normalized[:, 0].astype(np.int64), -1)
    is_changed = single_units != UNITS
    if needs_code_points[ord(" ")]:
        return {}
    # A normalizer that changes no ASCII seldom changes anything, so the units that it changes are
    # CLASS_NEEDS_CODE_POINTS.
    if not (is_changed & ~needs_code_points)[:128].any():
        return {"classes": build_unit_classes(classes, is_changed)}
    return {
        "mapped_units": normalized.view(np.uint64).ravel(),
        "mapped_ascii": np.where((single_units >= 0) & (single_units < 128), single_units, 0xFF)[:128].astype(np.uint8),
        "classes": build_unit_classes(classes),
    }


def _normalize_units(normalizer: ComposedNormalizer) -> NDArray[np.uint16]:
    """Returns a row for each code unit: its normalized units, zero-padded, and then their count."""
    rows = np.zeros((len(UNITS), C.MAX_MAPPED_UNITS + 1), np.uint16)
    rows[:, -1] = C.UNIT_NOT_MAPPED
    # A flagged entry leaves high bits in the output, so this comparison excludes it too.
    outputs = UNITS ^ normalizer.quick_entries[UNITS]
    is_single = (outputs < ord(CONTEXT_DEPENDENT)) & ~IS_RESERVED_UNIT
    rows[is_single, 0], rows[is_single, -1] = outputs[is_single], 1
    max_length = C.MAX_MAPPED_UNITS
    results = {
        unit: result.ljust(max_length, "\0") + chr(len(result))
        for unit, result in normalizer.flagged_results.items()
        if len(result) <= max_length and max(result or " ") < CONTEXT_DEPENDENT
    }
    rows[list(results)] = to_code_points("".join(results.values())).reshape(-1, max_length + 1)
    return rows
