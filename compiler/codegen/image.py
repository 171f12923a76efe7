"""The tables and constants of a compiled model: the `Model` struct of engine/model.h."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from tokc.compiler.analysis.plan import Plan
from tokc.compiler.c_layout import C, FieldValue, Struct, Table
from tokc.compiler.codegen.overlay import build_overlay
from tokc.compiler.codegen.tables.charmap import build_char_map
from tokc.compiler.codegen.tables.models import build_byte_slice, build_model_tables, build_vocabulary_tables
from tokc.compiler.codegen.tables.splitter import build_splitter_tables
from tokc.compiler.codegen.tables.stages import build_stage_tables, get_prefix_flags, get_stage_kind
from tokc.compiler.codegen.tables.vocabulary_table import build_vocabulary_table
from tokc.compiler.ir.spec import DecodeStep, Prefix, Spec
from tokc.compiler.unicode import sets
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, CHAR_BYTES
from tokc.compiler.unicode.charsets import to_code_points


@dataclass(frozen=True)
class Image:
    model: Struct
    fingerprint: str

    @property
    def sizes(self) -> dict[str, int]:
        """The size in bytes of the tables under each field of `model` that has any."""
        sizes = {
            name: sum({id(table): table.nbytes for table in _iter_tables(value)}.values())
            for name, value in self.model.items()
        }
        return {name: size for name, size in sizes.items() if size}


def _iter_tables(value: FieldValue) -> Iterator[Table]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_tables(member)


def build_image(spec: Spec, plan: Plan) -> Image:
    vocabulary = spec.vocabulary
    overlay, fingerprint = build_overlay(spec)
    stages = [*plan.normalizer, *plan.pre_tokenizer, *(stage for step in spec.decoder for stage in step.rewrite)]
    prefix = Prefix(" ", unless_present=True) if plan.prefixes_only_pre_token_starts else plan.prefix
    model: Struct = {
        "version": C.FORMAT_VERSION,
        "overlay": np.frombuffer(overlay, np.uint32),
        "normalizer": [*map(build_stage_tables, plan.normalizer)],
        "normalizer_count": len(plan.normalizer),
        "pre_tokenizer": [*map(build_stage_tables, plan.pre_tokenizer)],
        "pre_tokenizer_count": len(plan.pre_tokenizer),
        "stage_kinds": sum({1 << get_stage_kind(stage) for stage in stages}),
        "space_replacement": ord(plan.space_replacement),
        "normalizer_replaces_spaces": plan.normalizer_replaces_spaces,
        "prefix_flags": get_prefix_flags(prefix) if prefix else 0,
        "has_text_start_prefix_stage": plan.needs_text_start,
        "splitter": build_splitter_tables(plan),
        "vocabulary_table": build_vocabulary_table(plan.baked_fragments),
        "decoder": [*map(_build_decode_stage, spec.decoder)],
        "decoder_count": len(spec.decoder),
        **_build_common_tables(),
        **build_model_tables(spec, plan),
        **build_vocabulary_tables(vocabulary),
    }
    return Image(model, fingerprint)


@cache
def _build_common_tables() -> Struct:
    """Returns the tables that are the same for every model."""
    set_bit_indices = (bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))
    char_properties = (
        sets.probe_whitespace().to_mask() * C.CHAR_PROPERTY_SPACE
        | sets.probe_word_chars().to_mask() * C.CHAR_PROPERTY_WORD
    )
    return {
        "char_properties": build_char_map(char_properties),
        "byte_chars": to_code_points(BYTE_CHARS).astype(np.uint16),
        "char_bytes": CHAR_BYTES,
        "set_bit_indexes": np.frombuffer(b"".join(set_bit_indices), np.uint64),
    }


def _build_decode_stage(step: DecodeStep) -> Struct:
    return {
        "kind": step.kind.value,
        "flags": step.flags,
        "pattern": build_byte_slice(step.pattern),
        "content": build_byte_slice(step.content),
        "leading_strip_count": step.start,
        "trailing_strip_count": step.stop,
        "rewrite": [*map(build_stage_tables, step.rewrite)],
        "rewrite_count": len(step.rewrite),
    }
