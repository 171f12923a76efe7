"""Lowers a tiktoken rank file to a tokenizer.json that gives the same ids."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping

from tokenizers import Regex, pre_tokenizers

from tokc.compiler.errors import CompileError, UnsupportedTokenizerError
from tokc.compiler.frontend.components import Json, make_byte_level, make_pre_tokenizer, make_split
from tokc.compiler.frontend.loading.dialect import translate_to_oniguruma
from tokc.compiler.frontend.loading.encodings import KNOWN_ENCODINGS, R50K_PATTERN
from tokc.compiler.frontend.loading.files import decode_text
from tokc.compiler.limits import MAX_ID, check_token_lengths
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, UTF8_BYTES, to_byte_alphabet
from tokc.source import Source

MAX_TOKEN_BYTES = 1024
_NO_RANK = 1 << 32
_RANK_LINE = re.compile(r"(?>\s*(?=\S+\s+\S))?(\S*+)\s++([0-9]{1,20})\s*")


def lower_rank_file(data: bytes, label: str, pattern: str | None, special_tokens: Mapping[str, int]) -> Source:
    pattern = resolve_pattern(pattern, label)
    return lower_ranks(read_ranks(data, label), pattern, special_tokens)


def resolve_pattern(pattern: str | None, label: str) -> str:
    """The key in `KNOWN_ENCODINGS` that `pattern` names, or else `pattern` if it can be a regex."""
    names = ", ".join(KNOWN_ENCODINGS)
    if not pattern:
        raise CompileError(
            f"{label}: a rank file does not define how text is split. Add --pattern REGEX, or one of {names}. "
            "For a Kimi model, give its directory or hub name instead."
        )
    name = next((name for name in (pattern, f"{pattern}_base") if name in KNOWN_ENCODINGS), None)
    if name is None and re.fullmatch(r"[\w-]+", pattern):
        raise CompileError(f"--pattern: no encoding is named {pattern!r}. Pass a regex, or one of {names}.")
    return name or pattern


def lower_ranks(
    ranks: dict[str, int], pattern: str, special_tokens: Mapping[str, int], *, matches_all_text: bool = False
) -> Source:
    """`pattern` is a regex in tiktoken's dialect, or the name of an encoding, which also selects its special tokens."""
    special_ids = dict(special_tokens)
    name = pattern if pattern in KNOWN_ENCODINGS else None
    if name is not None:
        pattern, default_ids = KNOWN_ENCODINGS[name]
        if set(default_ids.values()).isdisjoint(ranks.values()):
            used_ids = set(special_ids.values())
            special_ids = {
                token: token_id for token, token_id in default_ids.items() if token_id not in used_ids
            } | special_ids
        else:  # Another vocabulary, which shares only the pattern.
            name = None
    matches_all_text = matches_all_text or any(pattern == known.pattern for known in KNOWN_ENCODINGS.values())
    document = build_rank_document(ranks, pattern, "--pattern", special_ids, matches_all_text=matches_all_text)
    data = json.dumps(document, ensure_ascii=False).encode()
    return Source("tokenizers", data, info={"tiktoken": {"name": name, "pattern": pattern}})


def build_rank_document(
    ranks: dict[str, int], pattern: str, pattern_label: str, special_ids: dict[str, int], *, matches_all_text: bool
) -> Json:
    """The tokenizer.json for `ranks`, which are also the ids. Errors in `pattern` are reported as `pattern_label`."""
    special_ids = _validate_special_tokens(special_ids, ranks)
    merges = [pair for token in ranks if (pair := _find_last_merge(token, ranks))]
    regex = translate_to_oniguruma(pattern, pattern_label)
    vocab = ranks
    if list(special_ids.values()) != list(range(len(ranks), len(ranks) + len(special_ids))):
        # The reference numbers added tokens from the vocabulary's size, unless the vocabulary contains them.
        _check_special_tokens_are_split(special_ids, regex)
        vocab = ranks | special_ids
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token_id, "content": token, **flags} for token, token_id in special_ids.items()],
        "pre_tokenizer": _make_rank_pre_tokenizer(pattern, regex, matches_all_text),
        "decoder": make_byte_level(),
        # tiktoken emits a pre-token whole if it is a token, as ignore_merges does.
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
    }


def read_ranks(data: bytes, label: str) -> dict[str, int]:
    """Returns the rank of each token, in order of rank. The tokens are written in the byte alphabet."""

    def parse_lines() -> Iterator[tuple[str, str, int]]:
        for line_number, line in enumerate(decode_text(data, label).splitlines(), 1):
            if fields := _RANK_LINE.fullmatch(line):
                yield f"line {line_number}", fields[1], int(fields[2])
            elif line.strip():
                raise CompileError(f"{label}, line {line_number}: expected base64, a space and a rank: {line[:60]!r}")

    return collect_ranks(parse_lines(), label)


def collect_ranks(entries: Iterable[tuple[str, str, int]], label: str) -> dict[str, int]:
    """As `read_ranks`, from (location in the file, base64 token, rank) entries."""
    ranks: dict[str, int] = {}
    used_ranks: set[int] = set()
    for location, encoded, rank in entries:
        try:
            # The empty token is written as nothing, as padding alone (Whisper), or as two quotation marks.
            token = to_byte_alphabet(base64.b64decode(encoded, validate=True)) if encoded.strip('="') else ""
        except ValueError as error:
            raise CompileError(f"{label}, {location}: the token {encoded[:60]!r} is not base64") from error
        if rank > MAX_ID:
            raise CompileError(f"{label}, {location}: the rank {rank} is out of range: the limit is {MAX_ID:,}")
        if len(token) > MAX_TOKEN_BYTES:
            raise CompileError(f"{label}, {location}: the token is longer than the limit of {MAX_TOKEN_BYTES} bytes")
        if token in ranks or rank in used_ranks:
            raise CompileError(f"{label}, {location}: an earlier entry has the same token or rank")
        ranks[token] = rank
        used_ranks.add(rank)
    for byte in UTF8_BYTES:
        if BYTE_CHARS[byte] not in ranks:
            raise UnsupportedTokenizerError(label, f"no token is the byte 0x{byte:02X}, so some text cannot be encoded")
    check_token_lengths(ranks, label)
    return dict(sorted(ranks.items(), key=lambda item: item[1]))


def _find_last_merge(token: str, ranks: dict[str, int]) -> list[str] | None:
    """Returns the two parts that tiktoken merges into `token`, or None if no merge produces it.

    Wherever a text yields the token, no merge has crossed its ends, so the merges within it ran as they do on the
    token alone. One pair is therefore enough. Listing every pair would give distinct ranks to merges that have the
    same rank in tiktoken.
    """
    parts = list(token)
    pair_ranks = [ranks.get(token[index : index + 2], _NO_RANK) for index in range(len(token) - 1)]
    while len(parts) > 2 and (min_rank := min(pair_ranks)) != _NO_RANK:
        index = pair_ranks.index(min_rank)
        parts[index] += parts.pop(index + 1)
        del pair_ranks[index]
        if index > 0:
            pair_ranks[index - 1] = ranks.get(parts[index - 1] + parts[index], _NO_RANK)
        if index < len(pair_ranks):
            pair_ranks[index] = ranks.get(parts[index] + parts[index + 1], _NO_RANK)
    return parts if len(parts) == 2 and all(part in ranks for part in parts) else None


def _validate_special_tokens(special_ids: dict[str, int], vocab: dict[str, int]) -> dict[str, int]:
    """Returns the special tokens, in order of id."""
    used_ids, alphabet = set(vocab.values()), set(BYTE_CHARS)
    for token, token_id in special_ids.items():
        location = f"special token {token!r}"
        if not (isinstance(token, str) and token and isinstance(token_id, int) and 0 <= token_id <= MAX_ID):
            raise UnsupportedTokenizerError(
                location, f"expected a non-empty string and an id of at most {MAX_ID:,}, not the id {token_id!r}"
            )
        if token.encode(errors="replace").decode() != token:
            raise UnsupportedTokenizerError(location, "it is not UTF-8")
        if token_id in used_ids:
            raise UnsupportedTokenizerError(location, f"another token has the id {token_id}")
        if token in vocab:
            raise UnsupportedTokenizerError(
                location, f"the vocabulary has an ordinary token with the same text, at id {vocab[token]}"
            )
        if not token.isascii() and alphabet.issuperset(token):
            raise UnsupportedTokenizerError(location, "its accented letters would be decoded as bytes; use only ASCII")
        used_ids.add(token_id)
    return dict(sorted(special_ids.items(), key=lambda item: item[1]))


def _check_special_tokens_are_split(special_ids: dict[str, int], regex: str) -> None:
    """A special token that is in the vocabulary must not be a pre-token too, or ordinary text would yield its id."""
    splitter = pre_tokenizers.Split(Regex(regex), "removed", invert=True)
    for token in special_ids:
        if [pre_token for pre_token, _ in splitter.pre_tokenize_str(token)] == [to_byte_alphabet(token.encode())]:
            raise UnsupportedTokenizerError(
                f"special token {token!r}",
                "the pattern keeps it as one pre-token, so the special tokens' ids must follow the ranks with no gap",
            )


def _make_rank_pre_tokenizer(pattern: str, regex: str, matches_all_text: bool) -> Json | None:
    if pattern == R50K_PATTERN:  # tiktoken's form of GPT-2's regex, which ByteLevel has built in.
        return make_byte_level(use_regex=True)
    # tiktoken drops the text between matches. Where there can be none, the lossless form of Split is equivalent.
    if matches_all_text:
        return make_pre_tokenizer([make_split({"Regex": regex}), make_byte_level()])
    return make_pre_tokenizer([make_split({"Regex": regex}, "Removed", invert=True), make_byte_level()])
