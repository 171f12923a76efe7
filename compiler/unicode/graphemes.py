"""The properties by which the Precompiled normalizer groups characters into grapheme clusters (Unicode's UAX #29).

That normalizer replaces a cluster of under 6 bytes as a whole, and a longer one character by character. The probe is a
character map that maps every input to "X", so the number of X's in the output shows where the clusters end.
"""

from functools import cache

import numpy as np
from tokenizers import normalizers

from tokc.compiler.c_layout import C
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray, to_code_points, to_text
from tokc.compiler.unicode.probing import list_probe_chars

_ACCENT, _PICTOGRAPH, _JOINER, _CONSONANT, _LINKER = "\u0301", "\u00a9", "\u200d", "\u0915", "\u094d"
_HANGUL_LEADING, _HANGUL_VOWEL, _HANGUL_TRAILING = "\u1100", "\u1161", "\u11a8"
# A key cannot contain NUL, LF separates the probes, and CR would form a cluster with that LF.
_UNPROBED_CONTROLS = (0, ord("\n"), ord("\r"))


def _make_probe_normalizer() -> normalizers.Normalizer:
    """The trie has a one-byte key for every byte but NUL and LF. charsmap.py describes its units."""
    units = np.zeros(768, "<u4")
    units[0], units[512] = 256 << 10, 1 << 31
    for byte in set(range(1, 256)) - {ord("\n")}:
        units[256 ^ byte] = (256 ^ byte ^ 512) << 10 | 1 << 8 | byte
    return normalizers.Precompiled(units.nbytes.to_bytes(4, "little") + units.tobytes() + b"X\0")


def _select_chars(chars: IntArray, before: str, after: str, x_count: int) -> IntArray:
    """Returns those of `chars` for which `before + character + after` gives `x_count` X's."""
    texts = np.tile(to_code_points(f"{before}?{after}\n"), (len(chars), 1))
    texts[:, len(before)] = chars
    ends = np.flatnonzero(to_code_points(_make_probe_normalizer().normalize_str(to_text(texts.ravel()))) == ord("\n"))
    return np.asarray(chars[np.diff(ends, prepend=-1) - 1 == x_count])


@cache
def probe_grapheme_properties() -> IntArray:
    properties = np.zeros(CODE_POINT_COUNT, np.int64)
    # The other planes have only ideographs, private-use characters and unassigned code points.
    chars = list_probe_chars()
    chars = chars[np.isin(chars >> 16, (0, 1, 14)) & ~np.isin(chars, _UNPROBED_CONTROLS)]
    controls = np.concatenate([_UNPROBED_CONTROLS, _select_chars(chars, "", 2 * _ACCENT, 2)])
    extenders = _select_chars(chars, "a", "", 1)
    prepends = _select_chars(chars, "", "a", 1)
    properties[controls] |= C.GRAPHEME_CONTROL
    properties[extenders] |= C.GRAPHEME_EXTENDS
    properties[prepends] |= C.GRAPHEME_PREPENDS

    # An accent after the last character shows whether that began a short cluster or continued a long one.
    bases = chars[~np.isin(chars, np.concatenate([controls, extenders, prepends]))]
    bmp_bases = bases[bases < 0x10000]
    properties[_select_chars(bases, "", _JOINER + _PICTOGRAPH + _ACCENT, 4)] |= C.GRAPHEME_PICTOGRAPHIC
    properties[_select_chars(extenders, _PICTOGRAPH + 2 * _ACCENT, _JOINER + _PICTOGRAPH + _ACCENT, 7)] |= (
        C.GRAPHEME_IN_PICTOGRAPHIC
    )
    properties[_select_chars(bases, "", _LINKER + _CONSONANT + _ACCENT, 4)] |= C.GRAPHEME_CONSONANT
    properties[_select_chars(extenders, _CONSONANT + _ACCENT, _CONSONANT + _ACCENT, 5)] |= C.GRAPHEME_LINKER
    properties[_select_chars(extenders, _CONSONANT + _LINKER, _CONSONANT + _ACCENT, 5)] |= C.GRAPHEME_IN_CONJUNCT

    # The Hangul characters that continue a cluster after each of the three jamo types, and those that each continues.
    after = [
        _select_chars(bmp_bases, first, _ACCENT, 3) for first in (_HANGUL_LEADING, _HANGUL_VOWEL, _HANGUL_TRAILING)
    ]
    hangul = np.unique(np.concatenate(after))
    leading, before_vowel, before_trailing = (
        _select_chars(hangul, "", second + _ACCENT, 3) for second in (_HANGUL_LEADING, _HANGUL_VOWEL, _HANGUL_TRAILING)
    )
    before = [leading, np.setdiff1d(before_vowel, leading), before_trailing]
    lowest_bit = C.GRAPHEME_HANGUL_BEFORE & -C.GRAPHEME_HANGUL_BEFORE
    for jamo_type in range(3):
        properties[before[jamo_type]] |= lowest_bit << jamo_type
        properties[after[jamo_type]] |= lowest_bit << jamo_type + 3
    return properties
