"""The probes skip most unassigned and private-use code points. These tests run the reference on those too."""

import random

import pytest
from tokenizers import normalizers, pre_tokenizers

from tokc.compiler.unicode import forms, sets
from tokc.compiler.unicode.charsets import to_code_points
from tokc.compiler.unicode.mappings import probe_mapping
from tokc.compiler.unicode.probing import UNIFORM_RANGES

SAMPLES = [
    chr(char)
    for chars in UNIFORM_RANGES
    for char in (*chars[:2], chars[-1], chars.stop, *random.Random(chars.start).sample(chars, 100))
]


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w",
        r"\p{Cn}",
        r"\p{Co}",
        r"[^\s\p{L}]",
        r"\p{Noncharacter_Code_Point}",
        r"[a-\x{50000}]",
        "[\U000f0001-\U00100001]",
    ],
)
def test_regex_class_covers_the_uniform_ranges(pattern):
    expected = [not sets.remove_matches(pattern, char) for char in SAMPLES]
    assert sets.probe_regex_class(pattern).contains(to_code_points("".join(SAMPLES))).tolist() == expected


def test_mappings_cover_the_uniform_ranges():
    for normalizer, mapping in [
        (normalizers.BertNormalizer(True, False, False, False), probe_mapping("bert_clean_text")),
        (normalizers.Lowercase(), probe_mapping("lowercase")),
        (normalizers.NFKD(), forms.probe_decompositions(True)),
    ]:
        assert [char.translate(mapping) for char in SAMPLES] == [*map(normalizer.normalize_str, SAMPLES)]


def test_word_chars_cover_the_uniform_ranges():
    expected = [len(pre_tokenizers.Whitespace().pre_tokenize_str(f"a{char}")) == 1 for char in SAMPLES]
    assert sets.probe_word_chars().contains(to_code_points("".join(SAMPLES))).tolist() == expected
