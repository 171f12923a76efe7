"""Finds a call on which a kernel differs from the reference, and shrinks its input."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tokc.compiler.verify.calls import Call, Result, format_call, run_call
from tokc.compiler.verify.references import Reference

if TYPE_CHECKING:
    from tokc.api import Tokenizer

_MAX_SHRINK_ATTEMPTS = 5000


class Expectation(NamedTuple):
    """The reference's outcome for one call."""

    call: Call
    result: Result | None
    """None if the reference failed."""
    error: str | None


@dataclass(frozen=True)
class Difference:
    call: Call
    field: str
    isa: str
    actual: Any
    expected: Any
    reference_name: str

    def __str__(self) -> str:
        return (
            f"On the {self.isa} kernel:\n"
            f"  {format_call(self.call, self.field)}\n"
            f"  tokc gives {self.actual!a:.1000}\n"
            f"  {self.reference_name} gives {self.expected!a:.1000}"
        )


@dataclass
class Comparison:
    """The outcome of a series of calls, up to the first difference."""

    difference: Difference | None = None
    compared_count: int = 0
    encode_count: int = 0
    """The compared calls that encoded text to at least one token. Empty results agree trivially."""
    decode_count: int = 0
    """The compared calls that decoded at least one id."""
    reference_failure_count: int = 0
    """The calls that could not be compared, because the reference raised an exception."""
    reference_error: str | None = None

    def get_min_encode_decode_count(self) -> int:
        """A check needs both directions, so this is the smaller of the two counts."""
        return min(self.encode_count, self.decode_count)

    def __str__(self) -> str:
        summary = f"{self.compared_count:,} calls agree"
        if self.reference_failure_count:
            summary += f", and {self.reference_failure_count:,} were skipped because {self.reference_error:.200}"
        return summary


def compare_with_reference(tokenizer: Tokenizer, reference: Reference, calls: Iterable[Call]) -> Comparison:
    """Makes every call on every kernel, and stops at the first difference, whose input it shrinks."""
    comparison = compare_with_expectations(tokenizer, iter_expectations(reference, calls), reference.name)
    if comparison.difference is not None:
        comparison.difference = shrink_difference(comparison.difference, tokenizer, reference)
    return comparison


def iter_expectations(reference: Reference, calls: Iterable[Call]) -> Iterator[Expectation]:
    for call in calls:
        result = reference.get_result(call)
        yield Expectation(call, result, None if result else reference.last_error)


def compare_with_expectations(
    tokenizer: Tokenizer, expectations: Iterable[Expectation], reference_name: str
) -> Comparison:
    """Makes every call on every kernel, and stops at the first difference."""
    kernels = [tokenizer.derive(isa=isa) for isa in tokenizer.isas]
    comparison = Comparison()
    for call, expected, error in expectations:
        if not expected:
            comparison.reference_failure_count += 1
            comparison.reference_error = comparison.reference_error or error
            continue
        for kernel in kernels:
            if difference := _find_difference(kernel, call, expected, reference_name):
                comparison.difference = difference
                return comparison
        comparison.compared_count += 1
        comparison.encode_count += call.kind == "encode" and bool(expected["ids"])
        comparison.decode_count += call.kind == "decode" and bool(call.input)
    return comparison


def _find_difference(kernel: Tokenizer, call: Call, expected: Result, reference_name: str) -> Difference | None:
    actual = run_call(kernel, call, list(expected))
    for field, value in expected.items():
        if actual[field] != value:
            return Difference(call, field, kernel.isa, actual[field], value, reference_name)
    return None


def shrink_difference(difference: Difference, tokenizer: Tokenizer, reference: Reference) -> Difference:
    """Returns a difference with a minimal input, or `difference` itself if it cannot be reproduced."""
    kernel = tokenizer.derive(isa=difference.isa)

    def compare_input(candidate: Any) -> Difference | None:
        call = difference.call._replace(input=candidate)
        expected = reference.get_result(call)
        return _find_difference(kernel, call, expected, reference.name) if expected else None

    return compare_input(shrink_input(difference.call.input, compare_input)) or difference


def shrink_input(items: Any, is_different: Callable[[Any], object]) -> Any:
    """Deletes ever shorter spans from a text or a list while `is_different` holds, down to single items."""
    width, attempt_count = max(len(items) // 2, 1), 0
    while items and attempt_count < _MAX_SHRINK_ATTEMPTS:
        previous_length, index = len(items), 0
        while index < len(items) and attempt_count < _MAX_SHRINK_ATTEMPTS:
            attempt_count += 1
            if is_different(candidate := items[:index] + items[index + width :]):
                items = candidate
            else:
                index += width
        if width == 1 and len(items) == previous_length:
            break
        width = max(width // 2, 1)
    return items
