"""Reads a tokenizer file into a Spec."""

from dataclasses import replace

from tokenizers import Tokenizer

from tokc.compiler.c_layout import C
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.readers.model_proto import read_model_proto
from tokc.compiler.frontend.readers.tokenizer_json import load_tokenizer_json, read_tokenizer_json
from tokc.compiler.ir.spec import Spec
from tokc.source import Source


def read_spec(source: Source, loaded_tokenizer: Tokenizer | None = None) -> Spec:
    """`loaded_tokenizer` is `load_tokenizer_json(source)`, if the caller has it already."""
    if source.format == "sentencepiece":
        spec = read_model_proto(source)
    else:
        spec = read_tokenizer_json(source, loaded_tokenizer or load_tokenizer_json(source))
    if len(spec.normalizer) + len(spec.pre_tokenizer) > C.MAX_STAGES:
        raise UnsupportedTokenizerError("normalizer", f"with the pre-tokenizer it has over {C.MAX_STAGES} steps")
    if len(spec.decoder) > C.MAX_DECODE_STAGES:
        raise UnsupportedTokenizerError("decoder", f"it has over {C.MAX_DECODE_STAGES} steps")
    return replace(spec, config=source.config)
