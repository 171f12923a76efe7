"""The regex automata, against the reference."""

import json
import random

import pytest

from support import generators
from support.assertions import ERROR, PANIC, capture_result
from support.splits import assert_splits_match_reference, make_split, make_split_source
from tokc.compiler.errors import UnsupportedTokenizerError
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.verify.inputs import load_edge_case_texts
from tokc.source import Source


@pytest.mark.parametrize("seed", generators.get_seeds(300))
def test_generated_regex(build_tokenizer, seed):
    rng = random.Random(seed)
    texts = [generators.generate_text(rng, 14) for _ in range(150)]
    while True:
        pattern = "|".join(generators.generate_regex(rng) for _ in range(rng.randint(1, 3)))
        source = make_split_source(make_split(pattern, rng.choice(generators.BEHAVIORS), rng.random() < 0.2))
        # The reference rejects some patterns, and panics if one backtracks too much.
        reference = capture_result(source.load_tokenizer)
        if reference != ERROR and all(capture_result(reference.encode, text) != PANIC for text in texts):
            break
    assert_splits_match_reference(build_tokenizer, source, texts)


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            r"\p{N}{1,3}+",
            "a{2}?",
            "a{,2}",
            "a{3,1}",
            "a{,}",
            "a(?i)b|c",
            "(?i:ss|st|k|i)",
            "(?i)[ßa]",
            "(?i)ß",
            r"\pL",
        ),
        *(r"[\w]+", r"\w+", r"\h+", "[[:punct:]]", r"[\p{L}&&[^a]]+", "[]a]+", r"(?=(\d{3})+(?!\d))", "(?m).+", ".+"),
        *(
            r"(?x) a b \  # comment",
            r"a(?#note)+",
            r"\x41|\x{e9}|\u4e2d|\t|\cA",
            r"(?<=^|\s)\w",
            r"(?<!\n)^",
            r"\R",
            "",
        ),
        *(r"(?<name>a)(?'other'b)", r"\s+$", r".\Z", r"(?>a|ab)c", r"(a|ab)(c|bcd)?", r"(?<=a\b)."),
    ],
)
def test_oniguruma_syntax_matches_as_in_the_reference(build_tokenizer, pattern):
    texts = [
        "1234567 aaa a{,} abc ac C pL",
        "ß ss SS ſt ﬆ \u212a İ ı ²\u200dé",
        "a]b\r\n\nab \n",
        "ab cA中\t\x01 ba. aa.",
    ]
    assert_splits_match_reference(
        build_tokenizer, make_split_source(make_split(pattern)), [*texts, *load_edge_case_texts()[::5]]
    )


@pytest.mark.parametrize(
    "pattern",
    [
        r"([ab.])\1*",
        r"(?:([ab])\1)+",
        r"(a)\1|b",
        r"([ab])([.b])\2\1?",
        r"(x|([ab])\.\2)+",
        r"(a+)?([b.])(?!\2)",
        r"([ab])(?:\1|\.){2}",
        r"(?i:(a))([ab])\2",
        r"([ab])\\1",
    ],
)
def test_back_reference_to_one_character(build_tokenizer, pattern):
    rng = random.Random(pattern)
    texts = ["".join(rng.choices(["a", "a", "b", "b", ".", "x", "A", "\\1"], k=20)) for _ in range(200)]
    assert_splits_match_reference(build_tokenizer, make_split_source(make_split(pattern)), texts)


@pytest.mark.parametrize(
    "pattern",
    [
        *("(?<=ss).", "(?<=ß).", "(?<!ß)s", "(?<=[ß]).", "s(?:s)", "(?:s)t", "st{1}", "s(?:s[a])", "(?:[a]s)s"),
        *("a(?:[a]s)s", "s(?:)s", "s(s)", "s(?:s)?", "(?:ss)+"),
    ],
)
def test_multi_char_case_folding_spans_the_same_text_as_in_the_reference(build_tokenizer, pattern):
    rng = random.Random(pattern)
    texts = ["".join(rng.choices("ssSßẞﬆaat", k=20)) for _ in range(100)]
    assert_splits_match_reference(build_tokenizer, make_split_source(make_split(f"(?i){pattern}")), texts)


@pytest.mark.parametrize(
    "pattern",
    [
        "^.*a",
        "^.*a|^.+b",
        "(?<=a).*b",
        "(?!a).+b",
        "(?=a).*",
        r"\b.+",
        r"\b.*?b",
        "(?m)^.*a",
        "(?m)(?<=a).*b",
        r"\b.*b|a",
    ],
)
def test_assertion_before_a_dot_repeat_compiles_where_the_reference_finds_every_match(build_tokenizer, pattern):
    rng = random.Random(pattern)
    texts = ["".join(rng.choices("aab\n -", k=rng.randint(1, 12))) for _ in range(200)]
    assert_splits_match_reference(build_tokenizer, make_split_source(make_split(pattern)), texts)


def generate_search_start_regex(rng):
    """Includes empty matches, after which the reference's next search starts at the same position or one later."""
    anchors = [r"\G", r"\G", r"(?!\G)", r"(?:\G|b)", r"(?<=\G)", r"(?=\Ga)", r"a?\G"]
    bodies = ["", "a", "a*", "[ab]{2}", "(?=a)", "(?!b)", r"\s?", "a??", "."]
    alternatives = [rng.choice(anchors) + rng.choice(bodies), *rng.sample(bodies, rng.randrange(3))]
    return "|".join(rng.sample(alternatives, len(alternatives)))


@pytest.mark.parametrize("seed", generators.get_seeds(60))
def test_search_start_anchor(build_tokenizer, seed):
    rng = random.Random(seed)
    pattern = generate_search_start_regex(rng)
    texts = ["".join(rng.choices("aab é", k=rng.randrange(12))) for _ in range(100)]
    split = make_split(pattern, rng.choice(generators.BEHAVIORS), rng.random() < 0.3)
    assert_splits_match_reference(build_tokenizer, make_split_source(split), texts)

    replace = {"type": "Replace", "pattern": {"Regex": pattern}, "content": rng.choice(["", "_", "_b"])}
    model = {"type": "BPE", "vocab": {char: id_ for id_, char in enumerate("ab é_")}, "merges": []}
    source = Source("tokenizers", json.dumps({"normalizer": replace, "model": model}).encode())
    tokenizer, reference = build_tokenizer(source), source.load_tokenizer()
    for text in texts:
        actual, expected = tokenizer.encode_full(text), reference.encode(text)
        assert (actual.ids, actual.offsets) == (expected.ids, expected.offsets), (replace, text)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a+)\1", "back-reference"),
        (r"(\w)\1", "back-reference"),
        (r"(a)?\1", "back-reference"),
        (r"(a)|\1", "back-reference"),
        (r"(a)(?i:\1)", "back-reference"),
        (r"([a-z])([a-z])([a-z])([a-z])\1\2\3\4", "back-references expanded"),
        (r"(?<x>a)\k<x>", "back-reference"),
        (r"[ab]{20}a[ab]*", "too large"),
        (r"(?:(?:a{100}){100}){100}", "instructions"),
        ("(?:ab){1}?", r"a quantifier after \{1\}"),
        *(
            (pattern, "skips some matches")
            for pattern in (r"\b.*b", "(?<!a)(.+)b", r"(?=.*b)\B.+", "(?m)(?!a).+", "(?<=a).*b|.*c", "(?m)^.*a|^.+b")
        ),
        pytest.param("(" * 1000 + "a" + ")" * 1000, "nested too deeply", id="deep"),
        (r"(?~ab)", "kind of group"),
        (r"(?<=\Gaaa)", "anchor .* in the middle of a lookbehind"),
    ],
)
def test_unsupported_regex_is_refused(pattern, reason):
    with pytest.raises(UnsupportedTokenizerError, match=rf"pre_tokenizer\.pattern: .*{reason}"):
        read_spec(make_split_source(make_split(pattern)))
