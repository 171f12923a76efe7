"""Writes an overlay (engine/overlay_layout.h) from a Description."""

import hashlib
import json
from dataclasses import astuple

from .added_token_matcher import add_matcher, add_pair_filter
from .chat.templates import add_chat_templates
from .description import AddedToken, Description
from .overlay_buffer import OverlayBuffer
from .post_processor import count_template_tokens, flatten_steps, list_template_items
from .special_tokens import find_control_ids, resolve_named_tokens, resolve_stop_ids


def compute_fingerprint(description: Description) -> str:
    """Manifests and pickles store fingerprints, so what is hashed, and its order, must never change."""
    tokens = [
        [
            token["id"],
            token["content"],
            token["normalized"],
            token["special"],
            token["single_word"],
            token["lstrip"],
            token["rstrip"],
        ]
        for token in description["added_tokens"]
    ]
    templates = [
        [*map(astuple, list_template_items(description["post_processor"], pair=pair, add_special_tokens=True))]
        for pair in (False, True)
    ]
    return hashlib.sha256(json.dumps([description["pipeline_hash"], sorted(tokens), templates]).encode()).hexdigest()


def write_overlay(description: Description) -> bytes:
    """Raises ValueError for an added token or a post-processor that cannot be reproduced exactly."""
    buffer = OverlayBuffer(description["layout"])
    header = buffer.pack_struct(
        "Overlay",
        version=buffer.constants["FORMAT_VERSION"],
        fingerprint=buffer.add_text(compute_fingerprint(description)),
        description=buffer.add_text(json.dumps(description, sort_keys=True)),
        **_add_tokens(buffer, description),
        **_add_post_processor(buffer, description),
        **_add_config(buffer, description),
        **add_chat_templates(buffer, description),
    )
    return buffer.finish(header)


type _HeaderFields = dict[str, int | list[int]]


def _add_tokens(buffer: OverlayBuffer, description: Description) -> _HeaderFields:
    added_tokens = description["added_tokens"]
    tokens_by_id = {
        token_id: _convert_piece_to_added_token(text, token_id) for text, token_id in description["user_defined_pieces"]
    }
    tokens_by_id |= {token["id"]: token for token in added_tokens}
    tokens = [token for _, token in sorted(tokens_by_id.items())]
    id_count = max([description["id_count"], *(token_id + 1 for token_id in tokens_by_id)])

    special_contents = {token["content"] for token in added_tokens if token["special"]}
    control_ids, markup_ids = find_control_ids(description)
    # The model needs its unknown token for out-of-vocabulary text, trusted or not.
    suppressed_ids = {token_id for token_id in control_ids if token_id != description["unknown_id"]}
    overridden_ids = [
        token["id"]
        for token in added_tokens
        if token["special"] or not token["in_model"] or token["normalized_content"] != token["content"]
    ]
    overridden_ids += [token_id for text, token_id in description["shadowed_tokens"] if text in special_contents]

    def pack_token(token: AddedToken) -> list[int]:
        flags = {
            "ADDED_SPECIAL": token["special"],
            "ADDED_SINGLE_WORD": token["single_word"],
            "ADDED_LSTRIP": token["lstrip"],
            "ADDED_RSTRIP": token["rstrip"],
            "ADDED_SKIPPED": token["normalized_content"] in special_contents,
            "ADDED_CONTROL": token["id"] in control_ids,
            "ADDED_MARKUP": token["id"] in markup_ids,
        }
        content = buffer.add_text(token["content"])
        return buffer.pack_struct(
            "AddedToken",
            id=token["id"],
            flags=sum(buffer.constants[name] for name, is_set in flags.items() if is_set),
            content=content,
            normalized_content=content
            if token["normalized_content"] == token["content"]
            else buffer.add_text(token["normalized_content"]),
        )

    return {
        "vocab_size": description["token_count"] + sum(not token["in_model"] for token in added_tokens),
        "id_count": id_count,
        "model_has_control_ids": any(token_id < description["id_count"] for token_id in suppressed_ids),
        "tokens_offset": buffer.add_structs([*map(pack_token, tokens)]),
        "token_count": len(tokens),
        "content_order_offset": buffer.add_words(
            sorted(range(len(tokens)), key=lambda index: tokens[index]["content"])
        ),
        "decode_overrides_offset": buffer.add_bitmap(overridden_ids, id_count),
        "control_ids_offset": buffer.add_bitmap(suppressed_ids, id_count),
        "added_token_pair_filter_offset": add_pair_filter(buffer, tokens),
        "raw": add_matcher(buffer, tokens, normalized=False),
        "normalized": add_matcher(buffer, tokens, normalized=True),
    }


def _convert_piece_to_added_token(text: str, token_id: int) -> AddedToken:
    return AddedToken(
        id=token_id,
        content=text,
        normalized_content=text,
        in_model=True,
        normalized=True,
        special=False,
        single_word=False,
        lstrip=False,
        rstrip=False,
    )


def _add_post_processor(buffer: OverlayBuffer, description: Description) -> _HeaderFields:
    processor = description["post_processor"]

    def pack_template(pair: bool, add_special_tokens: bool) -> list[int]:
        items = [
            buffer.pack_struct("TemplateItem", **vars(item) | {"token": buffer.add_text(item.token)})
            for item in list_template_items(processor, pair=pair, add_special_tokens=add_special_tokens)
        ]
        return buffer.pack_struct(
            "Template",
            items_offset=buffer.add_structs(items),
            item_count=len(items),
            special_token_count=count_template_tokens(processor, pair=pair) if add_special_tokens else 0,
        )

    steps = list(flatten_steps(processor))
    # The add_prefix_space flag of each step that trims offsets.
    trim_steps = [step.get("add_prefix_space", True) for step in steps if step.get("trim_offsets")]
    pair_items = list_template_items(processor, pair=True, add_special_tokens=True)
    return {
        "has_type_ids": any(step["type"] != "ByteLevel" for step in steps) and any(item.type for item in pair_items),
        "trim_step_flags_offset": buffer.add_words(trim_steps),
        "trim_count": len(trim_steps),
        "templates": [
            word
            for pair in (False, True)
            for add_special_tokens in (False, True)
            for word in pack_template(pair, add_special_tokens)
        ],
    }


def _add_config(buffer: OverlayBuffer, description: Description) -> _HeaderFields:
    constants, config = buffer.constants, description["config"]
    tokens = {constants[f"ROLE_{role.upper()}"]: token for role, token in resolve_named_tokens(description).items()}
    named_tokens = []
    for role in range(constants["ROLE_COUNT"]):
        content, token_id = tokens.get(role, (None, None))
        stored_id = constants["NO_ID"] if token_id is None else min(token_id, constants["NO_ID"])
        named_tokens += buffer.pack_struct("NamedToken", id=stored_id, content=buffer.add_text(content))
    stop_ids = resolve_stop_ids(description)
    return {
        "named_tokens": named_tokens,
        "stop_ids_offset": buffer.add_words(stop_ids),
        "stop_id_count": len(stop_ids),
        "model_max_length": config["model_max_length"] or 0,
        "pads_left": config["pads_left"],
        "default_special_is_text": config["default_special_is_text"],
    }
