"""`tiktoken.registry`, which finds an encoding by name."""

import functools
import hashlib
import re
from typing import TYPE_CHECKING, Any

import tokc
from tokc.manifest import read_installed_manifests
from tokc.on_demand import find_or_compile, is_unsupported_tokenizer_error
from tokc.reference_library import make_module_getattr
from tokc.tiktoken.core import Encoding, get_definition, make_source, serialize_ranks

if TYPE_CHECKING:
    from tokc.source import Source

__getattr__ = make_module_getattr("tiktoken.registry")


# tiktoken's own encodings, which never change. Any other name belongs to a plug-in.
BUILT_IN_NAMES = ("gpt2", "r50k_base", "p50k_base", "p50k_edit", "cl100k_base", "o200k_base", "o200k_harmony")


@functools.cache
def get_encoding(encoding_name: str) -> Encoding:
    """The rank file that was compiled under this name, or else tiktoken's encoding, fetched and compiled once."""
    if not isinstance(encoding_name, str):
        raise ValueError(f"Expected a string in get_encoding, got {type(encoding_name)}")
    name = "_".join(re.findall("[a-z0-9]+", encoding_name.lower()))
    if any(installed == name and "tiktoken" in manifest["info"] for installed, manifest in read_installed_manifests()):
        return Encoding.from_compiled(tokc.load(name), encoding_name)
    encoding = _load_registered_encoding(encoding_name, f"tiktoken_{name}")
    if encoding.name == encoding_name:  # A plug-in's definition may have the name of another encoding.
        encoding._pickle_as = "name"
    return encoding


def _load_registered_encoding(encoding_name: str, tokenizer_name: str) -> Encoding:
    def fetch_source() -> Source:
        definition = _fetch_definition(encoding_name)
        info = {"tiktoken_encoding": encoding_name, "tiktoken_special_tokens": definition["special_tokens"]}
        return make_source(encoding_name, serialize_ranks(definition["mergeable_ranks"]), definition["pat_str"], info)

    try:
        compiled = find_or_compile(
            "tiktoken_encoding",
            encoding_name,
            name=tokenizer_name,
            source=fetch_source,
            may_compile=True,
            hint=f"Call tokc.tiktoken.get_encoding({encoding_name!r}) once where there are tiktoken and a C compiler.",
        )
    except Exception as error:
        if not is_unsupported_tokenizer_error(error):
            raise
        return Encoding(**_fetch_definition(encoding_name))  # This warns, and runs on tiktoken.
    encoding = Encoding.from_compiled(compiled, encoding_name, compiled.info["tiktoken_special_tokens"])
    if encoding_name in BUILT_IN_NAMES:
        return encoding
    # A plug-in may have changed since the module was compiled, so its current definition takes precedence.
    try:
        definition = _fetch_definition(encoding_name)
    except ImportError, ValueError, OSError:  # tiktoken or the plug-in is not installed, or its download failed.
        return encoding
    ranks_sha256 = hashlib.sha256(serialize_ranks(definition["mergeable_ranks"])).hexdigest()
    if ranks_sha256 == compiled.info["source_sha256"] and definition["pat_str"] == encoding._pat_str:
        return Encoding.from_compiled(compiled, encoding_name, definition["special_tokens"])
    return Encoding(**definition)


def _fetch_definition(encoding_name: str) -> dict[str, Any]:
    import tiktoken

    return get_definition(tiktoken.get_encoding(encoding_name))


def list_encoding_names() -> list[str]:
    import tiktoken

    return tiktoken.list_encoding_names()
