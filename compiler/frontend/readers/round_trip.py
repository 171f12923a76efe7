"""Notes on why decoding may not return the input text. The model was trained that way, so tokc does the same."""

from tokc.compiler.frontend.components import Json
from tokc.compiler.ir.spec import Vocabulary
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, UTF8_BYTES

_NORMALIZER_EFFECTS = {
    "NFC": "applies Unicode NFC",
    "NFD": "applies Unicode NFD",
    "NFKC": "applies Unicode NFKC",
    "NFKD": "applies Unicode NFKD",
    "Lowercase": "converts text to lowercase",
    "StripAccents": "removes combining marks",
    "Nmt": "removes control characters",
    "BertNormalizer": "can remove control characters and accents, and convert text to lowercase",
    "Precompiled": "applies a SentencePiece character map",
    "Strip": "strips whitespace from the ends of the text",
}
_DISCARDED_TEXT = {
    "WhitespaceSplit": "whitespace",
    "Whitespace": "whitespace",
    "BertPreTokenizer": "whitespace",
    "CharDelimiterSplit": "its delimiter",
    "UnicodeScripts": "spaces and unassigned characters at the start of a pre-token",
}


def describe_normalization(json_path: str, effect: str) -> str:
    return f"{json_path} {effect}, so decoding returns the normalized text."


def describe_round_trip(components: dict[str, list[tuple[str, Json]]], vocabulary: Vocabulary) -> list[str]:
    """`components` has the JSON path and content of each component of a tokenizer.json, by top-level key."""
    notes = [
        describe_normalization(json_path, effect)
        for json_path, component in components["normalizer"]
        if (effect := _describe_normalizer(component))
    ]
    notes += [
        f"{json_path} discards {discarded}, which decoding cannot restore exactly."
        for json_path, component in components["pre_tokenizer"]
        if (discarded := _describe_discarded_text(component))
    ]
    ((_, model),) = components["model"]
    steps = components["normalizer"] + components["pre_tokenizer"]
    if model["type"] in ("BPE", "Unigram") and any(step["type"] == "ByteLevel" for _, step in steps):
        if missing := " ".join(f"{byte:02X}" for byte in UTF8_BYTES if BYTE_CHARS[byte] not in vocabulary.ids):
            notes.append(f"The vocabulary lacks the bytes {missing}, which {_describe_unknown_handling(vocabulary)}.")
    elif not vocabulary.has_complete_fallback():
        notes.append(f"Out-of-vocabulary characters or words {_describe_unknown_handling(vocabulary)}.")
    return notes


def _describe_normalizer(component: Json) -> str | None:
    if component["type"] != "Replace":
        return _NORMALIZER_EFFECTS.get(component["type"])
    pattern = component["pattern"]
    replaced = repr(pattern["String"]) if "String" in pattern else "the matches of a regex"
    return f"replaces {replaced} with {component['content']!r}"


def _describe_discarded_text(component: Json) -> str | None:
    if component.get("behavior") == "Removed":
        return "the text that it does not match" if component.get("invert") else "the text that it matches"
    return _DISCARDED_TEXT.get(component["type"])


def _describe_unknown_handling(vocabulary: Vocabulary) -> str:
    if vocabulary.unknown_is_error:
        return "raise an error"
    return "are dropped" if vocabulary.unknown_id is None else "become the unknown token"
