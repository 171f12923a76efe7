"""The reference libraries, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from packaging.version import Version

from tokc.compiler.errors import CompileError, ReferenceLibraryError, UnsupportedTokenizerError, wrap_reference_errors
from tokc.compiler.verify.calls import Call, Result
from tokc.source import Source

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Earlier versions have no offsets, and round Unigram scores differently, which changes ids.
_MIN_SENTENCEPIECE = Version("0.2.2")


class Reference(ABC):
    name: str
    """The library and its version."""
    ids: Sequence[int]
    special_tokens: list[str]
    """The added tokens, or the SentencePiece pieces whose type is neither NORMAL nor BYTE."""
    supports_pairs: bool
    last_error: str | None = None
    """The message of the most recent failure in `get_result`."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Ids with no template, by the library's fastest call."""

    @abstractmethod
    def encode_batch(self, texts: list[str]) -> object:
        """The library's fastest batch call, on all cores."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def id_to_token(self, token_id: int) -> str: ...

    @abstractmethod
    def _run_call(self, call: Call) -> Result: ...

    def get_result(self, call: Call) -> Result | None:
        """The expected result of `call`, or None if the reference fails on it."""
        try:
            with wrap_reference_errors():
                return self._run_call(call)
        except ReferenceLibraryError as error:
            self.last_error = str(error)
            return None


class _TokenizersReference(Reference):
    supports_pairs = True

    def __init__(self, tokenizer: Tokenizer) -> None:
        import tokenizers

        self.name = f"tokenizers {tokenizers.__version__}"
        self._tokenizer = tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.ids = sorted(set(self._tokenizer.get_vocab().values()))
        self.special_tokens = [token.content for _, token in sorted(self._tokenizer.get_added_tokens_decoder().items())]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def encode_batch(self, texts: list[str]) -> object:
        return self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def id_to_token(self, token_id: int) -> str:
        return str(self._tokenizer.id_to_token(token_id))

    def _run_call(self, call: Call) -> Result:
        if call.kind == "decode":
            with_special = self._tokenizer.decode(call.input, skip_special_tokens=False)
            return {"decoded": self.decode(call.input), "decoded_with_special": with_special}
        pair = call.texts[1] if call.kind == "pair" else None
        encoding = self._tokenizer.encode(call.texts[0], pair, add_special_tokens=call.kind != "encode")
        fields = {
            "encode": ("ids", "offsets", "word_ids"),
            "encode_with_template": ("ids",),
            "pair": ("ids", "type_ids"),
        }
        return {field: getattr(encoding, field) for field in fields[call.kind]}


class _SentencePieceReference(Reference):
    supports_pairs = False

    def __init__(self, source: Source) -> None:
        import sentencepiece
        from sentencepiece import sentencepiece_model_pb2

        self.name = f"sentencepiece {sentencepiece.__version__}"
        if Version(sentencepiece.__version__) < _MIN_SENTENCEPIECE:
            raise CompileError(
                f"a SentencePiece model needs sentencepiece {_MIN_SENTENCEPIECE} or later as its reference, and "
                f"{self.name} is installed. Upgrade it, or compile a wheel (--wheel) in another environment."
            )
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=source.data)
        self._add_bos, self._add_eos = source.add_bos, source.add_eos
        pieces = sentencepiece_model_pb2.ModelProto.FromString(source.data).pieces
        self.ids = range(len(pieces))
        self.special_tokens = [piece.piece for piece in pieces if piece.type not in (piece.NORMAL, piece.BYTE)]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._processor.encode(text)
        return ids

    def encode_batch(self, texts: list[str]) -> object:
        return self._processor.encode(texts)

    def decode(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids)) if ids else ""

    def id_to_token(self, token_id: int) -> str:
        return str(self._processor.id_to_piece(token_id))

    def _run_call(self, call: Call) -> Result:
        if call.kind == "decode":
            return {"decoded": self.decode(call.input)}
        if call.kind == "encode_with_template":
            return {"ids": self._processor.encode(call.input, add_bos=self._add_bos, add_eos=self._add_eos)}
        mapping = self._processor.encode_as_offset_mapping(call.input)
        return {"ids": mapping["ids"], "offsets": mapping["offsets"]}


def load_reference(source: Source, loaded_tokenizer: Tokenizer | None = None) -> Reference:
    """`loaded_tokenizer` is `source.load_tokenizer()`, if the caller has it. Its padding and truncation are reset."""
    reference: Reference
    with wrap_reference_errors(f"{source.format} cannot load this tokenizer"):
        if source.format == "sentencepiece":
            reference = _SentencePieceReference(source)
        else:
            reference = _TokenizersReference(loaded_tokenizer or source.load_tokenizer())
    if not reference.ids:
        raise UnsupportedTokenizerError("model.vocab", "it has no tokens")
    return reference
