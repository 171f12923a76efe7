"""The tables of the model (BPE, Unigram, WordPiece or WordLevel) and of its vocabulary."""

import numpy as np
from numpy.typing import NDArray

from tokc.compiler.analysis.bpe import BpeAnalysis, find_char_symbols
from tokc.compiler.analysis.merge_isolation import MergeIsolation
from tokc.compiler.analysis.plan import Plan
from tokc.compiler.c_layout import C, Struct
from tokc.compiler.codegen.tables.charmap import build_char_map
from tokc.compiler.codegen.tables.dictionary import build_dictionary, build_filtered_dictionary
from tokc.compiler.codegen.tables.merges import build_merge_table
from tokc.compiler.codegen.tables.trie import build_trie
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.ir.spec import Bpe, Spec, Unigram, Vocabulary, WordLevel, WordPiece
from tokc.compiler.unicode.byte_alphabet import BYTE_CHARS, decode_tokens
from tokc.compiler.unicode.charsets import assign_row_ids, find_first_indices, to_code_points


def build_byte_slice(text: str) -> Struct:
    return {"bytes": np.frombuffer(text.encode(), np.uint8), "length": len(text.encode())}


def _to_c_id(id_: int | None) -> int:
    return int(C.NO_ID) if id_ is None else id_


def build_vocabulary_tables(vocabulary: Vocabulary) -> Struct:
    token_texts = [(token or "").encode() for token in vocabulary.tokens]
    piece_types = vocabulary.piece_types or [token is not None for token in vocabulary.tokens]
    fallback_ids = np.array([*map(_to_c_id, vocabulary.get_fallback_ids())], np.uint32)
    return {
        "id_count": len(token_texts),
        "token_count": len(vocabulary.ids),
        "token_text_bounds": np.cumsum([0, *map(len, token_texts)]).astype(np.uint32),
        "token_texts": np.frombuffer(b"".join(token_texts), np.uint8),
        "ids_by_text": np.array(sorted(vocabulary.ids.values(), key=token_texts.__getitem__), np.uint32),
        "piece_types": np.array(piece_types, np.uint8),
        "is_sentencepiece": vocabulary.piece_types is not None,
        "unknown_id": _to_c_id(vocabulary.unknown_id),
        "unknown_is_error": vocabulary.unknown_is_error,
        **({"fallback_ids": fallback_ids} if vocabulary.byte_fallback else {}),
    }


def build_model_tables(spec: Spec, plan: Plan) -> Struct:
    match model := spec.model:
        case Bpe():
            assert plan.bpe is not None
            return {"kind": C.MODEL_BPE, **_build_bpe_tables(model, plan.bpe, plan, len(spec.vocabulary.tokens))}
        case Unigram():
            unknown = _to_c_id(spec.vocabulary.unknown_id), model.unknown_score
            return {
                "kind": C.MODEL_UNIGRAM,
                "trie": build_trie([model.pieces], model.scores, unknown),
                "score_spans_text": plan.score_spans_text,
                "score_spans_pre_token": plan.score_spans_pre_token,
                "score_bound": max(map(abs, [model.unknown_score, *model.scores])),
                **({"scores": np.array(model.scores)} if plan.score_spans_text else {}),
            }
        case WordPiece():
            continuations = {
                token.removeprefix(model.prefix): id_
                for token, id_ in model.pieces.items()
                if token.startswith(model.prefix)
            }
            return {
                "kind": C.MODEL_WORDPIECE,
                "trie": build_trie([model.pieces, continuations]),
                "max_word_length": model.max_word_chars,
            }
        case WordLevel():
            return {
                "kind": C.MODEL_WORD_LEVEL,
                "dictionary": build_dictionary({word.encode(): id_ for word, id_ in model.words.items()}),
            }


def _build_bpe_tables(model: Bpe, analysis: BpeAnalysis, plan: Plan, id_count: int) -> Struct:
    # One table for each variant of `find_char_symbols`. Variants that differ only by an empty affix share it.
    variants = [variant & bool(model.prefix) | variant & 2 * bool(model.suffix) for variant in range(4)]
    symbols = {variant: find_char_symbols(model, variant) & C.NO_ID for variant in set(variants)}
    initial_symbols: Struct
    if plan.byte_level:
        rows = [symbols[variant][to_code_points(BYTE_CHARS)] for variant in variants]
        initial_symbols = {"byte_symbols": np.concatenate(rows).astype(np.uint32)}
    else:
        char_maps = {variant: build_char_map(values) for variant, values in symbols.items()}
        initial_symbols = {"symbols": tuple(char_maps[variant] for variant in variants)}
    ascii_chars = to_code_points(BYTE_CHARS[:128]) if plan.byte_level else np.arange(128)
    ascii_symbols = None if model.prefix or model.suffix else symbols[0][ascii_chars]
    symbol_count = max(id_count, max(model.symbols.values(), default=0) + 1)
    return {
        "byte_level": plan.byte_level,
        "fuse_unknown": model.fuse_unknown,
        "prefix": build_byte_slice(model.prefix),
        "suffix": build_byte_slice(model.suffix),
        "dictionary": _build_unmergeable_dictionary(model, analysis, plan),
        "merges": build_merge_table(analysis.merges, symbol_count, ascii_symbols),
        "intermediates": _build_intermediate_symbols(model, analysis, id_count),
        **initial_symbols,
        **(_build_isolation_tables(plan.merge_isolation) if plan.merge_isolation else {}),
    }


def _build_unmergeable_dictionary(model: Bpe, analysis: BpeAnalysis, plan: Plan) -> Struct:
    """Returns the tokens that only `ignore_merges` produces: merging their text gives another result."""
    if not model.ignore_merges:
        return {}
    tokens = {token: id_ for token, id_ in model.symbols.items() if analysis.single_tokens.get(token) != id_}
    keys = decode_tokens(tokens) if plan.byte_level else map(str.encode, tokens)
    # `ignore_merges` applies to whole pre-tokens, so a fragment of one must not match one of these tokens.
    flags = C.ENTRY_REQUIRES_WHOLE_PRE_TOKEN * plan.splitter.splits_pre_tokens
    return build_filtered_dictionary({key: id_ | flags for key, id_ in zip(keys, tokens.values(), strict=True)})


def _build_isolation_tables(isolation: MergeIsolation) -> Struct:
    mask_indices = assign_row_ids(isolation.conflict_masks)
    distinct_masks = isolation.conflict_masks[find_first_indices(mask_indices)]
    return {
        "isolated_symbols": (isolation.symbols & C.NO_ID).astype(np.uint32),
        "conflict_indexes": mask_indices.astype(np.uint16),
        "conflict_masks": distinct_masks.astype(np.uint32).ravel(),
    }


def _build_intermediate_symbols(model: Bpe, analysis: BpeAnalysis, id_count: int) -> NDArray[np.uint32]:
    """Returns a row of (left, right, length of left) for each symbol from `id_count` on, to undo its last merge."""
    intermediate_count = sum(symbol >= id_count for symbol in model.symbols.values())
    texts = {symbol: token for token, symbol in model.symbols.items()} if intermediate_count else {}
    rows = np.zeros((intermediate_count, 3), np.uint32)
    results = analysis.merges[:, 2]
    last_merges = analysis.last_merges[analysis.last_merges[:, 2] >= id_count]
    if too_long := np.setdiff1d(results[results >= id_count], last_merges[:, 2]).tolist():
        raise UnsupportedTokenizerError(
            "pieces", f"the unused piece {texts[too_long[0]][:20]!r}... is too long to be split into its parts"
        )
    for left, right, symbol, _ in last_merges.tolist():
        rows[symbol - id_count] = left, right, len(texts[left])
    return rows.ravel()
