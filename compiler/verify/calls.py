"""The calls that are made on both a reference and a compiled tokenizer."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from tokc.api import Tokenizer

type Result = dict[str, Any]
"""The values that one call returns, by field."""


class Call(NamedTuple):
    kind: Literal["encode", "encode_with_template", "pair", "decode"]
    """Encode without the template, with it, or as a pair made of the text's halves; or decode."""
    input: Any
    """A text, or the ids to decode."""

    @property
    def texts(self) -> tuple[str, ...]:
        middle = len(self.input) // 2
        return (self.input[:middle], self.input[middle:]) if self.kind == "pair" else (self.input,)


def run_call(tokenizer: Tokenizer, call: Call, fields: list[str]) -> Result:
    """The compiled tokenizer's result. If the call raises, the exception is the value of every field."""
    try:
        if call.kind == "decode":
            return {field: tokenizer.decode(call.input, skip_special_tokens=field == "decoded") for field in fields}
        add_special_tokens = call.kind != "encode"
        result: Result = {"ids": tokenizer.encode(*call.texts, add_special_tokens=add_special_tokens, special="match")}
        if other_fields := [field for field in fields if field != "ids"]:
            encoding = tokenizer.encode_full(*call.texts, add_special_tokens=add_special_tokens, special="match")
            result |= {field: getattr(encoding, field) for field in other_fields}
    except MemoryError:
        raise
    except Exception as error:
        return dict.fromkeys(fields, error)
    return result


def format_call(call: Call, field: str) -> str:
    """The Python expression that gives one field of the call's result."""
    if call.kind == "decode":
        return f"decode({call.input}{'' if field == 'decoded' else ', skip_special_tokens=False'})"
    arguments = ", ".join(map(ascii, call.texts)) + (", add_special_tokens=False" if call.kind == "encode" else "")
    return f"encode({arguments})" if field == "ids" else f"encode_full({arguments}).{field}"
