"""The components of a 0.23 tokenizer.json, for the code that writes them and the code that reads them."""

from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
SEQUENCE_FIELDS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


def flatten_components(component: object, json_path: str) -> Iterator[tuple[str, Json]]:
    """Yields the JSON path and content of each component in nested Sequences. Old files omit a Sequence's type."""
    if not isinstance(component, dict):
        return
    field = next((name for name in SEQUENCE_FIELDS.values() if isinstance(component.get(name), list)), None)
    if field and component.get("type", "Sequence") == "Sequence":
        for index, part in enumerate(component[field]):
            yield from flatten_components(part, f"{json_path}.{field}[{index}]")
    else:
        yield json_path, component


def make_byte_level(*, use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": False, "use_regex": use_regex}


def make_split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def make_pre_tokenizer(steps: list[Json]) -> Json | None:
    if len(steps) > 1:
        return {"type": "Sequence", "pretokenizers": steps}
    return steps[0] if steps else None
