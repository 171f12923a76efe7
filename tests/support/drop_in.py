"""Compare a drop-in class with its original: values, types and errors."""

import os

import numpy as np

from support.assertions import FIELDS

PASSAGE = (
    "A tokenizer turns text into ids. It's the first step of every request, and at 77777 requests a second "
    "it isn't a small one: naïve code re-reads each byte, while Größe, 東京 and 😀 take several bytes apiece."
)
TEXTS = [
    "What is a tokenizer?",
    PASSAGE,
    "",
    " ",
    "  two  spaces\tand a tab\r\n",
    " ① ﬁne e\u0301 12345 𓀀",
    "a <mask> [MASK] b</s>[SEP]<|endoftext|><|im_end|> <extra_id_1>c",
    "ab",
]
ENCODING_FIELDS = (*FIELDS, "n_sequences")


def describe_value(value):
    """Returns a representation of `value` that is equal only for equal values of equal types."""
    if hasattr(value, "encodings"):
        return (
            type(value),
            describe_value(value.data),
            value.n_sequences,
            [describe_value(item) for item in value.encodings or ()],
        )
    if hasattr(value, "special_tokens_mask"):
        return len(value), {field: getattr(value, field) for field in ENCODING_FIELDS}
    if isinstance(value, np.ndarray) or hasattr(value, "device"):
        return type(value), value.dtype, value.shape, [describe_value(row) for row in value.tolist()]
    if isinstance(value, dict):
        return type(value), [(key, describe_value(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [describe_value(item) for item in value]
    return type(value), value


def capture_outcome(call, subject, *, messages=True):
    try:
        return describe_value(call(subject))
    except Exception as error:
        return "raised", type(error), str(error) if messages else None


def assert_same_outcome(call, original, drop_in, *, messages=True):
    """Assert that `call` returns or raises the same on both objects. Returns whether it succeeded."""
    expected = capture_outcome(call, original, messages=messages)
    if (actual := capture_outcome(call, drop_in, messages=messages)) != expected:
        start = max(0, len(os.path.commonprefix([repr(actual), repr(expected)])) - 100)
        location = f"line {call.__code__.co_firstlineno} {call.__defaults__ or ''}"
        raise AssertionError(
            f"{location}\nactual   {repr(actual)[start : start + 250]}\nexpected {repr(expected)[start : start + 250]}"
        )
    return expected[0] != "raised"
