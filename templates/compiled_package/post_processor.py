"""Post-processing: the special tokens and type ids that are put around a text or a pair.

A tokenizer.json's post-processor is evaluated symbolically, with a placeholder for each input sequence. The result is
a template: a list of TemplateItem, such as `[CLS] $A [SEP]`. overlay.py stores it, and the engine applies it.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

# Fingerprints hash these values and TemplateItem's fields in order.
# The values equal ITEM_FIRST, ITEM_SECOND and NO_SEQUENCE in C.
FIRST_SEQUENCE, SECOND_SEQUENCE = 0x400000, 0x400001
NO_SEQUENCE = 0xFFFF

type Processor = Mapping[str, Any]


@dataclass(frozen=True)
class TemplateItem:
    id: int
    """A special token's id, or FIRST_SEQUENCE or SECOND_SEQUENCE for the ids of that input sequence."""
    type: int
    overflow_type: int
    """The reference leaves overflow windows with the type id that they had before the template."""
    sequence: int = NO_SEQUENCE
    token: str = ""


def flatten_steps(processor: Processor | None) -> Iterator[Processor]:
    if processor and processor["type"] == "Sequence":
        for step in processor["processors"]:
            yield from flatten_steps(step)
    elif processor:
        yield processor


def list_template_items(processor: Processor | None, *, pair: bool, add_special_tokens: bool) -> list[TemplateItem]:
    # Each group represents one of the Encodings that the reference passes from step to step.
    groups = [[TemplateItem(FIRST_SEQUENCE + sequence, sequence, sequence, sequence)] for sequence in range(1 + pair)]
    for step in flatten_steps(processor):
        groups = _apply_step(step, groups, add_special_tokens)
    return [item for group in groups for item in group]


def count_template_tokens(processor: Processor | None, *, pair: bool) -> int:
    """Like the reference, this sums the counts of the steps, each evaluated separately."""
    return sum(
        item.id < FIRST_SEQUENCE
        for step in flatten_steps(processor)
        for item in list_template_items(step, pair=pair, add_special_tokens=True)
    )


def _make_special_item(token: str, token_id: int, type_id: int) -> TemplateItem:
    if not 0 <= token_id < FIRST_SEQUENCE - 1:
        raise ValueError(f"the id {token_id} of {token!r} is out of range: it must be from 0 to {FIRST_SEQUENCE - 2:,}")
    return TemplateItem(token_id, type_id, type_id, token=token)


def _set_sequence(group: list[TemplateItem], sequence: int) -> list[TemplateItem]:
    return [replace(item, sequence=sequence) for item in group]


def _apply_step(
    step: Processor, groups: list[list[TemplateItem]], add_special_tokens: bool
) -> list[list[TemplateItem]]:
    match step["type"]:
        case "ByteLevel":
            return [_set_sequence(group, index) for index, group in enumerate(groups)]
        case "BertProcessing" | "RobertaProcessing":
            return [
                _add_cls_and_sep(step, group, min(index, 1), add_special_tokens) for index, group in enumerate(groups)
            ]
        case "TemplateProcessing" if len(groups) in (1, 2):
            pieces = step["single" if len(groups) == 1 else "pair"]
            return [_expand_piece(step, piece, groups) for piece in pieces if add_special_tokens or "Sequence" in piece]
        case "TemplateProcessing":
            raise ValueError("a template after another template makes the reference panic")
    raise ValueError(f"{step['type']} is not a supported post-processor")


def _add_cls_and_sep(
    step: Processor, group: list[TemplateItem], sequence: int, add_special_tokens: bool
) -> list[TemplateItem]:
    is_roberta = step["type"] == "RobertaProcessing"
    if is_roberta:
        group = [replace(item, type=0, overflow_type=0 if add_special_tokens else item.overflow_type) for item in group]
    if not add_special_tokens:
        return group
    type_id = 0 if is_roberta else sequence
    cls, sep = (_make_special_item(step[name][0], step[name][1], type_id) for name in ("cls", "sep"))
    prefix = [cls] if sequence == 0 else [sep] if is_roberta else []
    return [*prefix, *_set_sequence(group, sequence), sep]


def _expand_piece(step: Processor, piece: Mapping[str, Any], groups: list[list[TemplateItem]]) -> list[TemplateItem]:
    if "SpecialToken" in piece:
        name, type_id = piece["SpecialToken"]["id"], piece["SpecialToken"]["type_id"]
        if name not in step["special_tokens"]:
            raise ValueError(f"the template names {name!r}, which is not in its special_tokens")
        special = step["special_tokens"][name]
        tokens = zip(special["tokens"], special["ids"], strict=True)
        return [_make_special_item(token, token_id, type_id) for token, token_id in tokens]
    sequence = int(piece["Sequence"]["id"] != "A")
    if sequence >= len(groups):
        raise ValueError("the template for a single sequence contains $B")
    return [replace(item, type=piece["Sequence"]["type_id"], sequence=sequence) for item in groups[sequence]]


def parse_templates(single: str, pair: str, token_to_id: Callable[[str], int | None]) -> dict[str, Any]:
    """Returns a post-processor for templates such as "[CLS] $A [SEP] $B:1 [SEP]:1"."""
    special_tokens = {}

    def parse_piece(word: str) -> dict[str, Any]:
        name, _, type_id = word.rpartition(":")
        name, type_id = (name, type_id) if name and type_id.isdecimal() else (word, "")
        if match := re.fullmatch(r"\$(?:([ABab])|([0-9]+))?", name):  # "$1" is short for "$A:1".
            return {"Sequence": {"id": (match[1] or "A").upper(), "type_id": int(type_id or match[2] or 0)}}
        if (token_id := token_to_id(name)) is None:
            raise ValueError(f"the template names {name!r}, which is not a token")
        special_tokens[name] = {"id": name, "ids": [token_id], "tokens": [name]}
        return {"SpecialToken": {"id": name, "type_id": int(type_id or 0)}}

    templates = {"single": [*map(parse_piece, single.split())], "pair": [*map(parse_piece, pair.split())]}
    for key, text, required in (("single", single, "A"), ("pair", pair, "AB")):
        if sorted(piece["Sequence"]["id"] for piece in templates[key] if "Sequence" in piece) != list(required):
            raise ValueError(f"the template {text!r} must contain {' and '.join('$' + name for name in required)} once")
    return {"type": "TemplateProcessing", **templates, "special_tokens": special_tokens}
