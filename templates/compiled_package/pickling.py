"""A pickle holds a tokenizer's name, fingerprint and derived changes, and never its tables."""

import json
import os
import pickle
import pkgutil
import sys
from functools import lru_cache
from importlib.machinery import PathFinder
from operator import methodcaller
from typing import Any

from .chat.templates import compile_chat_template
from .deriving import create_derived_tokenizer, make_added_token
from .description import Description, list_added_tokens, read_description

# An Encoding is pickled with its tokenizer, so a data loader sends the same one with every batch. Deriving it each time
# would take a tenth of a second for a model with thousands of added tokens.
_CACHED_TOKENIZER_COUNT = 4


class _ModuleReference:
    """Unpickles as the module's own tokenizer: by `import` if that finds this package, or else by tokc.load."""

    def __init__(self, tokenizer: Any) -> None:
        self.name, self.directory = tokenizer.name, tokenizer.folder

    def __reduce__(self) -> tuple[Any, ...]:
        package = f"tokc_{self.name}"
        spec = PathFinder.find_spec(package)
        is_importable = spec is not None and spec.origin is not None and os.path.dirname(spec.origin) == self.directory
        if is_importable or "tokc" not in sys.modules:
            return pkgutil.resolve_name, (f"{package}:tokenizer",)
        return sys.modules["tokc"].load, (self.name,)


def reduce_tokenizer(tokenizer: Any) -> tuple[Any, ...]:
    changes = _serialize_changes(tokenizer._description) if tokenizer._is_derived else "{}"
    restore = methodcaller("_restore", tokenizer.fingerprint, tokenizer.cache_bytes, changes)
    return restore, (_ModuleReference(tokenizer),)


def reduce_result(tokenizer: Any, restore_method: str, *fields: object) -> tuple[Any, ...]:
    """A Batch or a ChatEncoding needs its module only for its type, so the derived changes are omitted."""
    return methodcaller(restore_method, *fields), (_ModuleReference(tokenizer),)


@lru_cache(_CACHED_TOKENIZER_COUNT)
def _serialize_changes(description_json: str) -> str:
    description: Description = json.loads(description_json)
    changes = {
        "added_tokens": list_added_tokens(description),
        "template": description["post_processor"],
        "chat_templates": {template["name"]: template["source"] for template in description["chat_templates"]},
    }
    return json.dumps(changes, separators=(",", ":"))


def _apply_changes(base_tokenizer: Any, changes: dict[str, Any]) -> Description:
    """The tokens keep their pickled ids: `derive` may have taken several calls to assign them."""
    description = read_description(base_tokenizer)
    description["added_tokens"] = [
        make_added_token(base_tokenizer, token, token["id"]) for token in changes["added_tokens"]
    ]
    description["post_processor"] = changes["template"]
    # A pickle holds only the source of a chat template, since the format of a program may change between releases.
    if (sources := changes.get("chat_templates")) is not None:
        compiled_templates = {
            (template["name"], template["source"]): template for template in description["chat_templates"]
        }
        description["chat_templates"] = [
            compiled_templates.get(item) or compile_chat_template(*item) for item in sources.items()
        ]
    return description


@lru_cache(_CACHED_TOKENIZER_COUNT)
def restore_tokenizer(base_tokenizer: Any, fingerprint: str, cache_bytes: int, changes_json: str) -> Any:
    tokenizer, changes = base_tokenizer, json.loads(changes_json)
    if changes or cache_bytes != base_tokenizer.cache_bytes:
        tokenizer = create_derived_tokenizer(
            base_tokenizer, _apply_changes(base_tokenizer, changes) if changes else None, cache_bytes
        )
    if tokenizer.fingerprint != fingerprint:
        raise pickle.UnpicklingError(
            f"the tokenizer {base_tokenizer.name!r} in {base_tokenizer.folder} is not the one that was pickled: "
            f"its fingerprint is {tokenizer.fingerprint[:12]}, not {fingerprint[:12]}. Compile the same source here."
        )
    return tokenizer
