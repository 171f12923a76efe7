"""`tiktoken.Encoding` over a compiled module."""

import base64
import functools
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, SupportsIndex

from tokc.on_demand import convert_rank_file, find_or_compile, is_unsupported_tokenizer_error
from tokc.reference_library import warn_of_fallback

if TYPE_CHECKING:
    import numpy as np
    import tiktoken
    from numpy.typing import NDArray

    from tokc.api import Tokenizer
    from tokc.source import Source

type AllowedSpecial = Literal["all"] | Set[str]
type DisallowedSpecial = Literal["all"] | Collection[str] | None
NO_TOKENS: frozenset[str] = frozenset()
# Private attributes of tiktoken's class that programs use anyway.
REFERENCE_ATTRIBUTES = (
    "_core_bpe",
    "_encode_bytes",
    "_encode_only_native_bpe",
    "_encode_single_piece",
    "_special_token_values",
)


class Encoding:
    """As `tiktoken.Encoding`. The ranks and the pattern are compiled the first time that they are seen."""

    # What a pickle holds: the ranks, as tiktoken's does; the name for `get_encoding`; or a reference to the module.
    _pickle_as: Literal["definition", "name", "module"] = "definition"

    def __init__(
        self,
        name: str,
        *,
        pat_str: str,
        mergeable_ranks: dict[bytes, int],
        special_tokens: dict[str, int],
        explicit_n_vocab: int | None = None,
    ) -> None:
        ranks = serialize_ranks(mergeable_ranks)
        key = hashlib.sha256(json.dumps(pat_str).encode() + ranks).hexdigest()
        try:
            compiled = find_or_compile(
                "tiktoken_key",
                key,
                name=f"tiktoken-{key[:12]}",
                source=lambda: make_source(name, ranks, pat_str, {"tiktoken_key": key}),
                may_compile=True,
                hint="Construct this Encoding once where there is a C compiler, such as when the image is built.",
            )
        except Exception as error:
            if not is_unsupported_tokenizer_error(error):
                raise
            warn_of_fallback(error, "tiktoken")
            self._attach_reference(name, pat_str, mergeable_ranks, special_tokens)
        else:
            self._attach_module(name, compiled, special_tokens)
        if explicit_n_vocab and not explicit_n_vocab == self.n_vocab == len(mergeable_ranks) + len(special_tokens):
            raise AssertionError(f"the token ids are not exactly those below explicit_n_vocab={explicit_n_vocab}")

    @classmethod
    def from_compiled(
        cls, compiled: Tokenizer, name: str | None = None, special_tokens: dict[str, int] | None = None
    ) -> Self:
        """Wrap a tokenizer that was compiled from a rank file. `special_tokens` defaults to its added tokens."""
        if "tiktoken" not in compiled.info:
            raise ValueError(f"{compiled.name} was not compiled from a tiktoken rank file")
        if special_tokens is None:
            special_tokens = {token["content"]: token["id"] for token in compiled.added_tokens}
        encoding = cls.__new__(cls)
        encoding._attach_module(name or compiled.name, compiled, special_tokens)
        encoding._pickle_as = "module"
        return encoding

    def _attach_module(self, name: str, compiled: Tokenizer, special_tokens: dict[str, int]) -> None:
        self.name = name
        self.compiled = compiled
        self._pat_str: str = compiled.info["tiktoken"]["pattern"]
        # Special tokens are matched here, not in the module, because each call selects its own.
        self._special_tokens = dict(special_tokens)
        self._special_token_bytes = {id: token.encode() for token, id in special_tokens.items()}
        self._special_token_set = frozenset(special_tokens)
        # A text without this character has no special token. It is "", which every text contains, if the tokens begin
        # with different characters.
        self._special_prefix = os.path.commonprefix(list(special_tokens))[:1] if special_tokens else "\0"
        self._ordinary_tokenizer = compiled.derive(keep_added_tokens=False) if compiled.added_tokens else compiled
        self.max_token_value: int = max([compiled.max_token_id, *special_tokens.values()])

    def _attach_reference(
        self, name: str, pattern: str, ranks: dict[bytes, int], special_tokens: dict[str, int]
    ) -> None:
        """Make every public method tiktoken's own: an instance attribute takes precedence over a method."""
        self.name, self._pat_str, self._mergeable_ranks = name, pattern, ranks
        self._special_tokens, self._special_token_set = special_tokens, frozenset(special_tokens)
        self.max_token_value = self._reference.max_token_value
        for method_name, value in vars(type(self._reference)).items():
            if callable(value) and not method_name.startswith("_"):
                setattr(self, method_name, getattr(self._reference, method_name))

    def __repr__(self) -> str:
        return f"<Encoding {self.name!r}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._pickle_as == "module":
            return type(self).from_compiled, (self.compiled, self.name, self._special_tokens)
        if self._pickle_as == "name":
            from tokc.tiktoken.registry import get_encoding

            return get_encoding, (self.name,)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return get_definition(self)

    def __setstate__(self, definition: dict[str, Any]) -> None:
        Encoding.__init__(self, **definition)

    def encode_ordinary(self, text: str) -> list[int]:
        """Encode with the text of special tokens treated as any other text."""
        if not isinstance(text, str):
            raise TypeError(f"{type(text).__name__!r} object is not an instance of 'str'")
        try:
            return self._ordinary_tokenizer.encode(text)
        except UnicodeEncodeError:
            return self._ordinary_tokenizer.encode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    def encode(
        self, text: str, *, allowed_special: AllowedSpecial = NO_TOKENS, disallowed_special: DisallowedSpecial = "all"
    ) -> list[int]:
        """Encode. By default the text of a special token is a `ValueError`."""
        if allowed_special is NO_TOKENS and disallowed_special == "all" and self._special_prefix not in text:
            return self.encode_ordinary(text)  # The common case needs no regex.
        allowed, disallowed = self._resolve_special_tokens(allowed_special, disallowed_special)
        if disallowed and (match := _compile_alternation(disallowed).search(text)):
            raise_disallowed_special_token(match[0])
        if not allowed:
            return self.encode_ordinary(text)
        ids = []
        for index, part in enumerate(_compile_alternation(allowed).split(text)):
            ids += [self._special_tokens[part]] if index % 2 else self.encode_ordinary(part)
        return ids

    def _resolve_special_tokens(
        self, allowed: AllowedSpecial, disallowed: DisallowedSpecial
    ) -> tuple[frozenset[str], frozenset[str]]:
        allowed_tokens = self._special_token_set if allowed == "all" else frozenset(self._special_token_set & allowed)
        if disallowed == "all":
            return allowed_tokens, self._special_token_set - allowed_tokens
        return allowed_tokens, frozenset(disallowed or ())

    def encode_to_numpy(
        self, text: str, *, allowed_special: AllowedSpecial = NO_TOKENS, disallowed_special: DisallowedSpecial = "all"
    ) -> NDArray[np.uint32]:
        if self._are_texts_ordinary([text], allowed_special, disallowed_special):
            return self._ordinary_tokenizer.encode_array(text)
        import numpy as np

        ids = self.encode(text, allowed_special=allowed_special, disallowed_special=disallowed_special)
        return np.array(ids, dtype=np.uint32)

    def encode_ordinary_batch(self, text: Iterable[str], *, num_threads: int = 8) -> list[list[int]]:
        return self.encode_batch(text, num_threads=num_threads, disallowed_special=NO_TOKENS)

    def encode_batch(
        self,
        text: Iterable[str],
        *,
        num_threads: int = 8,
        allowed_special: AllowedSpecial = NO_TOKENS,
        disallowed_special: DisallowedSpecial = "all",
    ) -> list[list[int]]:
        texts = list(text)
        if self._are_texts_ordinary(texts, allowed_special, disallowed_special):
            try:
                return self._ordinary_tokenizer.encode_batch(texts, threads=num_threads).tolist()
            except UnicodeEncodeError:  # `encode` repairs lone surrogates.
                pass
        options: dict[str, Any] = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return [self.encode(item, **options) for item in texts]

    def _are_texts_ordinary(self, texts: list[str], allowed: AllowedSpecial, disallowed: DisallowedSpecial) -> bool:
        """Whether every text is a `str` that contains no allowed or disallowed special token."""
        tokens = frozenset().union(*self._resolve_special_tokens(allowed, disallowed))
        return set(map(type, texts)) <= {str} and not (tokens and any(map(_compile_alternation(tokens).search, texts)))

    def encode_single_token(self, text_or_bytes: str | bytes) -> int:
        token = text_or_bytes.encode() if isinstance(text_or_bytes, str) else text_or_bytes
        if token in self._mergeable_ranks:
            return self._mergeable_ranks[token]
        try:
            return self._special_tokens[token.decode()]
        except KeyError, UnicodeDecodeError:
            raise KeyError(token) from None

    def encode_with_unstable(self, text: str, **options: Any) -> tuple[list[int], list[list[int]]]:
        return self._reference.encode_with_unstable(text, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in REFERENCE_ATTRIBUTES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
        return getattr(self._reference, name)

    @functools.cached_property
    def _reference(self) -> tiktoken.Encoding:
        """The equal encoding of tiktoken itself, for the calls that the module does not implement."""
        import tiktoken

        return tiktoken.Encoding(**get_definition(self))

    def decode_bytes(self, tokens: Sequence[int]) -> bytes:
        # The module skips an unknown id, where tiktoken raises.
        if len(tokens) == 0 or max(tokens) < self._first_missing_id:
            return self.compiled.decode_bytes(tokens, False)
        try:
            return b"".join(self.decode_tokens_bytes(tokens))
        except KeyError as error:
            raise KeyError(f"Invalid token for decoding: {error.args[0]}") from None

    def decode(self, tokens: Sequence[int], errors: str = "replace") -> str:
        return self.decode_bytes(tokens).decode("utf-8", errors)

    def decode_single_token_bytes(self, token: int) -> bytes:
        ranks = self._ordinary_tokenizer
        token_bytes = ranks.decode_bytes([token], False) or self._special_token_bytes.get(token, b"")
        if not token_bytes and ranks.id_to_token(token) is None:  # Whisper has an empty token.
            raise KeyError(str(token))
        return token_bytes

    def decode_tokens_bytes(self, tokens: Sequence[int]) -> list[bytes]:
        return list(map(self.decode_single_token_bytes, tokens))

    def decode_with_offsets(self, tokens: Sequence[int]) -> tuple[str, list[int]]:
        """The text, and for each token the index of the first character that holds any of its bytes."""
        parts = self.decode_tokens_bytes(tokens)
        offsets, character_count = [], 0
        for part in parts:
            is_lead_byte = [byte & 0xC0 != 0x80 for byte in part]
            offsets.append(character_count if is_lead_byte[0] else character_count - 1)
            character_count += sum(is_lead_byte)
        return b"".join(parts).decode(), offsets

    def decode_batch(
        self, batch: Iterable[Sequence[int]], *, errors: str = "replace", num_threads: int = 8
    ) -> list[str]:
        return [self.decode(tokens, errors) for tokens in batch]

    def decode_bytes_batch(self, batch: Iterable[Sequence[int]], *, num_threads: int = 8) -> list[bytes]:
        return list(map(self.decode_bytes, batch))

    def token_byte_values(self) -> list[bytes]:
        return sorted(self._mergeable_ranks)

    def is_special_token(self, token: int) -> bool:
        return token in self._special_token_bytes

    @property
    def eot_token(self) -> int:
        return self._special_tokens["<|endoftext|>"]

    @property
    def special_tokens_set(self) -> set[str]:
        return set(self._special_token_set)

    @property
    def n_vocab(self) -> int:
        return self.max_token_value + 1

    @functools.cached_property
    def _mergeable_ranks(self) -> dict[bytes, int]:
        """Programs use this private attribute, because tiktoken's README reads it to extend an encoding."""
        ids = set(self.compiled.get_vocab().values()) - {token["id"] for token in self.compiled.added_tokens}
        return {self.compiled.decode_bytes([id], False): id for id in sorted(ids)}

    @functools.cached_property
    def _first_missing_id(self) -> int:
        """The lowest id that the module lacks."""
        size = self.compiled.vocab_size
        if size == self.compiled.max_token_id + 1:
            return size
        return next(id for id in range(size + 1) if self.compiled.id_to_token(id) is None)


def get_definition(encoding: Encoding | tiktoken.Encoding) -> dict[str, Any]:
    """The arguments that construct an equal encoding."""
    return {
        "name": encoding.name,
        "pat_str": encoding._pat_str,
        "mergeable_ranks": encoding._mergeable_ranks,
        "special_tokens": encoding._special_tokens,
    }


def serialize_ranks(ranks: dict[bytes, int]) -> bytes:
    return b"".join(b"%s %d\n" % (base64.b64encode(token), ranks[token]) for token in sorted(ranks))


def make_source(name: str, ranks: bytes, pattern: str, info: dict[str, Any]) -> Source:
    source = convert_rank_file(ranks, name, pattern)
    return replace(
        source, info=source.info | info | {"source": name, "source_sha256": hashlib.sha256(ranks).hexdigest()}
    )


@functools.lru_cache(maxsize=128)
def _compile_alternation(tokens: frozenset[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, reverse=True)))})")  # The longest is tried first.


def raise_disallowed_special_token(token: str) -> NoReturn:
    # Callers recognize tiktoken's error by its first line.
    raise ValueError(
        f"Encountered text corresponding to disallowed special token {token!r}.\n"
        f"Pass allowed_special={{{token!r}}} to encode it as that token, or disallowed_special=() to encode it as text."
    )
