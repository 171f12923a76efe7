"""Lowers Mistral's tekken.json, which contains tiktoken ranks that are numbered after a block of special tokens."""

import json
from dataclasses import replace
from typing import Any

from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.components import Json
from tokc.compiler.frontend.loading.encodings import TEKKEN_PATTERN
from tokc.compiler.frontend.loading.ranks import build_rank_document, collect_ranks
from tokc.compiler.frontend.loading.vocabulary_files import make_bos_eos_template
from tokc.compiler.limits import MAX_ID
from tokc.source import ModelConfig, Source, TokenRole

# Files up to this version may omit "special_tokens", and then have the tokens below.
_LAST_VERSION_WITH_DEFAULTS = 7
_DEFAULT_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_NAMED_TOKENS: dict[TokenRole, str] = {"bos": "<s>", "eos": "</s>", "pad": "<pad>", "unk": "<unk>"}
_JSON_TYPE_NAMES: dict[type, str] = {str: "a string", int: "an integer", list: "an array"}


def is_tekken(document: Json) -> bool:
    return isinstance(document.get("config"), dict) and isinstance(document.get("vocab"), list)


def lower_tekken(document: Json, label: str, config: ModelConfig, *, add_bos: bool, add_eos: bool) -> Source:
    """A tokenizer.json with the ids of mistral-common's Tekkenizer. `config` gains the format's named tokens."""
    settings, entries = document["config"], document["vocab"]
    pattern = _get_field(settings, "pattern", str, "config")
    special_count = _get_field(settings, "default_num_special_tokens", int, "config")
    # The file may list more ranks than the model has embeddings for.
    rank_count = _get_field(settings, "default_vocab_size", int, "config") - special_count
    if not (0 <= special_count <= MAX_ID - rank_count and 0 < rank_count <= len(entries)):
        raise UnsupportedTokenizerError(
            "config.default_vocab_size",
            f"it is {rank_count + special_count:,}, but must be at most {MAX_ID:,}, and must exceed "
            f"default_num_special_tokens ({special_count:,}) by 1 to {len(entries):,}, the length of vocab",
        )
    encoded_tokens = _read_ranked_field(entries[:rank_count], "token_bytes", "vocab")
    ranks = collect_ranks(
        ((f"vocab[{rank}]", encoded, special_count + rank) for rank, encoded in enumerate(encoded_tokens)), label
    )
    special_ids = _read_special_ids(document, special_count)
    lowered = build_rank_document(
        ranks, pattern, "config.pattern", special_ids, matches_all_text=pattern == TEKKEN_PATTERN
    )

    template_tokens = {"<s>": add_bos, "</s>": add_eos}
    if missing := [content for content, is_added in template_tokens.items() if is_added and content not in special_ids]:
        raise UnsupportedTokenizerError("special_tokens", f"there is no {missing[0]} to add to each text")
    bos, eos = ((content, special_ids[content]) if is_added else None for content, is_added in template_tokens.items())
    lowered["post_processor"] = json.loads(make_bos_eos_template(bos, eos).__getstate__())
    named_tokens = {role: content for role, content in _NAMED_TOKENS.items() if content in special_ids}
    config = replace(config, named_tokens=config.named_tokens | named_tokens, default_special="text")
    return Source("tokenizers", json.dumps(lowered, ensure_ascii=False).encode(), config=config)


def _read_special_ids(document: Json, special_count: int) -> dict[str, int]:
    if document.get("special_tokens") is not None:
        contents = _read_ranked_field(_get_field(document, "special_tokens", list), "token_str", "special_tokens")
    elif document["config"].get("version") in [f"v{number}" for number in range(1, _LAST_VERSION_WITH_DEFAULTS + 1)]:
        contents = list(_DEFAULT_SPECIAL_TOKENS)
    else:
        raise UnsupportedTokenizerError(
            "special_tokens", f"it is required after version v{_LAST_VERSION_WITH_DEFAULTS}"
        )
    contents += [f"<SPECIAL_{token_id}>" for token_id in range(len(contents), special_count)]
    if not len(contents) == len(set(contents)) == special_count:
        raise UnsupportedTokenizerError("special_tokens", f"expected at most {special_count} tokens, all different")
    return {content: token_id for token_id, content in enumerate(contents)}


def _read_ranked_field(entries: list[Any], key: str, json_path: str) -> list[str]:
    """The string `key` of each entry, whose "rank" must be its index."""
    for index, entry in enumerate(entries):
        if _get_field(entry, "rank", int, f"{json_path}[{index}]") != index:
            raise UnsupportedTokenizerError(f"{json_path}[{index}].rank", f"expected {index}")
    return [_get_field(entry, key, str, f"{json_path}[{index}]") for index, entry in enumerate(entries)]


def _get_field[Value](node: object, key: str, value_type: type[Value], json_path: str = "") -> Value:
    value = node.get(key) if isinstance(node, dict) else None
    if not isinstance(value, value_type):
        raise UnsupportedTokenizerError(f"{json_path}.{key}".lstrip("."), f"expected {_JSON_TYPE_NAMES[value_type]}")
    return value
