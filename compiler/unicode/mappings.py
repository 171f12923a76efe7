"""The mappings of the normalizers that work on one character at a time."""

from functools import cache

import numpy as np
from tokenizers import normalizers

from tokc.compiler.unicode.charsets import to_text
from tokc.compiler.unicode.probing import UNIFORM_RANGES, list_probe_chars

# A noncharacter, which no normalizer changes or produces.
_SEPARATOR = "\ufdd0"
_PROBE_CHUNK_CHARS = 1024


def normalize_texts(normalizer: normalizers.Normalizer, texts: list[str]) -> list[str]:
    """Normalizes each of `texts` separately, with one call of the reference."""
    return str(normalizer.normalize_str(_SEPARATOR.join(texts))).split(_SEPARATOR)


def probe_replacements(normalizer: normalizers.Normalizer) -> dict[int, str]:
    """Returns the replacement of each character that `normalizer` changes when it is the whole text."""
    text = to_text(np.setdiff1d(list_probe_chars(), [ord(_SEPARATOR)], assume_unique=True))
    replacements: dict[int, str] = {}
    for start in range(0, len(text), _PROBE_CHUNK_CHARS):
        chunk = text[start : start + _PROBE_CHUNK_CHARS]
        if normalizer.normalize_str(chunk) != chunk:
            results = zip(chunk, normalize_texts(normalizer, list(chunk)), strict=True)
            replacements |= {ord(char): result for char, result in results if result != char}
    for chars in UNIFORM_RANGES:
        if chars.start in replacements:
            parts = replacements[chars.start].split(chr(chars.start))
            replacements |= {char: chr(char).join(parts) for char in chars}
    return replacements


def _make_bert_normalizer(**enabled_options: bool) -> normalizers.Normalizer:
    disabled_options = dict.fromkeys(("clean_text", "handle_chinese_chars", "strip_accents", "lowercase"), False)
    return normalizers.BertNormalizer(**disabled_options | enabled_options)


@cache
def probe_mapping(name: str) -> dict[int, str]:
    if name == "remove_nonspacing_marks":
        # BertNormalizer decomposes first, which is a separate stage here, so only its deletions belong to this mapping.
        replacements = probe_replacements(_make_bert_normalizer(strip_accents=True))
        return {char: result for char, result in replacements.items() if not result}
    return probe_replacements(
        {
            "lowercase": normalizers.Lowercase(),
            "strip_accents": normalizers.StripAccents(),
            "nmt": normalizers.Nmt(),
            "bert_clean_text": _make_bert_normalizer(clean_text=True),
            "bert_handle_chinese_chars": _make_bert_normalizer(handle_chinese_chars=True),
        }[name]
    )
