"""The data behind NFC, NFD, NFKC and NFKD."""

from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from tokenizers import normalizers

from tokc.compiler.unicode.charsets import to_code_points, to_text
from tokc.compiler.unicode.mappings import normalize_texts, probe_replacements
from tokc.compiler.unicode.probing import list_probe_chars

# U+0345 is the only mark of the highest combining class, so NFD moves every other mark before it.
_HIGHEST_MARK = 0x345
_PROBE_CHUNK_CHARS = 4096


@cache
def probe_decompositions(compatible: bool) -> dict[int, str]:
    return probe_replacements(normalizers.NFKD() if compatible else normalizers.NFD())


@cache
def probe_combining_ranks() -> dict[int, int]:
    """Returns for each combining mark the rank of its combining class, from 1."""
    nfd = normalizers.NFD()
    chars = np.setdiff1d(list_probe_chars(), list(probe_decompositions(False)), assume_unique=True)
    marks = [_HIGHEST_MARK]
    for start in range(0, len(chars), _PROBE_CHUNK_CHARS):
        chunk = chars[start : start + _PROBE_CHUNK_CHARS]
        # Each character follows one _HIGHEST_MARK and precedes the next, so a chunk of starters is unchanged.
        text = to_text(np.stack([np.full_like(chunk, _HIGHEST_MARK), chunk], axis=1).ravel())
        if nfd.normalize_str(text) != text:
            probes = np.stack([np.full_like(chunk, _HIGHEST_MARK), chunk, np.full_like(chunk, ord("a"))], axis=1)
            results = to_code_points(nfd.normalize_str(to_text(probes.ravel()))).reshape(-1, 3)
            marks += chunk[results[:, 1] != chunk].tolist()
    ordered = nfd.normalize_str(to_text(np.array(marks)))
    # Two neighbors in that order have different classes if NFD restores their order after a swap.
    swapped = [second + first for first, second in pairwise(ordered)]
    starts_class = [result != text for text, result in zip(swapped, normalize_texts(nfd, swapped), strict=True)]
    return dict(zip(map(ord, ordered), accumulate(starts_class, initial=1), strict=True))


@cache
def probe_compositions() -> dict[tuple[int, int], int]:
    """Returns the primary composite of each pair of characters that has one."""
    nfc = normalizers.NFC()
    decompositions = {char: parts for char, parts in probe_decompositions(False).items() if len(parts) > 1}
    composites = normalize_texts(nfc, list(decompositions.values()))
    first_parts = normalize_texts(nfc, [parts[:-1] for parts in decompositions.values()])
    return {
        (ord(first), ord(parts[-1])): char
        for (char, parts), composite, first in zip(decompositions.items(), composites, first_parts, strict=True)
        if composite == chr(char)
    }
