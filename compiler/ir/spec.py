"""What a tokenizer file means, in terms that do not depend on its format."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypedDict

from tokc.compiler.c_layout import C
from tokc.compiler.regex.automaton import Automaton
from tokc.compiler.unicode.byte_alphabet import UTF8_BYTES
from tokc.compiler.unicode.charsets import IntArray
from tokc.compiler.unicode.charsmap import Charsmap
from tokc.source import ModelConfig


@dataclass(frozen=True)
class MapChars:
    """Replaces each character with a string, regardless of its context."""

    steps: tuple[str | tuple[str, str], ...]
    """Applied in order. A step is a name for `unicode.mappings.probe_mapping`, or a character and its replacement."""


@dataclass(frozen=True)
class UnicodeForm:
    """NFD, NFC, NFKD or NFKC."""

    uses_compatibility: bool
    """It uses compatibility decompositions, as NFKD and NFKC do."""
    composes: bool


@dataclass(frozen=True)
class GraphemeRules:
    """The Precompiled normalizer of `tokenizers`, which applies a character map to each grapheme cluster."""

    charsmap: Charsmap


@dataclass(frozen=True)
class SentencePieceRules:
    """The normalizer of `sentencepiece`, which applies a character map by longest match."""

    charsmap: Charsmap
    literals: tuple[str, ...]
    """The user-defined pieces, which are copied unchanged."""
    collapses_spaces: bool
    space_before: bool
    space_after: bool
    """These two are `add_dummy_prefix`, without and with `treat_whitespace_as_suffix`."""
    escapes_spaces: bool


@dataclass(frozen=True)
class Replace:
    automaton: Automaton
    content: str
    matchable_classes: tuple[bool, ...] | None
    """[class of the automaton]: a match can contain it. None if a match can be empty or depends on its context."""


@dataclass(frozen=True)
class Strip:
    left: bool
    right: bool


@dataclass(frozen=True)
class Prefix:
    content: str
    unless_present: bool = False
    only_at_text_start: bool = False


@dataclass(frozen=True)
class ToBytes:
    """Writes the text's UTF-8 in the byte alphabet."""


@dataclass(frozen=True)
class Split:
    automaton: Automaton


@dataclass(frozen=True)
class SplitScripts:
    """Splits where the Unicode script changes."""


@dataclass(frozen=True)
class FixedLength:
    length: int


type Rewrite = MapChars | UnicodeForm | GraphemeRules | SentencePieceRules | Replace | Strip | Prefix | ToBytes
"""A stage that changes text and does not split it."""
type Stage = Rewrite | Split | SplitScripts | FixedLength


@dataclass(frozen=True)
class Bpe:
    symbols: dict[str, int]
    """The tokens that take part in merging. A symbol beyond the vocabulary's ids is intermediate: if it remains after
    merging, it is split into its parts again."""
    merges: IntArray
    """Rows of (left, right, result, rank). No pair occurs twice."""
    prefix: str = ""
    suffix: str = ""
    fuse_unknown: bool = False
    ignore_merges: bool = False


@dataclass(frozen=True)
class Unigram:
    pieces: dict[str, int]
    scores: list[float]
    unknown_score: float


@dataclass(frozen=True)
class WordPiece:
    pieces: dict[str, int]
    prefix: str
    max_word_chars: int


@dataclass(frozen=True)
class WordLevel:
    words: dict[str, int]


type Model = Bpe | Unigram | WordPiece | WordLevel


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str | None]
    """Indexed by id, with None for an unused id."""
    ids: dict[str, int]
    unknown_id: int | None
    unknown_is_error: bool = False
    """Out-of-vocabulary text raises an error, instead of being dropped."""
    byte_fallback: bool = False
    piece_types: list[int] | None = None
    """Set for a SentencePiece model, which then follows that library's semantics throughout."""

    @property
    def size(self) -> int:
        """As the reference reports it: `sentencepiece` counts ids, and `tokenizers` counts distinct texts."""
        return len(self.ids if self.piece_types is None else self.tokens)

    def get_fallback_ids(self) -> list[int | None]:
        """Returns the id of the byte-fallback token of each byte."""
        return [self.ids.get(f"<0x{byte:02X}>") if self.byte_fallback else None for byte in range(256)]

    def has_complete_fallback(self) -> bool:
        """Whether byte fallback can encode every character."""
        fallback_ids = self.get_fallback_ids()
        return all(fallback_ids[byte] is not None for byte in UTF8_BYTES)

    def find_shadowed_tokens(self) -> list[tuple[str, int]]:
        """Returns the text and id of each token whose text `ids` maps to another id, or to none."""
        if len(self.ids) == len(self.tokens):
            return []
        return [(token, id_) for id_, token in enumerate(self.tokens) if token and self.ids.get(token) != id_]


class DecodeKind(Enum):
    JOIN = C.DECODE_JOIN
    """Joins the tokens with spaces, as the reference does when there is no decoder."""
    REPLACE_TEXT = C.DECODE_REPLACE_TEXT
    """Replaces the string `pattern` with `content` in each token."""
    REWRITE = C.DECODE_REWRITE
    """Applies the stages in `rewrite` to each token."""
    STRIP = C.DECODE_STRIP
    """Removes up to `start` leading and `stop` trailing copies of the character `pattern` from each token."""
    STRIP_OUTPUT = C.DECODE_STRIP_OUTPUT
    """STRIP for the start of the whole output, which needs no buffering."""
    METASPACE = C.DECODE_METASPACE
    """Replaces `pattern` with a space, or in the first token with `content`."""
    WORDPIECE = C.DECODE_WORDPIECE
    SUFFIX = C.DECODE_SUFFIX
    """BPEDecoder: replaces the end-of-word suffix `pattern` with a space, and removes it from the last token."""
    COLLAPSE_REPEATS = C.DECODE_COLLAPSE_REPEATS
    """CTC: drops a token that equals the previous one."""
    DROP_EMPTY = C.DECODE_DROP_EMPTY
    BYTE_FALLBACK = C.DECODE_BYTE_FALLBACK
    BYTE_LEVEL = C.DECODE_BYTE_LEVEL
    FUSE = C.DECODE_FUSE
    """Concatenates all tokens into one."""
    REPLACE_INVALID_UTF8 = C.DECODE_REPLACE_INVALID_UTF8
    """Replaces invalid UTF-8 with U+FFFD."""
    SENTENCEPIECE = C.DECODE_SENTENCEPIECE


@dataclass(frozen=True)
class DecodeStep:
    kind: DecodeKind
    pattern: str = ""
    content: str = ""
    start: int = 0
    stop: int = 0
    flags: int = 0
    rewrite: tuple[Rewrite, ...] = ()


class PartialDescription(TypedDict):
    """The readers' part of the overlay's description. compiled_package/description.py documents the keys."""

    pipeline_hash: str
    added_tokens: list[dict[str, Any]]
    user_defined_pieces: list[tuple[str, int]]
    post_processor: dict[str, Any] | None
    pad_id: int | None
    info: dict[str, Any]


@dataclass(frozen=True)
class Spec:
    normalizer: list[Rewrite]
    pre_tokenizer: list[Stage]
    model: Model
    vocabulary: Vocabulary
    decoder: list[DecodeStep]
    description: PartialDescription
    component_summaries: list[tuple[str, str]]
    """The JSON path and a summary of each component, for `tokc explain`."""
    notes: list[str]
    files: dict[str, bytes] = field(default_factory=dict)
    """Files that the drop-in adapters need, stored in the compiled package."""
    config: ModelConfig = field(default_factory=ModelConfig)

    @property
    def is_sentencepiece(self) -> bool:
        return self.vocabulary.piece_types is not None
