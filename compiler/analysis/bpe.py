"""Runs BPE on the text of every token, to find the texts that merge into one token and the merges that can apply.

If a token forms inside a pre-token, no merge has crossed its ends, so its text has gone through the same merges as it
does alone. A token therefore forms by one sequence of merges or never, and every other merge that produces it is dead.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from tokc.compiler.c_layout import C
from tokc.compiler.ir.spec import Bpe, Vocabulary
from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, IntArray, measure_lengths, to_code_points

NO_RANK = 1 << 40
# Longer tokens are not simulated, and keep all their merges.
_MAX_SIMULATED_CHARS = 128


@dataclass(frozen=True)
class BpeAnalysis:
    merges: IntArray
    """The rows of `Bpe.merges`, without those that are proved dead."""
    single_tokens: dict[str, int]
    """The texts that merge into one symbol, and that symbol."""
    reachable_tokens: list[str]
    """The tokens that merging may produce."""
    last_merges: IntArray
    """The row of `Bpe.merges` that completes each of `single_tokens`, if it has more than one character."""
    merges_fallback_tokens: bool
    """The unknown token or a byte token takes part in a merge, so a token's text can differ from the text it covers."""


class MergeIndex:
    """Looks up many pairs of symbols at once in rows of (left, right, result, rank)."""

    def __init__(self, merges: IntArray) -> None:
        keys = merges[:, 0] << C.ID_BITS | merges[:, 1]
        order = np.argsort(keys)
        self._sorted_keys, self._rows = np.append(keys[order], np.iinfo(np.int64).max), np.append(order, -1)
        self.results, self.ranks = np.append(merges[:, 2], 0), np.append(merges[:, 3], NO_RANK)
        """Indexed by row. The rank of row -1 is NO_RANK."""

    def find_rows(self, lefts: IntArray, rights: IntArray) -> IntArray:
        """Returns the row of each pair, or -1."""
        keys = lefts << C.ID_BITS | rights
        indices = np.searchsorted(self._sorted_keys, keys)
        return np.asarray(np.where(self._sorted_keys[indices] == keys, self._rows[indices], -1))


def find_char_symbols(bpe: Bpe, variant: int) -> IntArray:
    """Returns the symbol of each code point, or -1. Bit 0 of `variant` adds the prefix, and bit 1 the suffix."""
    prefix, suffix = bpe.prefix * (variant & 1), bpe.suffix * (variant >> 1)
    length = len(prefix) + 1 + len(suffix)
    symbols = np.full(CODE_POINT_COUNT, -1)
    for token in [token for token in bpe.symbols if len(token) == length]:
        if token.startswith(prefix) and token.endswith(suffix):
            symbols[ord(token[len(prefix)])] = bpe.symbols[token]
    return symbols


def analyze_bpe(bpe: Bpe, vocabulary: Vocabulary) -> BpeAnalysis:
    final_symbols = bpe.symbols
    if bpe.suffix:
        final_symbols = {
            token.removesuffix(bpe.suffix): symbol
            for token, symbol in bpe.symbols.items()
            if token.endswith(bpe.suffix)
        }
    texts = list(final_symbols)
    expected_symbols = np.fromiter(final_symbols.values(), np.int64, len(texts))
    lengths = measure_lengths(texts)
    is_simulated = (lengths > 0) & (lengths <= _MAX_SIMULATED_CHARS)
    results, last_rows = _run_merges(bpe, list(compress(texts, is_simulated.tolist())), lengths[is_simulated])
    is_formed = is_simulated.copy()
    is_formed[is_simulated] = results == expected_symbols[is_simulated]
    single_tokens = dict(compress(final_symbols.items(), is_formed.tolist()))
    used_rows = last_rows[is_formed[is_simulated] & (last_rows >= 0)]

    fallback_ids = [id_ for id_ in (vocabulary.unknown_id, *vocabulary.get_fallback_ids()) if id_ is not None]
    # SentencePiece falls back only after merging.
    merges_fallback_tokens = not vocabulary.piece_types and bool(np.isin(bpe.merges[:, :3], fallback_ids).any())
    merges, reachable_tokens = bpe.merges, list(bpe.symbols)
    # The proof in the module docstring holds only if each token can form from its own text alone.
    if not (bpe.prefix or bpe.suffix or merges_fallback_tokens or "" in bpe.symbols):
        is_live = ~np.isin(bpe.merges[:, 2], expected_symbols[is_simulated])
        is_live[used_rows] = True
        merges, reachable_tokens = merges[is_live], list(compress(texts, (is_formed | ~is_simulated).tolist()))
    return BpeAnalysis(merges, single_tokens, reachable_tokens, bpe.merges[used_rows], merges_fallback_tokens)


def _run_merges(bpe: Bpe, texts: list[str], lengths: IntArray) -> tuple[IntArray, IntArray]:
    """Returns for each text the one symbol that it merges into, or -1, and the row of its last merge, or -1.

    Each merge shortens a text by one symbol, so the texts advance in lock step, from the longest. In the iteration for
    `length`, `symbols` has a row for every text with exactly `length` symbols, and `pair_rows` has the merge of each
    adjacent pair. A text with no applicable merge is removed.
    """
    index = MergeIndex(bpe.merges)
    starts = lengths.cumsum() - lengths
    initial_symbols = _find_initial_symbols(bpe, to_code_points("".join(texts)), starts, lengths)
    results, last_rows = np.full(len(texts), -1), np.full(len(texts), -1)
    max_length = int(lengths.max(initial=1))
    active = np.zeros(0, np.int64)
    symbols, pair_rows = np.zeros((0, max_length), np.int64), np.zeros((0, max_length - 1), np.int64)
    for length in range(max_length, 0, -1):
        new_text_indices = np.flatnonzero(lengths == length)
        new_symbols = initial_symbols[starts[new_text_indices, None] + np.arange(length)]
        is_known = (new_symbols >= 0).all(axis=1)
        new_text_indices, new_symbols = new_text_indices[is_known], new_symbols[is_known]
        active, symbols = np.concatenate([active, new_text_indices]), np.concatenate([symbols, new_symbols])
        pair_rows = np.concatenate([pair_rows, index.find_rows(new_symbols[:, :-1], new_symbols[:, 1:])])
        if length == 1:
            break
        can_merge = (pair_rows >= 0).any(axis=1)
        active, symbols, pair_rows = active[can_merge], symbols[can_merge], pair_rows[can_merge]
        text_indices, best = np.arange(len(active)), index.ranks[pair_rows].argmin(axis=1)
        last_rows[active] = best_rows = pair_rows[text_indices, best]
        symbols[text_indices, best] = index.results[best_rows]
        symbols = symbols[np.arange(length) != best[:, None] + 1].reshape(len(active), length - 1)
        pair_rows = pair_rows[np.arange(length - 1) != best[:, None]].reshape(len(active), length - 2)
        for columns in (best - 1, best):
            rows = np.flatnonzero((columns >= 0) & (columns < length - 2))
            changed = columns[rows]
            pair_rows[rows, changed] = index.find_rows(symbols[rows, changed], symbols[rows, changed + 1])
    results[active] = symbols[:, 0]
    return results, last_rows


def _find_initial_symbols(bpe: Bpe, chars: IntArray, starts: IntArray, lengths: IntArray) -> IntArray:
    """Returns the symbol, or -1, of each of `chars`, which are the concatenated texts."""
    variants = np.full(len(chars), bool(bpe.prefix), np.int64)
    variants[starts] = 0
    variants[starts + lengths - 1] |= 2 * bool(bpe.suffix)
    symbols = np.zeros(len(chars), np.int64)
    for variant in np.flatnonzero(np.bincount(variants)).tolist():
        symbols[variants == variant] = find_char_symbols(bpe, variant)[chars[variants == variant]]
    return symbols
