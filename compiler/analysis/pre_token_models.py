"""Runs a model on one short pre-token at compile time.

Each function returns None where the result would involve an unknown token or could depend on the surrounding text. Such
a pre-token is left to the kernel.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from math import inf

from tokc.compiler.c_layout import C
from tokc.compiler.ir.spec import Bpe, Spec, Unigram, WordLevel, WordPiece
from tokc.compiler.unicode.byte_alphabet import to_byte_alphabet

type Ids = tuple[int, ...]
type PreTokenModel = Callable[[str], Ids | None]


def make_pre_token_model(spec: Spec, *, byte_level: bool) -> PreTokenModel:
    match model := spec.model:
        case Bpe():
            return _make_bpe(model, len(spec.vocabulary.tokens), byte_level)
        case Unigram():
            return _make_unigram(model, spec)
        case WordPiece():
            return partial(_tokenize_wordpiece, model)
        case WordLevel():
            # SentencePiece's word model splits before each space symbol.
            return lambda text: (model.words[text],) if text in model.words and "▁" not in text[1:] else None


def _make_bpe(model: Bpe, id_count: int, byte_level: bool) -> PreTokenModel:
    merges = {(left, right): (rank, result) for left, right, result, rank in model.merges.tolist()}

    def tokenize(text: str) -> Ids | None:
        text = to_byte_alphabet(text.encode()) if byte_level else text
        chars = [
            model.prefix * bool(index) + char + model.suffix * (index == len(text) - 1)
            for index, char in enumerate(text)
        ]
        if not all(char in model.symbols for char in chars):
            return None
        symbols = [model.symbols[char] for char in chars]
        while candidates := [
            (merges[pair][0], index, merges[pair][1]) for index, pair in enumerate(pairwise(symbols)) if pair in merges
        ]:
            _, index, result = min(candidates)
            symbols[index : index + 2] = [result]
        is_overridden = model.ignore_merges and text in model.symbols and [model.symbols[text]] != symbols
        return None if is_overridden or max(symbols) >= id_count else tuple(symbols)

    return tokenize


def _make_unigram(model: Unigram, spec: Spec) -> PreTokenModel:
    """Accepts a path only if its margin over the second best exceeds the rounding error of any cumulative score."""
    # This is at least `get_score_ulp` in kernel/encode/cumulative_score.h, and the ulp of a short float32 sum.
    ulp = max(2**-7, max(map(abs, [model.unknown_score, *model.scores])) * 2**-20)
    piece_types = spec.vocabulary.piece_types or []
    unknown_ids = {spec.vocabulary.unknown_id, *(id_ for id_, kind in enumerate(piece_types) if kind == C.PIECE_BYTE)}

    @cache
    def find_best_paths(text: str) -> tuple[float, float, Ids]:
        """Returns the scores of the best two paths, and the best path."""
        best, second, path = -inf if text else 0.0, -inf, tuple[int, ...]()
        for start in range(len(text)):
            if (id_ := model.pieces.get(text[start:])) is not None:
                head_best, head_second, head_path = find_best_paths(text[:start])
                score = model.scores[id_]
                second = max(second, head_second + score, min(best, head_best + score))
                if head_best + score > best:
                    best, path = head_best + score, (*head_path, id_)
        return best, second, path

    def tokenize(text: str) -> Ids | None:
        if not all(map(model.pieces.__contains__, text)):
            return None
        best, second, path = find_best_paths(text)
        return path if best - second > 3 * len(text) * ulp and unknown_ids.isdisjoint(path) else None

    return tokenize


def _tokenize_wordpiece(model: WordPiece, text: str) -> Ids | None:
    if len(text) > model.max_word_chars:
        return None
    ids: list[int] = []
    while text:
        prefix = model.prefix if ids else ""
        length = next((length for length in range(len(text), 0, -1) if prefix + text[:length] in model.pieces), 0)
        if not length:
            return None
        ids.append(model.pieces[prefix + text[:length]])
        text = text[length:]
    return tuple(ids)
