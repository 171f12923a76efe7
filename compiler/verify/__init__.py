"""Compares compiled tokenizers with the reference libraries."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tokc.compiler.errors import CompileError
from tokc.compiler.verify.calls import Call
from tokc.compiler.verify.comparison import Expectation, compare_with_expectations, iter_expectations, shrink_difference
from tokc.compiler.verify.inputs import generate_edge_case_texts, load_edge_case_texts
from tokc.compiler.verify.references import Reference, load_reference
from tokc.compiler.verify.suites import generate_edge_case_calls
from tokc.source import Source
from tokc.templates.compiled_package.entry_points.self_check import MIN_COMPARISON_COUNT

if TYPE_CHECKING:
    from tokc.api import Tokenizer

__all__ = [
    "MIN_COMPARISON_COUNT",
    "Recording",
    "check_recording",
    "load_edge_case_texts",
    "record_reference",
]


@dataclass(frozen=True)
class Recording:
    """The reference's results on edge cases. Recording needs no module, so it can run while C compiles."""

    reference_name: str
    expectations: list[Expectation]
    """For `check_recording`."""
    self_check_cases: list[dict[str, Any]]
    """The JSON values that a module or a C library stores for its self-check.

    Each has "text" and "ids" = `encode(text)`; "offsets" = `encode_full(text, add_special_tokens=False).offsets`,
    as lists; and "decoded" = `decode(ids)`. Texts on which the reference fails are omitted.
    """


def record_reference(reference: Reference) -> Recording:
    self_check_cases = _record_self_check_cases(reference)
    calls = generate_edge_case_calls(reference, splice_count=300, seed=0)
    return Recording(reference.name, list(iter_expectations(reference, calls)), self_check_cases)


def check_recording(tokenizer: Tokenizer, recording: Recording, source: Source) -> str:
    """Checks ids, offsets and decoding on every kernel that this CPU has. Returns a summary.

    `source` is loaded only to shrink a difference.
    """
    comparison = compare_with_expectations(tokenizer, recording.expectations, recording.reference_name)
    if comparison.difference is not None:
        difference = shrink_difference(comparison.difference, tokenizer, load_reference(source))
        raise CompileError(f"the compiled tokenizer is not exact, which is a bug in tokc. {difference}")
    if comparison.get_min_encode_decode_count() < MIN_COMPARISON_COUNT:
        raise CompileError(f"too few calls could be compared with {recording.reference_name}: {comparison}")
    return f"Checked against {recording.reference_name} on {', '.join(tokenizer.isas)}: {comparison}"


def _record_self_check_cases(reference: Reference) -> list[dict[str, Any]]:
    texts = generate_edge_case_texts(reference, splice_count=100, seed=0)
    cases = []
    for text in texts:
        templated, encoded = (
            reference.get_result(Call("encode_with_template", text)),
            reference.get_result(Call("encode", text)),
        )
        if templated and encoded and (decoded := reference.get_result(Call("decode", templated["ids"]))):
            offsets = [list(span) for span in encoded["offsets"]]
            cases.append({"text": text, "ids": templated["ids"], "offsets": offsets, "decoded": decoded["decoded"]})
    if (usable_count := sum(bool(case["offsets"]) for case in cases)) < MIN_COMPARISON_COUNT:
        raise CompileError(
            f"the module cannot be checked: {reference.name} gives tokens for only {usable_count} of {len(texts)} "
            f"test texts, and {MIN_COMPARISON_COUNT} are required. {reference.last_error or ''}".rstrip()
        )
    return cases
