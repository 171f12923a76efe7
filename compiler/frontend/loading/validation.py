"""Refuses a tokenizer.json that would crash the reference or exhaust memory, before the reference loads it.

The document has not been validated yet, so any value may be of any type.
"""

import base64
import json
import re
import string
from contextlib import suppress
from dataclasses import dataclass

from tokenizers import Tokenizer

from tokc.compiler.c_layout import C
from tokc.compiler.errors import ReferenceLibraryError, UnsupportedTokenizerError, wrap_reference_errors
from tokc.compiler.frontend.components import SEQUENCE_FIELDS, Json, flatten_components
from tokc.compiler.frontend.loading.added_tokens import read_added_tokens, read_model_tokens
from tokc.compiler.limits import MAX_PATTERN_CHARS, MAX_TOKEN_CHARS, check_token_ids, check_token_lengths
from tokc.compiler.unicode.charsmap import read_charsmap

_SAMPLE_TEXT = string.printable + "é▁中"
_CHUNK_CHARS = 256
_EXPANDING_PRE_TOKENIZERS = ("ByteLevel", "Metaspace")
_EMPTY_MODEL = {"type": "BPE", "vocab": {}, "merges": []}


@dataclass(frozen=True)
class _Step:
    json_path: str
    component: Json
    isolated: Tokenizer
    """A tokenizer with no other component."""

    def rewrite_text(self, text: str) -> str:
        if self.isolated.decoder is not None:
            return str(self.isolated.decoder.decode([text, ""]))  # Some decoders treat the last token differently.
        if self.isolated.normalizer is not None:
            return str(self.isolated.normalizer.normalize_str(text))
        return "".join(pre_token for pre_token, _ in self.isolated.pre_tokenizer.pre_tokenize_str(text))


def check_document_limits(document: Json) -> None:
    added_tokens = read_added_tokens(document)
    check_token_lengths(added_tokens, "added_tokens")
    check_token_lengths(read_model_tokens(document) - added_tokens.keys(), "model.vocab")
    if isinstance(vocab := document["model"].get("vocab"), dict):
        check_token_ids([token_id for token_id in vocab.values() if type(token_id) is int], "model.vocab")
    _check_strings("model", document["model"])
    steps = {component_key: _load_steps(document, component_key) for component_key in SEQUENCE_FIELDS}
    expanding_steps = [
        step for step in steps["pre_tokenizer"] if step.component.get("type") in _EXPANDING_PRE_TOKENIZERS
    ]
    _check_expansion(steps["normalizer"] + expanding_steps)
    _check_expansion(steps["decoder"])


def _load_steps(document: Json, component_key: str) -> list[_Step]:
    """Loads each step separately, since the reference does not report which step of a file it cannot load."""
    components = list(flatten_components(document.get(component_key), component_key))
    if len(components) > C.MAX_STAGES:
        raise UnsupportedTokenizerError(component_key, f"it has over {C.MAX_STAGES} steps")
    steps = []
    for json_path, component in components:
        _check_strings(json_path, component)
        try:
            with wrap_reference_errors("tokenizers cannot load this step"):
                isolated = Tokenizer.from_str(
                    json.dumps({"model": _EMPTY_MODEL, component_key: component}, default=float)
                )
        except ReferenceLibraryError as error:  # Its line and column are not those of the user's file.
            raise UnsupportedTokenizerError(json_path, re.sub(r" at line \d+ column \d+$", "", str(error))) from error
        steps.append(_Step(json_path, component, isolated))
    return steps


def _check_strings(json_path: str, component: Json) -> None:
    for key, value in component.items():
        if key == "precompiled_charsmap":  # The reference panics on a corrupt or empty one.
            try:
                blob = base64.b64decode(value)
            except ValueError, TypeError:
                raise UnsupportedTokenizerError(json_path, "the character map is corrupt: it is not base64") from None
            if not read_charsmap(blob, json_path).units.size:
                raise UnsupportedTokenizerError(json_path, "the character map is empty, which tokenizers cannot load")
        elif key == "pattern" and isinstance(value, dict):
            if any(isinstance(text, str) and len(text) > MAX_PATTERN_CHARS for text in value.values()):
                raise UnsupportedTokenizerError(
                    f"{json_path}.pattern", f"it exceeds the limit of {MAX_PATTERN_CHARS:,} characters"
                )
        elif isinstance(value, str) and len(value) > MAX_TOKEN_CHARS:
            raise UnsupportedTokenizerError(
                f"{json_path}.{key}", f"it exceeds the limit of {MAX_TOKEN_CHARS:,} characters"
            )


def _check_expansion(steps: list[_Step]) -> None:
    """Steps that each expand the previous step's output take exponential space, even to normalize an added token.

    Each step is run on a sample text, and on the outputs and replacement strings of all earlier steps.
    """
    texts: list[str] = []
    for step in steps:
        if step.component.get("type") == "Strip":  # It only shortens, and the reference's can panic.
            continue
        with suppress(ReferenceLibraryError), wrap_reference_errors():  # A regex may exceed its retry limit.
            texts = [_rewrite_within_limit(step, text) for text in {*texts, _SAMPLE_TEXT}]
        texts += [text for text in map(step.component.get, ("content", "prepend")) if isinstance(text, str)]


def _rewrite_within_limit(step: _Step, text: str) -> str:
    result = ""
    for start in range(0, len(text), _CHUNK_CHARS):
        result += step.rewrite_text(text[start : start + _CHUNK_CHARS])
        if len(result) > MAX_TOKEN_CHARS:
            raise UnsupportedTokenizerError(
                step.json_path, f"a short text expands beyond the limit of {MAX_TOKEN_CHARS:,} characters"
            )
    return result
