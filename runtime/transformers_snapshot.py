"""Record the result of transformers' `from_pretrained`, so that a later process can skip building the backend.

Once transformers has resolved a model's files, it calls `_from_pretrained`, whose result depends only on the library
versions, the class, the files' contents and the options. A snapshot is stored under a hash of all four, so it is never
found for an edited file. It holds the tokenizer's attributes, without the vocabulary and without any path.
"""

import base64
import contextlib
import copy
import functools
import hashlib
import json
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
import transformers
from transformers.tokenization_utils_base import PreTrainedTokenizerBase

from tokc import backend_source

FORMAT_VERSION = 1
# The fields of `Tokenizer.info` in which `tokc compile --transformers` stores a snapshot.
KEY_FIELD = "transformers_snapshot_key"
DATA_FIELD = "transformers_snapshot"
# The backend, and the copies of its vocabulary that transformers' classes keep.
VOCABULARY_ATTRIBUTES = ("_tokenizer", "_vocab", "_vocab_scores", "_merges")
# These options decide where the files come from, which is resolved before `_from_pretrained` runs.
DOWNLOAD_OPTIONS = ("token", "cache_dir", "local_files_only", "_is_local")
# A class that keeps its vocabulary in some other attribute gets no snapshot.
MAX_SNAPSHOT_BYTES = 1 << 18


class Snapshot(NamedTuple):
    attributes: dict[str, Any]
    """The tokenizer's `__dict__`, without `VOCABULARY_ATTRIBUTES`."""
    omitted_names: list[str]
    """Those of `VOCABULARY_ATTRIBUTES` that the tokenizer has."""
    parts: dict[str, Any]
    """`backend_source.read_part` of each part of the pipeline."""
    is_bpe: bool
    vocab_sizes: tuple[int, int]
    """Without and with the added tokens."""
    added_tokens_decoder: dict[int, tokenizers.AddedToken]


class LoadCall:
    """One call of `_from_pretrained`, which can be run now or later."""

    def __init__(
        self, load: Callable[..., Any], cls: type, paths: dict[str, str | None], name: str, /, *args: Any, **kwargs: Any
    ) -> None:
        self.cls, self.name = cls, name
        self._load, self._paths, self._args, self._kwargs = load, paths, args, kwargs

    def run(self) -> Any:
        return self._load(self.cls, dict(self._paths), self.name, *self._args, **self._kwargs)

    def run_on_original_files(self) -> Any:
        """As `run`, on the contents that `key` hashed, even if a file was since edited or deleted."""
        if self._are_files_unchanged():
            return self.run()
        with tempfile.TemporaryDirectory(prefix="tokc-") as directory:
            paths = dict(self._paths)
            for index, (role, (path, data)) in enumerate(self._files.items()):
                copy_path = Path(directory, str(index), path.name)
                copy_path.parent.mkdir()
                copy_path.write_bytes(data)
                paths[role] = str(copy_path)
            return self._load(self.cls, paths, directory, *self._args, **self._kwargs | {"_is_local": True})

    @functools.cached_property
    def _files(self) -> dict[str, tuple[Path, bytes]]:
        return {role: (Path(path), Path(path).read_bytes()) for role, path in self._paths.items() if path}

    def _are_files_unchanged(self) -> bool:
        return all(path.is_file() and path.read_bytes() == data for path, data in self._files.values())

    @functools.cached_property
    def key(self) -> str | None:
        """The hash of everything that the result depends on, or None if that is not known."""
        options = {name: value for name, value in self._kwargs.items() if name not in DOWNLOAD_OPTIONS}
        options["trust_remote_code"] = bool(options.get("trust_remote_code"))
        # The version number identifies only transformers' own classes. A GGUF file holds the weights too.
        if not self.cls.__module__.startswith("transformers.") or options.get("gguf_file"):
            return None
        if any(map(_is_file_path, (*self._args, *options.values()))):
            return None
        try:
            json.dumps([self._args, options], default=tokenizers.AddedToken.__getstate__)
        except TypeError:  # An arbitrary object, whose repr does not identify its value.
            return None
        self._args, self._kwargs = copy.deepcopy((self._args, self._kwargs))  # The caller may mutate them later.
        files = sorted((role, path.name, hashlib.sha256(data).digest()) for role, (path, data) in self._files.items())
        versions = FORMAT_VERSION, transformers.__version__, tokenizers.__version__
        inputs = versions, self.cls, files, self._args, sorted(options.items())
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def _get_locations(self) -> dict[str, Any]:
        """The values that transformers stores on a tokenizer and that depend on where its files are."""
        return {role: path for role, path in self._paths.items() if path} | {
            "name_or_path": self.name,
            "is_local": self._kwargs.get("_is_local", False),
            "local_files_only": self._kwargs.get("local_files_only", False),
        }

    def take_snapshot(self, tokenizer: Any) -> bytes | None:
        """Serialize the result of `run`, which must follow a read of `key`. None if a snapshot would not be exact."""
        backend = vars(tokenizer).get("_tokenizer")
        # An attribute on the backend is a replaced method (CLIP), or marks a regex that depends on the hub (Mistral).
        if self.key is None or type(backend) is not tokenizers.Tokenizer or vars(backend):
            return None
        if "fix_mistral_regex" in tokenizer.init_kwargs or not self._are_files_unchanged():
            return None
        attributes = {name: value for name, value in vars(tokenizer).items() if name not in VOCABULARY_ATTRIBUTES}
        attributes["init_kwargs"] = dict(tokenizer.init_kwargs)
        locations = self._get_locations()
        for values in attributes, attributes["init_kwargs"]:
            for name in values.keys() & locations.keys():
                if values[name] == locations[name]:
                    values[name] = ...  # A placeholder, which `read_snapshot` fills in.
            if any(map(_is_file_path, values.values())):  # The class may have read a file that `key` does not cover.
                return None
        snapshot = Snapshot(
            attributes,
            [name for name in VOCABULARY_ATTRIBUTES if name in vars(tokenizer)],
            {part: backend_source.read_part(backend, part) for part in backend_source.PIPELINE_PARTS},
            isinstance(backend.model, tokenizers.models.BPE),
            (backend.get_vocab_size(False), backend.get_vocab_size(True)),
            dict(sorted(backend.get_added_tokens_decoder().items())),
        )
        data = zlib.compress(pickle.dumps(tuple(snapshot), protocol=5))
        return data if len(data) <= MAX_SNAPSHOT_BYTES else None

    def read_snapshot(self, data: bytes) -> Snapshot:
        """The inverse of `take_snapshot`, with this call's paths filled in. Corrupt data raises `zlib.error`."""
        snapshot = Snapshot(*pickle.loads(zlib.decompress(data)))
        for values in snapshot.attributes, snapshot.attributes["init_kwargs"]:
            values.update({name: value for name, value in self._get_locations().items() if values.get(name) is ...})
        return snapshot


def _is_file_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)


@contextlib.contextmanager
def intercept_loading(handle_call: Callable[[LoadCall], Any]) -> Iterator[None]:
    """Make the `from_pretrained` of every tokenizer class return `handle_call(call)`. The innermost use applies."""
    base: Any = PreTrainedTokenizerBase
    previous = vars(base)["_from_pretrained"]
    original = getattr(previous.__func__, "_tokc_original", previous.__func__)

    @functools.wraps(original)
    def from_pretrained(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return handle_call(LoadCall(original, cls, *args, **kwargs))

    vars(from_pretrained)["_tokc_original"] = original
    base._from_pretrained = classmethod(from_pretrained)
    try:
        yield
    finally:
        base._from_pretrained = previous


@contextlib.contextmanager
def record_snapshot(info: dict[str, Any]) -> Iterator[None]:
    """Add the snapshot of the tokenizer that is loaded inside the `with` block to a module's `info`."""

    def load_and_record(call: LoadCall) -> Any:
        key, tokenizer = call.key, call.run()
        with contextlib.suppress(ValueError):  # The pipeline cannot be compiled, which `make_source` reports.
            if data := call.take_snapshot(tokenizer):
                info.update({KEY_FIELD: key, DATA_FIELD: base64.b64encode(data).decode()})
        return tokenizer

    with intercept_loading(load_and_record):
        yield
