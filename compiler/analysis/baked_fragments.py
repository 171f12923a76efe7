"""Chooses the fragments of the baked vocabulary table, and computes their ids.

A fragment qualifies if the pre-tokenizer provably makes one pre-token of it, and that pre-token has the same ids
wherever it occurs. The candidates are the vocabulary's tokens, and the frequent fragments of any profile.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import TYPE_CHECKING

import numpy as np

from tokc.compiler.analysis.pre_token_models import Ids, make_pre_token_model
from tokc.compiler.analysis.split_points.pre_token_dfa import INITIAL_STATE, PreTokenDfa
from tokc.compiler.c_layout import C
from tokc.compiler.ir.spec import Bpe, Spec, Unigram, WordLevel, WordPiece
from tokc.compiler.unicode.byte_alphabet import decode_tokens
from tokc.compiler.unicode.charsets import BoolArray, to_code_points

if TYPE_CHECKING:
    from tokc.compiler.analysis.plan import Plan

# Each candidate costs a run of the model, and the rarest tokens are seldom whole pre-tokens.
_MAX_TOKENIZED_CANDIDATES = 50_000
# A word is about this many times likelier to follow a space than not.
_LEADING_SPACE_FREQUENCY_RATIO = 8


def find_baked_fragments(spec: Spec, plan: Plan, profile_fragments: Sequence[str]) -> dict[bytes, Ids]:
    """Returns the ids of each fragment, as Latin-1 with a space for its replacement, likeliest first."""
    dfa, replacement = plan.pre_token_dfa, plan.space_replacement
    prefix = dfa.prefix if dfa else ""
    if not prefix and len(plan.pre_tokenizer) != (dfa.stage_count if dfa else 0):
        return {}
    drops_spaces = dfa is not None and bool(_starts_with_dropped_char(plan, [replacement])[0])

    def to_pre_token(fragment: str) -> str:
        if plan.prefixes_only_pre_token_starts and not fragment.startswith(" "):
            return fragment
        return prefix + fragment.replace(" ", replacement).lstrip(replacement * drops_spaces)

    # Under `prefixes_only_pre_token_starts`, a text with no prefix is that of a fragment that continues a pre-token.
    required_prefix = "" if plan.prefixes_only_pre_token_starts else prefix
    candidates = {
        text: ids
        for text, ids in chain(
            _tokenize_texts(spec, plan, map(to_pre_token, profile_fragments)),
            _iter_vocabulary_texts(spec, plan, prefix, required_prefix),
        )
        if text.startswith(required_prefix) and text != prefix and (replacement == " " or " " not in text)
    }
    texts = list(candidates)
    if dfa and texts:
        unprefixed_texts = [text.removeprefix(prefix) for text in texts]
        texts = list(
            compress(texts, _run_dfa(dfa, unprefixed_texts) & ~_starts_with_dropped_char(plan, unprefixed_texts))
        )

    ranked = []
    for rank, text in enumerate(texts):
        unprefixed_text, starts_pre_token = text.removeprefix(prefix), text.startswith(prefix)
        key = unprefixed_text.replace(replacement, " ").encode("latin-1", "ignore")
        if len(key) != len(unprefixed_text) or b"\xff" in key:
            continue
        if drops_spaces and starts_pre_token:
            ranked.append((rank, b" " + key, candidates[text]))
        if not (plan.prefixes_only_pre_token_starts and starts_pre_token):
            ranked.append((rank * _LEADING_SPACE_FREQUENCY_RATIO if drops_spaces else rank, key, candidates[text]))
    return {key: ids for _, key, ids in sorted(ranked) if len(key) <= C.VOCABULARY_KEY_BYTES}


def _starts_with_dropped_char(plan: Plan, texts: list[str]) -> BoolArray:
    contexts = plan.splitter.contexts
    return contexts.dropped[contexts.partition.classify(to_code_points("".join(text[0] for text in texts)))]


def _run_dfa(dfa: PreTokenDfa, texts: list[str]) -> BoolArray:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    starts, classes = lengths.cumsum() - lengths, dfa.partition.classify(to_code_points("".join(texts)))
    states = np.full(len(texts), INITIAL_STATE)
    for index in range(int(lengths.max())):
        active = np.flatnonzero(lengths > index)
        states[active] = dfa.transitions[states[active], classes[starts[active] + index]]
    return dfa.accepting[states]


def _tokenize_texts(spec: Spec, plan: Plan, texts: Iterable[str]) -> Iterator[tuple[str, Ids]]:
    if texts := list(filter(None, texts)):
        tokenize = make_pre_token_model(spec, byte_level=plan.byte_level)
        yield from ((text, ids) for text in texts if (ids := tokenize(text)) and len(ids) < C.ID_LIST_WORDS)


def _iter_vocabulary_texts(spec: Spec, plan: Plan, prefix: str, required_prefix: str) -> Iterator[tuple[str, Ids]]:
    """Yields the short pre-tokens that are a token's text, likeliest first, with their ids."""
    match model := spec.model:
        case Bpe():
            return _iter_bpe_texts(model, plan, len(spec.vocabulary.tokens))
        case Unigram():
            ranks = {
                piece: -model.scores[id_] for piece, id_ in model.pieces.items() if piece.startswith(required_prefix)
            }
        case WordPiece():
            ranks = dict(model.pieces)
        case WordLevel():
            ranks = dict(model.words)
    alphabet = frozenset([*map(chr, range(255)), plan.space_replacement, prefix])
    texts = [text for text in ranks if len(text) <= C.VOCABULARY_KEY_BYTES and alphabet.issuperset(text)]
    tokenized = _tokenize_texts(spec, plan, islice(sorted(texts, key=ranks.__getitem__), _MAX_TOKENIZED_CANDIDATES))
    return ((text, ids) for text, ids in tokenized if len(ids) == 1)


def _iter_bpe_texts(model: Bpe, plan: Plan, id_count: int) -> Iterator[tuple[str, Ids]]:
    """Training adds merges in order of frequency, so the rank of a token's last merge estimates its own."""
    assert plan.bpe is not None
    ranks = dict(plan.bpe.last_merges[:, 2:].tolist())
    tokens = {
        token: id_
        for token, id_ in sorted(plan.bpe.single_tokens.items(), key=lambda item: ranks.get(item[1], -1))
        if id_ < id_count and not (model.ignore_merges and model.symbols.get(token, id_) != id_)
    }
    for data, id_ in zip(
        decode_tokens(tokens) if plan.byte_level else map(str.encode, tokens), tokens.values(), strict=True
    ):
        text = data.decode(errors="ignore")
        if len(text) <= C.VOCABULARY_KEY_BYTES and text.encode() == data:
            yield text, (id_,)
