"""Reads the normalizers of a tokenizer.json."""

import base64

from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.readers.common import make_unknown_component_error, read_replace
from tokc.compiler.ir.spec import GraphemeRules, MapChars, Prefix, Rewrite, Strip, ToBytes, UnicodeForm
from tokc.compiler.unicode.charsmap import read_charsmap

_MAPPINGS = {"Lowercase": "lowercase", "StripAccents": "strip_accents", "Nmt": "nmt"}


def read_normalizer(json_path: str, component: Json) -> list[Rewrite]:
    match kind := component["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return [UnicodeForm(uses_compatibility="K" in kind, composes=kind.endswith("C"))]
        case "Lowercase" | "StripAccents" | "Nmt":
            return [MapChars((_MAPPINGS[kind],))]
        case "BertNormalizer":
            return _read_bert_normalizer(component)
        case "Precompiled":
            return [GraphemeRules(read_charsmap(base64.b64decode(component["precompiled_charsmap"]), json_path))]
        case "Replace" if len(char := component["pattern"].get("String", "")) == 1:
            return [MapChars(((char, component["content"]),))]
        case "Replace":
            return [read_replace(json_path, component)]
        case "Strip":
            return [Strip(component["strip_left"], component["strip_right"])]
        case "Prepend":
            return [Prefix(component["prepend"])]
        case "ByteLevel":
            return [ToBytes()]
    raise make_unknown_component_error(json_path, component)


def _read_bert_normalizer(component: Json) -> list[Rewrite]:
    strips_accents = component["lowercase"] if component["strip_accents"] is None else component["strip_accents"]
    steps: list[tuple[bool, Rewrite]] = [
        (component["clean_text"], MapChars(("bert_clean_text",))),
        (component["handle_chinese_chars"], MapChars(("bert_handle_chinese_chars",))),
        (strips_accents, UnicodeForm(uses_compatibility=False, composes=False)),
        (strips_accents, MapChars(("remove_nonspacing_marks",))),
        (component["lowercase"], MapChars(("lowercase",))),
    ]
    return [step for is_enabled, step in steps if is_enabled]
