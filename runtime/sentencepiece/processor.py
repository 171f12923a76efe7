"""`sentencepiece.SentencePieceProcessor` over a compiled module.

The module encodes, decodes, normalizes and looks up pieces. Every other call runs on sentencepiece itself, and so does
every call that the module rejects, so that the error is sentencepiece's own.
"""

import functools
import hashlib
import operator
import os
import re
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tokc import on_demand
from tokc.reference_library import warn_of_fallback
from tokc.sentencepiece.model_files import open_model_files

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.source import Source

# ModelProto's piece types.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
# The attributes that hold the constructor's options, here and in sentencepiece.
OPTION_ATTRIBUTES = (
    *("_return_type", "_add_bos", "_add_eos", "_reverse", "_emit_unk_piece"),
    *("_enable_sampling", "_nbest_size", "_alpha", "_num_threads"),
)
# The attributes that `_attach_module` and `_reference` compute, which a pickle omits.
DERIVED_ATTRIBUTES = ("_special_ids", "_unknown_piece_id", "_files", "_reference")
ENCODE_RETURN_TYPES = (int, str, bytes, "numpy", "offset_mapping")
INPUT_ERRORS = (TypeError, ValueError, LookupError, OverflowError)


def _add_snake_case_names[T](cls: type[T]) -> type[T]:
    """sentencepiece has each method under two names, such as `EncodeAsIds` and `encode_as_ids`."""
    for name, member in list(vars(cls).items()):
        if name[0].isupper():
            setattr(cls, "_".join(re.findall("NBest|[A-Z][a-z]*", name)).lower(), member)
    return cls


def _forward_to_reference(name: str) -> Callable[..., Any]:
    def call_reference(self: SentencePieceProcessor, *args: Any, **kwargs: Any) -> Any:
        return self._get_reference_method(name)(*args, **kwargs)

    return call_reference


def _fall_back_on_reference[**P](method: Callable[P, Any]) -> Callable[P, Any]:
    """Repeat a call on sentencepiece if `method` returns `NotImplemented` or rejects its input."""

    @functools.wraps(method)
    def call_with_fallback(self: SentencePieceProcessor, *args: Any, **kwargs: Any) -> Any:
        if self._compiled is not None:
            try:
                if (result := method(self, *args, **kwargs)) is not NotImplemented:  # type: ignore[arg-type]
                    return result
            except INPUT_ERRORS:
                pass
        return self._get_reference_method(method.__name__)(*args, **kwargs)

    return call_with_fallback  # type: ignore[return-value]


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _select_return_type(return_type: Any, out_type: Any, default: Any) -> Any:
    """`out_type` is sentencepiece's older name for `return_type`."""
    if out_type is None:
        return default if return_type is None else return_type
    if return_type is not None:
        raise ValueError("give either return_type or out_type, not both")
    return out_type


def _convert_to_str(text: Any) -> str:
    return text if isinstance(text, str) else bytes.decode(text)


def _make_source(model: bytes, file_name: str, model_sha256: str) -> Source:
    import sentencepiece

    from tokc.source import Source

    sentencepiece.SentencePieceProcessor().LoadFromSerializedProto(model)  # Raises its own error for a corrupt model.
    return Source("sentencepiece", model, info={"source": file_name, "source_sha256": model_sha256})


@_add_snake_case_names
class SentencePieceProcessor:
    """As `sentencepiece.SentencePieceProcessor`. A model is compiled the first time that it is loaded.

    A pickle stores the attributes by name, and an attribute that it lacks takes its default from the class. As with
    sentencepiece, it holds the model, so it loads on any machine. After `from_compiled` it names the module instead.
    """

    _compiled: Tokenizer | None = None
    _uncompiled_model = b""
    _is_loaded_from_model = False
    _enable_sampling, _nbest_size, _alpha = False, -1, 0.1

    def __init__(
        self,
        model_file: str | os.PathLike[str] | None = None,
        model_proto: bytes | None = None,
        out_type: Any = None,
        add_bos: bool = False,
        add_eos: bool = False,
        reverse: bool = False,
        emit_unk_piece: bool = False,
        enable_sampling: bool = False,
        nbest_size: int = -1,
        alpha: float = 0.1,
        num_threads: int = -1,
        return_type: Any = None,
    ) -> None:
        self._return_type = _select_return_type(return_type, out_type, int)
        if self._return_type not in (*ENCODE_RETURN_TYPES, "proto", "serialized_proto"):
            raise ValueError(f"return_type={self._return_type!r} is not supported")
        self._add_bos, self._add_eos, self._reverse = add_bos, add_eos, reverse
        self._emit_unk_piece = emit_unk_piece
        self._enable_sampling, self._nbest_size, self._alpha = enable_sampling, nbest_size, alpha
        self._num_threads = num_threads
        if model_file or model_proto:
            self.Load(model_file, model_proto)

    @classmethod
    def from_file(cls, model_file: str | os.PathLike[str], **options: Any) -> Self:
        processor = cls._create_without_model(options)
        processor.LoadFromFile(model_file)
        return processor

    @classmethod
    def from_proto(cls, model_proto: bytes, **options: Any) -> Self:
        processor = cls._create_without_model(options)
        processor.LoadFromSerializedProto(model_proto)
        return processor

    @classmethod
    def from_compiled(cls, compiled: Tokenizer, **options: Any) -> Self:
        """Wrap a tokenizer that was compiled from a `.model` file."""
        processor = cls._create_without_model(options)
        processor._attach_module(compiled)
        return processor

    @classmethod
    def _create_without_model(cls, options: dict[str, Any]) -> Self:
        if "model_file" in options or "model_proto" in options:
            raise ValueError("the model is already given, so model_file and model_proto cannot be passed as options")
        return cls(**options)

    def Load(self, model_file: str | os.PathLike[str] | None = None, model_proto: bytes | None = None) -> bool:
        if model_file and not model_proto:
            return self.LoadFromFile(model_file)
        if model_proto and not model_file:
            return self.LoadFromSerializedProto(model_proto)
        raise ValueError("give exactly one of model_file and model_proto")

    def LoadFromFile(self, filename: str | os.PathLike[str]) -> bool:
        path = Path(os.fsdecode(filename))
        try:
            model = path.read_bytes()
        except OSError as error:
            raise RuntimeError(f'NOT_FOUND: "{path}": {error.strerror}') from error
        return self._load_model(model, path.name)

    def LoadFromSerializedProto(self, serialized: Any) -> bool:
        model = serialized.SerializeToString() if hasattr(serialized, "SerializeToString") else serialized
        return self._load_model(model, "MODEL_FILE")

    def _load_model(self, model: bytes, file_name: str) -> bool:
        model_sha256 = hashlib.sha256(model).hexdigest()
        try:
            compiled = on_demand.find_or_compile(
                "source_sha256",
                model_sha256,
                name=f"spm-{model_sha256[:12]}",
                source=lambda: _make_source(model, file_name, model_sha256),
                may_compile=True,
                hint=f"Build it with `tokc compile {file_name}` where there is a C compiler.",
            )
        except Exception as error:
            if not on_demand.is_unsupported_tokenizer_error(error):
                raise
            warn_of_fallback(error, "sentencepiece")
            self._compiled, self._uncompiled_model = None, bytes(model)
        else:
            self._attach_module(compiled)
            vars(self).pop("_uncompiled_model", None)
        self._is_loaded_from_model = True
        vars(self).pop("_reference", None)
        return True

    def _attach_module(self, compiled: Tokenizer) -> None:
        info = compiled.info
        if "sentencepiece" not in info:
            raise ValueError(f"{compiled.name} was not compiled from a SentencePiece model")
        self._special_ids: dict[str, int] = info["sentencepiece"]
        self._files = open_model_files(compiled.folder, info.get("source_sha256"))
        # `unk_id()` is -1 if the text of `trainer_spec.unk_piece` belongs to a piece of another type.
        unk_id = self._special_ids["unk_id"]
        self._unknown_piece_id: int = unk_id if unk_id >= 0 else self._files.pieces["types"].index(UNKNOWN)
        # A module may have been compiled with --add-bos or --add-eos. Here those are options of each call.
        self._compiled = compiled.derive(template=None) if compiled.num_special_tokens_to_add() else compiled

    @property
    def compiled(self) -> Tokenizer:
        if self._compiled is None:
            raise RuntimeError("INTERNAL: Model is not initialized, or tokc could not compile it.")
        return self._compiled

    @functools.cached_property
    def _reference(self) -> Any:
        """sentencepiece's own processor, with the same model."""
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=self.serialized_model_proto())

    def _get_reference_method(self, name: str) -> Any:
        """The method `name` of sentencepiece's processor, with this processor's current options."""
        vars(self._reference).update({attribute: getattr(self, attribute) for attribute in OPTION_ATTRIBUTES})
        self._reference._out_type = self._return_type  # Its name in sentencepiece 0.2.1.
        return getattr(self._reference, name)

    @property
    def _processor(self) -> Any:
        return self._reference._processor

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in DERIVED_ATTRIBUTES}
        if self._is_loaded_from_model:
            state |= {"_compiled": None, "_uncompiled_model": b"", "model_proto": self.serialized_model_proto()}
        return state

    def __setstate__(self, state: dict[str, Any] | bytes) -> None:
        if isinstance(state, bytes):  # sentencepiece accepts a serialized model as the state.
            SentencePieceProcessor.__init__(self, model_proto=state)
            return
        vars(self).update(state)
        if (model := vars(self).pop("model_proto", None)) is not None:
            self.LoadFromSerializedProto(model)
        elif self._compiled is not None:
            self._attach_module(self._compiled)

    @_fall_back_on_reference
    def Encode(
        self,
        input: Any,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        reverse: bool | None = None,
        emit_unk_piece: bool | None = None,
        enable_sampling: bool | None = None,
        nbest_size: int | None = None,
        alpha: float | None = None,
        num_threads: int | None = None,
        thread_pool: object = None,
        return_type: Any = None,
        out_type: Any = None,
        return_bytes: bool | None = None,
    ) -> Any:
        """Ids or pieces for a text, or for each text of a list."""
        if self._enable_sampling if enable_sampling is None else enable_sampling:
            return NotImplemented
        return_type = _select_return_type(return_type, out_type, self._return_type)
        add_bos = self._add_bos if add_bos is None else add_bos
        add_eos = self._add_eos if add_eos is None else add_eos
        reverse = self._reverse if reverse is None else reverse
        thread_count = operator.index(self._num_threads if num_threads is None else num_threads)
        is_batch = isinstance(input, list)
        if return_type is int and return_bytes is None and not (is_batch or add_bos or add_eos or reverse):
            return self.compiled.encode(input)

        texts = input if is_batch else [input]
        emit_unk_piece = self._emit_unk_piece if emit_unk_piece is None else emit_unk_piece
        if return_type == "offset_mapping" and not (add_bos or add_eos or reverse or emit_unk_piece):
            as_bytes = bool(texts and isinstance(texts[0], bytes)) if return_bytes is None else return_bytes
            rows = [self._encode_with_offsets(text, as_bytes) for text in texts]
            return rows if is_batch else rows[0]
        if return_type not in (int, str, bytes, "numpy") or return_bytes is not None:
            return NotImplemented

        prefix: list[Any] = [self._special_ids["bos_id"]] if add_bos else []
        suffix: list[Any] = [self._special_ids["eos_id"]] if add_eos else []
        if -1 in prefix + suffix or (emit_unk_piece and self._special_ids["unk_id"] == -1):
            return NotImplemented  # The model lacks a requested piece.
        if return_type in (int, "numpy"):
            rows = self._encode_ids(texts, thread_count)
        else:
            rows = [self._encode_pieces(text, emit_unk_piece) for text in texts]
            prefix, suffix = self.IdToPiece(prefix), self.IdToPiece(suffix)
        if prefix or suffix or reverse:
            rows = [prefix + (row[::-1] if reverse else row) + suffix for row in rows]
        if return_type is bytes:
            rows = [[piece.encode() for piece in row] for row in rows]
        elif return_type == "numpy":
            import numpy as np

            # Read-only views, as sentencepiece returns.
            rows = [np.frombuffer(array("i", row).tobytes(), np.int32) for row in rows]
        return rows if is_batch else rows[0]

    def _encode_ids(self, texts: list[Any], thread_count: int) -> list[Any]:
        if len(texts) == 1:
            return [self.compiled.encode(texts[0])]
        return self.compiled.encode_batch(texts, threads=thread_count if thread_count > 0 else None).tolist()

    def _encode_pieces(self, text: str | bytes, emit_unk_piece: bool) -> list[Any]:
        ids = self.compiled.encode(text)
        if self._unknown_piece_id not in ids:
            return list(map(self.compiled.id_to_token, ids))
        pieces = self.compiled.encode_full(text).tokens  # An unknown piece is returned as the text that it covers.
        if not emit_unk_piece:
            return pieces
        # sentencepiece looks that text up again, and keeps it if it is a piece that encoding never selects.
        return list(map(self.compiled.id_to_token, map(self._get_piece_id, pieces)))

    def _encode_with_offsets(self, text: str | bytes, as_bytes: bool) -> Any:
        encoding = self.compiled.encode_full(_convert_to_str(text).encode() if as_bytes else _convert_to_str(text))
        pieces = [piece.encode() for piece in encoding.tokens] if as_bytes else encoding.tokens
        return {"ids": encoding.ids, "pieces": pieces, "offsets": encoding.offsets}

    def EncodeAsIds(self, input: Any, **options: Any) -> Any:
        return self.Encode(input, return_type=int, **options)

    def EncodeAsPieces(self, input: Any, **options: Any) -> Any:
        return self.Encode(input, return_type=str, **options)

    def EncodeAsNumpy(self, input: Any, **options: Any) -> Any:
        return self.Encode(input, return_type="numpy", **options)

    def EncodeAsOffsetMapping(self, input: Any, **options: Any) -> Any:
        return self.Encode(input, return_type="offset_mapping", **options)

    @_fall_back_on_reference
    def Decode(
        self,
        input: Any,
        return_type: Any = None,
        out_type: Any = None,
        num_threads: int | None = None,
        thread_pool: object = None,
        return_bytes: bool | None = None,
    ) -> Any:
        """The text of an id or a piece, of a sequence of either, or of each sequence in a batch."""
        if return_bytes is not None or not isinstance(num_threads, int | None):
            return NotImplemented
        return_type = _select_return_type(return_type, out_type, str)
        if return_type is not str and return_type is not bytes:
            return NotImplemented
        if type(input) is not list and not _is_sequence(input):
            input = [] if input is None else [input]
        is_batch = type(input[0]) is not int and _is_sequence(input[0]) if len(input) else getattr(input, "ndim", 1) > 1
        if not is_batch:
            return self._decode_row(input, return_type)
        piece_types = {type(row[0]) if isinstance(row[0], str | bytes) else None for row in input if len(row)}
        if len(piece_types) > 1:  # The batch mixes ids, str and bytes.
            return NotImplemented
        return [self._decode_row(row, bytes if bytes in piece_types else return_type) for row in input]

    def _decode_row(self, row: Any, return_type: type) -> str | bytes:
        if len(row) and isinstance(row[0], str | bytes):
            return_type = bytes if isinstance(row[0], bytes) else return_type
            # A piece that is not in the vocabulary gives None, which `decode` rejects.
            row = [self.compiled.token_to_id(_convert_to_str(piece)) for piece in row]
        text = self.compiled.decode(row)
        return text.encode() if return_type is bytes else text

    @_fall_back_on_reference
    def Normalize(self, input: Any, with_offsets: bool | None = None) -> Any:
        if with_offsets:
            return NotImplemented
        return list(map(self._normalize_text, input)) if isinstance(input, list) else self._normalize_text(input)

    def _normalize_text(self, text: str | bytes) -> str | bytes:
        normalized = self.compiled.normalize(text)
        return normalized.encode() if isinstance(text, bytes) else normalized

    @_fall_back_on_reference
    def GetPieceSize(self) -> int:
        return self.compiled.vocab_size

    @_fall_back_on_reference
    def PieceToId(self, piece: Any) -> Any:
        return list(map(self._get_piece_id, piece)) if _is_sequence(piece) else self._get_piece_id(piece)

    def _get_piece_id(self, piece: str | bytes) -> int:
        id = self.compiled.token_to_id(_convert_to_str(piece))
        return self._unknown_piece_id if id is None else id

    def _map_ids(self, ids: Any, function: Callable[[int], Any]) -> Any:
        """Apply `function` to one id, or to each id of a sequence."""
        is_sequence = _is_sequence(ids)
        values = list(map(operator.index, ids if is_sequence else [ids]))
        if values and not 0 <= min(values) <= max(values) < self.compiled.vocab_size:
            return NotImplemented
        return list(map(function, values)) if is_sequence else function(values[0])

    def _check_piece_type(self, ids: Any, piece_type: int) -> Any:
        return self._map_ids(ids, lambda id: self._files.pieces["types"][id] == piece_type)

    @_fall_back_on_reference
    def IdToPiece(self, id: Any) -> Any:
        return self._map_ids(id, self.compiled.id_to_token)

    @_fall_back_on_reference
    def GetScore(self, id: Any) -> Any:
        return self._map_ids(id, self._files.pieces["scores"].__getitem__)

    @_fall_back_on_reference
    def IsUnknown(self, id: Any) -> Any:
        return self._check_piece_type(id, UNKNOWN)

    @_fall_back_on_reference
    def IsControl(self, id: Any) -> Any:
        return self._check_piece_type(id, CONTROL)

    @_fall_back_on_reference
    def IsUnused(self, id: Any) -> Any:
        return self._check_piece_type(id, UNUSED)

    @_fall_back_on_reference
    def IsByte(self, id: Any) -> Any:
        return self._check_piece_type(id, BYTE)

    @_fall_back_on_reference
    def unk_id(self) -> int:
        return self._special_ids["unk_id"]

    @_fall_back_on_reference
    def bos_id(self) -> int:
        return self._special_ids["bos_id"]

    @_fall_back_on_reference
    def eos_id(self) -> int:
        return self._special_ids["eos_id"]

    @_fall_back_on_reference
    def pad_id(self) -> int:
        return self._special_ids["pad_id"]

    def serialized_model_proto(self) -> bytes:
        return self._uncompiled_model if self._compiled is None else self._files.read_model()

    Tokenize = Encode
    Detokenize = DecodeIds = DecodePieces = Decode
    __len__ = piece_size = vocab_size = GetPieceSize
    __getitem__ = PieceToId

    EncodeAsProto = _forward_to_reference("EncodeAsProto")
    DecodeIdsAsProto = _forward_to_reference("DecodeIdsAsProto")
    DecodePiecesAsProto = _forward_to_reference("DecodePiecesAsProto")
    SampleEncodeAsIds = _forward_to_reference("SampleEncodeAsIds")
    SampleEncodeAsPieces = _forward_to_reference("SampleEncodeAsPieces")
    SampleEncodeAsNumpy = _forward_to_reference("SampleEncodeAsNumpy")
    SampleEncodeAsProto = _forward_to_reference("SampleEncodeAsProto")
    NBestEncode = _forward_to_reference("NBestEncode")
    NBestEncodeAsIds = _forward_to_reference("NBestEncodeAsIds")
    NBestEncodeAsPieces = _forward_to_reference("NBestEncodeAsPieces")
    NBestEncodeAsNumpy = _forward_to_reference("NBestEncodeAsNumpy")
    NBestEncodeAsProto = _forward_to_reference("NBestEncodeAsProto")
    ParallelEncode = _forward_to_reference("ParallelEncode")
    ParallelEncodeAsIds = _forward_to_reference("ParallelEncodeAsIds")
    ParallelEncodeAsPieces = _forward_to_reference("ParallelEncodeAsPieces")
    ParallelEncodeAsNumpy = _forward_to_reference("ParallelEncodeAsNumpy")
    ParallelEncodeAsProto = _forward_to_reference("ParallelEncodeAsProto")
