"""Describes a Spec's added tokens, post-processor and configuration, and writes the model's initial overlay."""

from functools import cache
from typing import Any, cast

import cffi

from tokc.compiler import c_layout
from tokc.compiler.c_layout import C
from tokc.compiler.codegen.package_code import hash_package_code
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.ir.spec import Spec, Vocabulary
from tokc.compiler.limits import MAX_ID
from tokc.templates.compiled_package.chat.templates import compile_chat_template
from tokc.templates.compiled_package.description import AddedToken, Config, Description, Layout, TokenReference
from tokc.templates.compiled_package.overlay import compute_fingerprint, write_overlay
from tokc.templates.compiled_package.post_processor import list_template_items
from tokc.templates.compiled_package.special_tokens import has_control_token_syntax

_MAX_STORED_LENGTH = 0xFFFFFFFF


def build_overlay(spec: Spec) -> tuple[bytes, str]:
    """Returns the overlay and the tokenizer's fingerprint."""
    description = _describe_spec(spec)
    json_path = "post_processor"
    try:
        for pair in (False, True):
            list_template_items(description["post_processor"], pair=pair, add_special_tokens=True)
        json_path = "added_tokens"
        _check_distinct_tokens(description["added_tokens"])
        return write_overlay(description), compute_fingerprint(description)
    except ValueError as error:
        raise UnsupportedTokenizerError(json_path, str(error)) from None


@cache
def read_overlay_layout() -> Layout:
    """A compiled package has no cffi, so its description carries the layout of the C that it was compiled with."""
    ffi: Any = cffi.FFI()
    ffi.include(c_layout.ffi)
    ffi.cdef(c_layout.read_declarations("overlay_layout.h"))
    library = c_layout.load_constants(ffi)
    constants = {name: getattr(library, name) for name in dir(library) if name not in dir(C)}
    struct_names = sorted({*ffi.list_types()[0]} - {*c_layout.ffi.list_types()[0]})
    return Layout(
        constants=constants | {"FORMAT_VERSION": C.FORMAT_VERSION, "NO_ID": C.NO_ID, "MAX_ID": MAX_ID},
        structs={
            name: [(field_name, ffi.sizeof(field.type) // 4) for field_name, field in ffi.typeof(name).fields]
            for name in struct_names
        },
    )


def _describe_spec(spec: Spec) -> Description:
    vocabulary = spec.vocabulary
    return Description(
        pipeline_hash=spec.description["pipeline_hash"],
        package_code=hash_package_code(),
        layout=read_overlay_layout(),
        added_tokens=cast("list[AddedToken]", spec.description["added_tokens"]),
        chat_templates=[compile_chat_template(*item) for item in spec.config.chat_templates.items()],
        chat_variables=spec.config.chat_variables,
        user_defined_pieces=spec.description["user_defined_pieces"],
        special_piece_ids=[*_find_pieces(vocabulary, C.PIECE_CONTROL)],
        control_piece_ids=[
            token_id
            for token_id, piece in _find_pieces(vocabulary, C.PIECE_USER_DEFINED).items()
            if has_control_token_syntax(piece)
        ],
        shadowed_tokens=vocabulary.find_shadowed_tokens(),
        post_processor=spec.description["post_processor"],
        config=_describe_config(spec),
        unknown_id=vocabulary.unknown_id,
        id_count=len(vocabulary.tokens),
        token_count=vocabulary.size,
        info=spec.description["info"],
    )


def _find_pieces(vocabulary: Vocabulary, piece_type: int) -> dict[int, str]:
    piece_types = enumerate(vocabulary.piece_types or ())
    return {token_id: vocabulary.tokens[token_id] or "" for token_id, type_ in piece_types if type_ == piece_type}


def _describe_config(spec: Spec) -> Config:
    """A role that the configuration leaves unset takes the token that the tokenizer file itself gives it."""
    config, vocabulary = spec.config, spec.vocabulary
    added_contents = {token["id"]: token["content"] for token in spec.description["added_tokens"]}

    def make_token_reference_from_content(content: str) -> TokenReference:
        return TokenReference(content=content, model_id=vocabulary.ids.get(content))

    def make_token_reference_from_id(token_id: int) -> TokenReference:
        if token_id in added_contents:
            return make_token_reference_from_content(added_contents[token_id])
        content = vocabulary.tokens[token_id] if token_id < len(vocabulary.tokens) else None
        return TokenReference(content=content, model_id=token_id)

    piece_ids = spec.description["info"].get("sentencepiece", {}) if spec.is_sentencepiece else {}
    default_ids = {
        "bos": piece_ids.get("bos_id"),
        "eos": piece_ids.get("eos_id"),
        "unk": vocabulary.unknown_id,
        "pad": spec.description["pad_id"] if config.pad_token_id is None else config.pad_token_id,
    }
    named_tokens = {
        role: make_token_reference_from_id(token_id)
        for role, token_id in default_ids.items()
        if token_id is not None and token_id >= 0
    }
    named_tokens |= {role: make_token_reference_from_content(content) for role, content in config.named_tokens.items()}
    stop_tokens = [
        make_token_reference_from_id(token_id) for token_id in sorted(config.stop_token_ids) if 0 <= token_id <= MAX_ID
    ]
    max_length = config.model_max_length
    return Config(
        named_tokens=named_tokens,
        stop_tokens=stop_tokens + ([named_tokens["eos"]] if "eos" in named_tokens else []),
        # transformers writes 1e30 for "no limit".
        model_max_length=max_length if max_length and 0 < max_length <= _MAX_STORED_LENGTH else None,
        pads_left=config.padding_side == "left",
        default_special_is_text=config.default_special == "text",
    )


def _check_distinct_tokens(added_tokens: list[AddedToken]) -> None:
    contents: dict[str, str] = {}
    for token in added_tokens:
        if (
            token["normalized"]
            and (other_content := contents.setdefault(token["normalized_content"], token["content"]))
            != token["content"]
        ):
            raise ValueError(
                f"the added tokens {other_content!r} and {token['content']!r} normalize to the same text, and the "
                "reference picks one of their ids at random; compile without them, and add them with "
                "derive(added_tokens=...)"
            )
