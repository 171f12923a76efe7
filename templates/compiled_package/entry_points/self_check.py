"""`python -m tokc_<name>` checks every kernel that this CPU has against results recorded from the reference."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

MIN_COMPARISON_COUNT = 20
"""The minimum number of compared texts that have tokens. With fewer, a check fails as inconclusive."""


def find_first_difference(tokenizer: Any, cases: list[dict[str, Any]]) -> str | None:
    for case in cases:
        text = case["text"]
        encoding = tokenizer.encode_full(text, add_special_tokens=False, special="match")
        result = {
            "ids": tokenizer.encode(text, special="match"),
            "offsets": [list(span) for span in encoding.offsets],
            "decoded": tokenizer.decode(case["ids"]),
        }
        for field, actual in result.items():
            if actual != case[field]:
                return f"for {text!a:.1000}, {field} should be {case[field]!a:.1000} but is {actual!a:.1000}"
    return None


def main() -> None:
    directory = Path(__file__).parent
    tokenizer = import_module(directory.name).tokenizer
    try:
        cases = json.loads((directory / "expected.json").read_bytes())
        case_count = sum(bool(case["offsets"]) for case in cases)
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{directory.name} is NOT checked: cannot read expected.json: {error}")
    if case_count < MIN_COMPARISON_COUNT:
        sys.exit(
            f"{directory.name} is NOT checked: expected.json has {case_count} texts with tokens, "
            f"and {MIN_COMPARISON_COUNT} are required"
        )
    for isa in tokenizer.isas:
        if difference := find_first_difference(tokenizer.derive(isa=isa), cases):
            sys.exit(f"{directory.name} is NOT exact on the {isa} kernel: {difference}")
    print(f"{directory.name} is exact on {len(cases)} texts, on each of these kernels: {', '.join(tokenizer.isas)}")


if __name__ == "__main__":
    main()
