"""The patterns and special tokens of tiktoken's encodings, which rank files do not contain.

Every pattern here matches at every position of every text, so it drops nothing.
"""

from typing import NamedTuple


class KnownEncoding(NamedTuple):
    pattern: str
    special_tokens: dict[str, int]


R50K_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
_CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_O200K_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_KIMI_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_KIMI_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_PATTERN = (
    r"[\p{Han}]+"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_KIMI_UPPER}*{_KIMI_LOWER}+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_KIMI_UPPER}+{_KIMI_LOWER}*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _make_special_tokens(**ids: int) -> dict[str, int]:
    """Returns the ids by token text: `end=1` becomes `{"<|end|>": 1}`."""
    return {f"<|{name}|>": token_id for name, token_id in ids.items()}


def _list_harmony_tokens() -> dict[str, int]:
    named_tokens = _make_special_tokens(
        startoftext=199998, endoftext=199999, constrain=200003, channel=200005, start=200006, end=200007
    )
    named_tokens |= _make_special_tokens(message=200008, call=200012, endofprompt=200018) | {"<|return|>": 200002}
    # tiktoken also calls 200018 <|reserved_200018|>, but a tokenizer.json allows only one text for an id.
    return named_tokens | {
        f"<|reserved_{token_id}|>": token_id
        for token_id in range(200000, 201088)
        if token_id not in named_tokens.values()
    }


_R50K = KnownEncoding(R50K_PATTERN, _make_special_tokens(endoftext=50256))
KNOWN_ENCODINGS = {
    "gpt2": _R50K,
    "r50k_base": _R50K,
    "p50k_base": _R50K,
    "p50k_edit": KnownEncoding(
        R50K_PATTERN, _make_special_tokens(endoftext=50256, fim_prefix=50281, fim_middle=50282, fim_suffix=50283)
    ),
    "cl100k_base": KnownEncoding(
        _CL100K_PATTERN,
        _make_special_tokens(
            endoftext=100257, fim_prefix=100258, fim_middle=100259, fim_suffix=100260, endofprompt=100276
        ),
    ),
    "o200k_base": KnownEncoding(_O200K_PATTERN, _make_special_tokens(endoftext=199999, endofprompt=200018)),
    "o200k_harmony": KnownEncoding(_O200K_PATTERN, _list_harmony_tokens()),
}
