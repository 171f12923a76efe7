"""The sets of characters that regex classes and pre-tokenizers select."""

import re
from functools import cache

import numpy as np
from tokenizers import Regex, decoders, pre_tokenizers

from tokc.compiler.unicode.charsets import CODE_POINT_COUNT, BoolArray, CharSet, IntArray, to_code_points, to_text
from tokc.compiler.unicode.probing import SURROGATES, fill_uniform_ranges, list_probe_chars

_PROBE_CHUNK_CHARS = 8192
# A pattern can distinguish the members of a uniform range only by naming one: literally, by number, or by its bytes.
_MAY_NAME_UNIFORM_CHAR = re.compile(r"[\U00040000-\U0010ffff]|\\(x\{[^}]{5}|x[fF]|[0-7oM])")


@cache
def _get_full_text() -> str:
    """Returns every scalar value, in descending order: otherwise "st" would match its ligature when case is ignored."""
    return to_text(np.r_[: SURROGATES.start, SURROGATES.stop : CODE_POINT_COUNT][::-1])


@cache
def _get_probe_text() -> str:
    return to_text(list_probe_chars()[::-1])


def _find_absent_chars(text: str) -> BoolArray:
    is_absent = np.ones(CODE_POINT_COUNT, np.bool_)
    is_absent[SURROGATES.start : SURROGATES.stop] = is_absent[to_code_points(text)] = False
    return is_absent


def remove_matches(pattern: str, text: str) -> str:
    return str(decoders.Replace(Regex(pattern), "").decode([text]))


@cache
def probe_regex_class(pattern: str) -> CharSet:
    """Returns the characters that a one-character pattern matches."""
    run_pattern = f"(?:{pattern}){{1,256}}"
    if _MAY_NAME_UNIFORM_CHAR.search(pattern):
        return CharSet.from_mask(_find_absent_chars(remove_matches(run_pattern, _get_full_text())))
    return CharSet.from_mask(fill_uniform_ranges(_find_absent_chars(remove_matches(run_pattern, _get_probe_text()))))


def _split_probe_text(pre_tokenizer: pre_tokenizers.PreTokenizer) -> list[str]:
    # The reference is slow on one long text.
    text = _get_probe_text()
    chunks = (text[start : start + _PROBE_CHUNK_CHARS] for start in range(0, len(text), _PROBE_CHUNK_CHARS))
    return [pre_token for chunk in chunks for pre_token, _ in pre_tokenizer.pre_tokenize_str(chunk)]


def _probe_removed_chars(pre_tokenizer: pre_tokenizers.PreTokenizer) -> CharSet:
    return CharSet.from_mask(fill_uniform_ranges(_find_absent_chars("".join(_split_probe_text(pre_tokenizer)))))


def _probe_run_members(pre_tokenizer: pre_tokenizers.PreTokenizer, member: str) -> CharSet:
    """For a pre-tokenizer that splits text into runs of two kinds, returns the characters of the kind of `member`."""
    runs = [
        run for run in _split_probe_text(pre_tokenizer) if len(pre_tokenizer.pre_tokenize_str(member + run[0])) == 1
    ]
    is_member = np.zeros(CODE_POINT_COUNT, np.bool_)
    is_member[to_code_points("".join(runs))] = True
    return CharSet.from_mask(fill_uniform_ranges(is_member))


@cache
def probe_whitespace() -> CharSet:
    """Rust's `is_whitespace`, which is also `\\s` in its regexes."""
    return _probe_removed_chars(pre_tokenizers.WhitespaceSplit())


@cache
def probe_punctuation() -> CharSet:
    return _probe_removed_chars(pre_tokenizers.Punctuation("removed"))


@cache
def probe_digits() -> CharSet:
    return _probe_run_members(pre_tokenizers.Digits(individual_digits=False), "0")


@cache
def probe_word_chars() -> CharSet:
    """`\\w` in Rust's regexes."""
    return _probe_run_members(pre_tokenizers.Whitespace(), "a")


@cache
def probe_scripts() -> IntArray:
    """Returns an id for the script of each code point, or 0 if it joins any script."""
    pre_tokenizer = pre_tokenizers.UnicodeScripts()
    split_text = pre_tokenizer.pre_tokenize_str

    def select_chars_with_script(text: str) -> str:
        """Bisects `text`: the reference drops a text in which no character has a script."""
        if not split_text(text):
            return ""
        middle = len(text) // 2
        return select_chars_with_script(text[:middle]) + select_chars_with_script(text[middle:]) if middle else text

    script_ids = np.zeros(CODE_POINT_COUNT, np.int64)
    samples: list[str] = []
    for run in _split_probe_text(pre_tokenizer):
        matches = (index for index, sample in enumerate(samples) if len(split_text(sample + run[0])) == 1)
        if (index := next(matches, len(samples))) == len(samples):
            samples.append(run[0])
        script_ids[to_code_points(select_chars_with_script(run))] = index + 1
    return fill_uniform_ranges(script_ids)
