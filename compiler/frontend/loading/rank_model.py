"""Loads a rank file, with the special tokens and, for Kimi's class, the pattern from the model's other files."""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.added_tokens import apply_model_settings
from tokc.compiler.frontend.loading.encodings import KIMI_PATTERN
from tokc.compiler.frontend.loading.files import read_file
from tokc.compiler.frontend.loading.locate import Location
from tokc.compiler.frontend.loading.model_config import ModelSettings
from tokc.compiler.frontend.loading.ranks import lower_ranks, read_ranks, resolve_pattern
from tokc.source import Source

_KIMI_CLASS = "TikTokenTokenizer"
_KIMI_SPECIAL_TOKEN_COUNT = 256
_MAX_CODE_BYTES = 1 << 20


def load_rank_model(
    data: bytes, location: Location, settings: ModelSettings, pattern: str | None, special_tokens: Mapping[str, int]
) -> Source:
    is_kimi = (
        not pattern and (settings.get_custom_code() or settings.class_name or "").rpartition(".")[2] == _KIMI_CLASS
    )
    literal = None if pattern else _read_pattern_literal(location, settings)
    notes = []
    if is_kimi:
        pattern = literal or KIMI_PATTERN
        if not literal:
            notes.append(f"The code of {_KIMI_CLASS} is not among the model's files, so Kimi's pattern is used.")
    elif literal:
        raise CompileError(
            f"{location.label}: the model's own code defines its pattern, and may add tokens too; tokc never runs it. "
            f"Add --special-token TOKEN=ID for any such token, and: --pattern {shlex.quote(literal)}"
        )
    pattern = resolve_pattern(pattern, location.label)
    ranks = read_ranks(data, location.label)
    first_special_id = max(ranks.values()) + 1
    # Kimi's class gives a placeholder to each reserved id that the configuration does not name.
    reserved_ids = range(first_special_id, first_special_id + _KIMI_SPECIAL_TOKEN_COUNT) if is_kimi else ()
    contents = {token_id: f"<|reserved_token_{token_id}|>" for token_id in reserved_ids}
    contents |= {
        token_id: token["content"]
        for token_id, token in settings.declared_tokens.items()
        if token_id >= first_special_id
    }
    explicit_ids = set(special_tokens.values())
    declared_ids = {content: token_id for token_id, content in contents.items() if token_id not in explicit_ids}
    source = lower_ranks(
        ranks, pattern, declared_ids | dict(special_tokens), matches_all_text=is_kimi and pattern == KIMI_PATTERN
    )
    source = replace(source, notes=tuple(notes))
    return apply_model_settings(source, json.loads(source.data), settings, location, is_self_contained=False)


def _read_pattern_literal(location: Location, settings: ModelSettings) -> str | None:
    """The literal that the model's tokenizer code assigns to `pat_str`. The code is parsed, and never run."""
    class_path = re.fullmatch(r"(\w+)\.\w+", settings.get_custom_code() or "")
    if not class_path or not (path := location.find_sibling_file(f"{class_path[1]}.py")):
        return None
    code = read_file(path, str(path))
    literals = set()
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(code if len(code) <= _MAX_CODE_BYTES else b"")):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).lower().endswith("pat_str"):
                literals.add(_evaluate_string(node.value))
    if len(patterns := literals - {None}) != 1:
        raise CompileError(
            f"{path}: found no single literal for `pat_str`. Add --pattern REGEX with the model's regex."
        )
    return patterns.pop()


def _evaluate_string(node: ast.expr) -> str | None:
    """The value of a string literal, or of `"SEPARATOR".join([literals])`."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Attribute(ast.Constant(str(separator)), "join"), [ast.List(items) | ast.Tuple(items)]):
            parts = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
            return separator.join(parts) if len(parts) == len(items) else None
    return None
