"""Lowers the 2.0 format, which tokenizers 1.0 saves, to a 0.23 tokenizer.json that gives the same ids."""

import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import (
    GPT2_PATTERN,
    SEQUENCE_FIELDS,
    Json,
    make_byte_level,
    make_pre_tokenizer,
    make_split,
)
from tokc.compiler.frontend.loading.dialect import translate_to_oniguruma

# Fields that 2.0 may omit and 0.23 requires.
_DEFAULTS: dict[str, Json] = {
    "Split": {"behavior": "Isolated", "invert": False},
    "Digits": {"individual_digits": False},
    "Punctuation": {"behavior": "Isolated"},
}
_FIRST_CHAR_PRESERVING_NORMALIZERS = {"Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Prepend", "ByteLevel"}
_NO_WORD_LIMIT = (1 << 31) - 1


def lower_tokenizer_json_v2(document: Json) -> bytes:
    def lower_field[Lowered](json_path: str, lower: Callable[[Json], Lowered]) -> Lowered:
        try:
            return lower(document)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise UnsupportedTokenizerError(json_path, f"not valid in the 2.0 format: {detail}") from error

    lowered = {
        "version": "1.0",
        "truncation": lower_field("truncation", _lower_truncation),
        "padding": document.get("padding"),
        "added_tokens": lower_field("added_tokens", _lower_added_tokens),
        "normalizer": lower_field("normalizer", _lower_normalizer),
        "pre_tokenizer": lower_field("pre_tokenizer", _lower_pre_tokenizer),
        "post_processor": lower_field("post_processor", _lower_post_processor),
        "decoder": lower_field("decoder", _lower_decoder),
    }
    return _serialize_with_member(lowered, "model", lower_field("model", _lower_model)).encode()


def _serialize_with_member(node: Json, key: str, text: str) -> str:
    """`node` as JSON, with one more member whose value is JSON already."""
    return f'{json.dumps(node, default=float)[:-1]}, "{key}": {text}}}'


def _flatten_steps(node: Json | None, component_key: str, json_path: str) -> Iterator[Json]:
    """The members of a component, with Sequences flattened and regexes in Oniguruma's dialect."""
    if node is None:
        return
    if node["type"] == "Sequence":
        for index, member in enumerate(node.get(SEQUENCE_FIELDS[component_key]) or ()):
            yield from _flatten_steps(member, component_key, f"{json_path}.{SEQUENCE_FIELDS[component_key]}[{index}]")
        return
    step = _DEFAULTS.get(node["type"], {}) | node
    if "Regex" in step.get("pattern", ()):
        regex, syntax = step["pattern"]["Regex"]["pattern"], step["pattern"]["Regex"]["syntax"]
        if syntax not in ("oniguruma", "fancy_regex"):
            raise UnsupportedTokenizerError(f"{json_path}.pattern", f"the regex syntax {syntax!r} is not known")
        step["pattern"] = {
            "Regex": regex if syntax == "oniguruma" else translate_to_oniguruma(regex, f"{json_path}.pattern")
        }
    yield step


def _list_steps(document: Json, component_key: str) -> list[Json]:
    return list(_flatten_steps(document.get(component_key), component_key, component_key))


def _lower_truncation(document: Json) -> Json | None:
    truncation = document.get("truncation")
    return truncation and {"direction": "Right", "strategy": "LongestFirst", "stride": 0} | truncation


def _lower_added_tokens(document: Json) -> list[Json]:
    return [
        {key: value for key, value in token.items() if key != "control"} for token in document.get("added_tokens") or ()
    ]


def _lower_normalizer(document: Json) -> Json | None:
    steps = _list_steps(document, "normalizer")
    return {"type": "Sequence", "normalizers": steps} if len(steps) > 1 else next(iter(steps), None)


def _lower_pre_tokenizer(document: Json) -> Json | None:
    steps, piece_normalizer = _list_steps(document, "pre_tokenizer"), document.get("piece_normalizer")
    piece_normalizer_type = piece_normalizer and piece_normalizer["type"]
    if piece_normalizer_type not in (None, "Metaspace", "PrefixSpace"):
        raise UnsupportedTokenizerError("piece_normalizer", f"the type {piece_normalizer_type!r} is not known")
    if document["model"].get("byte_level"):
        use_regex = steps[-1:] == [make_split({"Regex": GPT2_PATTERN})]
        steps = steps[:-1] if use_regex else steps
        if piece_normalizer_type == "PrefixSpace" and not steps:
            return make_byte_level(use_regex=use_regex, add_prefix_space=True)
        steps.append(make_byte_level(use_regex=use_regex))
    if piece_normalizer_type == "PrefixSpace":  # ByteLevel would add a space to every pre-token of an earlier split.
        steps.insert(0, {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False})
    elif piece_normalizer:
        steps = _prepend_metaspace(piece_normalizer, steps, _list_steps(document, "normalizer"))
    return make_pre_tokenizer(steps)


def _prepend_metaspace(piece_normalizer: Json, steps: list[Json], normalizers: list[Json]) -> list[Json]:
    has_split = steps[:1] == [make_split({"String": piece_normalizer["replacement"]}, "MergedWithNext")]
    scheme, whitespace_match = piece_normalizer["prepend"], piece_normalizer["whitespace_match"]
    metaspace = {
        "type": "Metaspace",
        "replacement": piece_normalizer["replacement"],
        "prepend_scheme": scheme,
        "split": has_split,
    }
    steps = [metaspace, *(steps[1:] if has_split else steps)]
    # 2.0 prefixes the first pre-token. 0.23 prefixes the one that is aligned with the text's first character.
    if scheme == "first" and (
        deleting_types := [
            step["type"] for step in normalizers if step["type"] not in _FIRST_CHAR_PRESERVING_NORMALIZERS
        ]
    ):
        raise UnsupportedTokenizerError(
            "piece_normalizer.prepend", f"'first' after a {deleting_types[0]} normalizer has no equivalent in 0.23"
        )
    if whitespace_match == "only_space":
        return steps
    if whitespace_match == "any_unicode" and scheme == "always" and has_split:
        return [{"type": "WhitespaceSplit"}, *steps]
    raise UnsupportedTokenizerError(
        "piece_normalizer.whitespace_match",
        f"{whitespace_match!r} is supported only with prepend 'always' and a MergedWithNext Split on the replacement",
    )


def _lower_post_processor(document: Json) -> Json | None:
    template = document.get("post_processor")
    if template is None:
        return None
    if template["type"] != "TemplateProcessing":
        raise UnsupportedTokenizerError("post_processor", f"the type {template['type']!r} is not known")
    vocab = document["model"]["vocab"]
    tokens_by_id = (
        {token_id: token for token, token_id in vocab.items()}
        if isinstance(vocab, dict)
        else {token_id: entry[0] for token_id, entry in enumerate(vocab)}
    )
    tokens_by_id |= {token["id"]: token["content"] for token in document.get("added_tokens") or ()}
    special_tokens: Json = {}

    def lower_items(items: list[Json]) -> Iterator[Json]:
        for item in items:
            type_id = item.get("type_id") or 0
            if "seq" in item:
                yield {"Sequence": {"id": item["seq"], "type_id": type_id}}
                continue
            for token_id in item["ids"]:
                if token_id not in tokens_by_id:
                    raise UnsupportedTokenizerError("post_processor", f"no token has the id {token_id!r}")
                special_tokens[tokens_by_id[token_id]] = {
                    "id": tokens_by_id[token_id],
                    "ids": [token_id],
                    "tokens": [tokens_by_id[token_id]],
                }
                yield {"SpecialToken": {"id": tokens_by_id[token_id], "type_id": type_id}}

    single, pair = list(lower_items(template["single"])), list(lower_items(template["pair"]))
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special_tokens}


def _lower_decoder(document: Json) -> Json | None:
    if document["model"].get("byte_level"):  # tokenizers 1.0 then ignores the truncation decoder.
        return make_byte_level()
    if document.get("decoder") is None:
        return None
    steps = [make_byte_level() if step["type"] == "ByteLevel" else step for step in _list_steps(document, "decoder")]
    return steps[0] if len(steps) == 1 else {"type": "Sequence", "decoders": steps}


def _lower_model(document: Json) -> str:
    model = {key: value for key, value in document["model"].items() if key != "byte_level"}
    if model["type"] == "WordPiece" and model.get("max_input_chars_per_word") is None:
        model["max_input_chars_per_word"] = _NO_WORD_LIMIT
    if model["type"] != "Unigram":
        return json.dumps(model, default=float)
    # Both versions round a score by its digits, so the digits are copied unchanged.
    entries = (f"[{json.dumps(token)},{_format_score(score)}]" for token, score in model.pop("vocab"))
    return _serialize_with_member(model, "vocab", f"[{','.join(entries)}]")


def _format_score(score: Any) -> str:
    if type(score) not in (Decimal, int):
        raise ValueError(f"the score {score!r} is not a number")
    return str(score)
