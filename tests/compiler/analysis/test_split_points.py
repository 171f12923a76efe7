"""The split-point proofs against the reference, and the mask splitters against the unoptimized plan."""

import json
import random
from pathlib import Path

import pytest

from support import generators
from support.assertions import ERROR, capture_result, derive_per_isa
from support.splits import assert_splits_match_reference, make_split, make_split_source
from tokc.compiler.analysis.plan import make_plan
from tokc.compiler.analysis.split_points import pipeline, safety
from tokc.compiler.codegen.image import build_image
from tokc.compiler.frontend.readers import read_spec
from tokc.compiler.verify.inputs import load_edge_case_texts

GRAMMARS = json.loads(Path(__file__).with_name("grammars.json").read_bytes())
# These two never split at spaces. Their split points come from the vocabulary.
GRAMMARS_WITHOUT_WORDS = {"mistral", "superbpe"}
PROSE = "It was 1865, and the committee's report (see page 42) had not yet reached Paris.\nNobody asked why.\n"


def find_boundaries(splitter, text):
    """Returns the positions, at least two characters from either end, where a boundary rule matches."""
    contexts = {index: splitter.contexts.to_indices(text[index - 2 : index + 2]) for index in range(2, len(text) - 1)}
    rules = splitter.boundary_rules
    return {
        index for index, context in contexts.items() if any(rule.class_sets[range(4), context].all() for rule in rules)
    }


def generate_long_runs(rng):
    """Returns runs of digits and whitespace whose lengths are around the counts in published regexes."""
    lengths = [1, 2, 3, 4, 5, 7, 8, 9, 31, 33, 255, 509, 510, 511, 512, 513, 514, 1020, 1021, 1025]
    separators = ["", "a", ".", "\n", "\t", " ", "²", "中"]
    return "".join(rng.choice("7٣  \t\n") * rng.choice(lengths) + rng.choice(separators) for _ in range(4))


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAMMARS)
def test_mask_splitter_agrees_with_reference_and_unoptimized_plan(build_tokenizer, generic_build, name):
    source, rng = make_split_source(GRAMMARS[name]["pre_tokenizer"]), random.Random(name)
    edge_cases = load_edge_case_texts()
    assert_splits_match_reference(build_tokenizer, source, [*edge_cases, *(generate_long_runs(rng) for _ in range(40))])
    spec = read_spec(source)
    unoptimized = generic_build.load(build_image(spec, make_plan(spec, optimize=False)))
    for tokenizer in derive_per_isa(build_tokenizer(source)):
        for _ in range(100):
            excerpts = (text[rng.randrange(9) :][:12] for text in rng.choices(edge_cases, k=12))
            text = "x" * rng.randrange(70) + "".join(excerpts)
            assert tokenizer.encode_full(text).offsets == unoptimized.encode_full(text).offsets, text


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(GRAMMARS.keys() - GRAMMARS_WITHOUT_WORDS))
def test_mask_splitter_finds_most_pre_token_boundaries(name):
    source = make_split_source(GRAMMARS[name]["pre_tokenizer"])
    plan = make_plan(read_spec(source))
    pre_token_count = len(source.load_tokenizer().encode(PROSE))
    assert len(find_boundaries(plan.splitter, PROSE)) >= max(1, 0.7 * (pre_token_count - 2))
    assert plan.has_partition_points


@pytest.fixture(params=["default limits", "low limits"])
def analysis_limits(request, monkeypatch):
    """Low limits make small regexes exercise the approximations that large ones need."""
    if request.param == "low limits":
        monkeypatch.setattr(safety, "_MAX_CONTEXT_WORK", 12)
        monkeypatch.setattr(safety, "MAX_CONTEXT_CLASSES", 4)
        monkeypatch.setattr(pipeline, "MAX_CONTEXT_CLASSES", 5)
        monkeypatch.setattr(pipeline, "analyze_split_safety", safety.analyze_split_safety.__wrapped__)


@pytest.mark.usefixtures("analysis_limits")
@pytest.mark.parametrize("seed", generators.get_seeds(60))
def test_every_proved_context_is_safe_in_the_reference(seed):
    rng = random.Random(seed)
    prefixes = ["", "", *generators.ANCHORS, r"\G", "(?<=a)", "(?<!ab)", r"(?<=\s)"]
    checked_count = 0
    while not checked_count:
        splits = [
            make_split(
                "|".join(rng.choice(prefixes) + generators.generate_regex(rng, 2) for _ in range(rng.randint(1, 3))),
                rng.choice(generators.BEHAVIORS),
                rng.random() < 0.2,
            )
            for _ in range(rng.randint(1, 3))
        ]
        source = make_split_source(*splits)
        if (reference := capture_result(source.load_tokenizer)) == ERROR:
            continue
        contexts = make_plan(read_spec(source)).splitter.contexts
        for text in ("".join(rng.choices("aabs  1\n.", k=rng.randint(4, 10))) for _ in range(150)):
            for index in range(2, len(text) - 1):
                context = contexts.to_indices(text[index - 2 : index + 2])
                if not (contexts.boundary[context] or contexts.inside[context]):
                    continue
                left = reference.encode(text[:index]).offsets
                right = [(start + index, end + index) for start, end in reference.encode(text[index:]).offsets]
                if contexts.inside[context]:
                    left, right = left[:-1], [(left[-1][0], right[0][1]), *right[1:]]
                assert left + right == reference.encode(text).offsets, (splits, text, index)
                checked_count += 1


def test_regex_with_many_classes_gets_a_mask_splitter(build_tokenizer):
    keywords = "|".join(chr(0x3B1 + index) + chr(0x430 + index) + chr(0x5D0 + index) for index in range(25))
    source = make_split_source(make_split(keywords), make_split(generators.GRAMMARS[0]))
    splitter = make_plan(read_spec(source)).splitter
    assert find_boundaries(splitter, "one two, three") == {3, 7, 8}
    rng = random.Random(0)
    parts = [*keywords.split("|"), *keywords, *"  .a1"]
    assert_splits_match_reference(build_tokenizer, source, ["".join(rng.choices(parts, k=40)) for _ in range(300)])


@pytest.mark.parametrize(
    ("pattern", "length"),
    [
        (r"\p{N}{1,3}|\p{L}+|\s+", 3),
        (r"\p{L}+|\p{N}{2}", 2),
        (r"\p{L}+| ?\p{N}{1,4}", 4),
        (r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{L}+", None),
        (r"\p{N}+a|\p{N}{1,3}|\p{L}+", None),
    ],
)
def test_digits_are_split_by_count_only_where_that_is_safe(build_tokenizer, pattern, length):
    source = make_split_source(make_split(pattern))
    repeat = make_plan(read_spec(source)).bounded_repeat
    assert (repeat and repeat.length) == length
    rng = random.Random(pattern)
    parts = ["1", "23", "4567890", 70 * "8", "٣", "a", "xyz", " ", "."]
    assert_splits_match_reference(build_tokenizer, source, ["".join(rng.choices(parts, k=30)) for _ in range(200)])


def test_adjacent_split_points_leave_enough_text_for_a_match(build_tokenizer):
    source = make_split_source(make_split(r"\w{2,}", "Contiguous"), {"type": "Digits", "individual_digits": True})
    contexts = make_plan(read_spec(source)).splitter.contexts
    assert not contexts.boundary[contexts.to_indices("b2c,")]
    assert_splits_match_reference(build_tokenizer, source, [offset * "x" + 9000 * "b2c,," for offset in range(5)])
