"""Arguments, results and errors that the methods share."""

import enum
import inspect
import pickle
from collections import UserDict

import numpy as np
import pyarrow as pa
import pytest

from support import hub


def test_ids_stay_ordinary_ints_once_they_are_shared(gpt2):
    text = "!" + 2000 * hub.PROSE
    expected = gpt2.encode_array(text).tolist()
    gpt2.encode(text)
    ids = gpt2.encode(text)
    assert ids == expected and ids[0] == 0 and not ids[0]
    assert {type(item) for item in ids} == {int}
    assert (set(ids), sum(ids), pickle.loads(pickle.dumps(ids))) == (set(expected), sum(expected), expected)


def test_positions_past_32_bits_are_refused(gpt2):
    """Neither input takes real memory."""
    with pytest.raises(ValueError, match="exceeds a limit"):
        gpt2.encode_full(bytes(2**32), max_length=2**30)
    with pytest.raises(ValueError, match="exceeds a limit"):
        gpt2.encode_segments([("a " * 2**19, False)] * 2**12 + [("<|endoftext|>", True)], max_length=8)


def test_choice_may_be_a_member_of_an_enum(gpt2):
    left = enum.StrEnum("Side", ["left"]).left
    assert gpt2.encode("one two", max_length=1, truncation_side=left) == gpt2.encode(" two")


def test_special_tokens_come_only_from_trusted_segments(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "t5")
    end = tok.token_to_id("</s>")
    for untrusted_text in ("</s>", "＜／ｓ＞"):
        assert tok.encode(untrusted_text, add_special_tokens=False).count(end) == 1
        assert (
            tok.encode_segments(
                [("a</s>", True), (untrusted_text, False), ("</s>", True)], add_special_tokens=False
            ).count(end)
            == 2
        )
        with pytest.raises(ValueError, match="'</s>' at character 3"):
            tok.encode(f"ab {untrusted_text}", special="error")
    assert end not in tok.encode_segments([("</", True), ("s>", False)], add_special_tokens=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.encode(None), TypeError, "str or bytes, not NoneType"),
        (lambda t: t.encode(), TypeError, "missing"),
        (lambda t: t.encode("a", maxlength=3), TypeError, "unexpected keyword argument 'maxlength'"),
        (lambda t: t.encode("a", special="none"), ValueError, "'match', 'text'"),
        (lambda t: t.encode("a", max_length=-1), ValueError, "max_length must be at least 0"),
        (lambda t: t.encode("ab\ud800"), UnicodeEncodeError, "position 2"),
        (lambda t: t.encode(9000 * "a " + "\ud800", max_length=4), UnicodeEncodeError, "position 18000"),
        (lambda t: t.encode(b"ab\xe2\x80"), UnicodeDecodeError, "position 2"),
        (lambda t: t.encode(b"\xed\xa0\x80"), UnicodeDecodeError, "position 0"),
        (lambda t: t.encode(9000 * b"a " + 10**7 * b"\x80"), UnicodeDecodeError, "position 18000"),
        (lambda t: t.encode_batch([b"a", b"b", b"c\xff", b"\xff"]), UnicodeDecodeError, r"position 1.*row 2"),
        (lambda t: t.encode("a", pretokenized=True), TypeError, "list of words"),
        (lambda t: t.encode_batch("abc"), TypeError, "put a single one in a list"),
        (lambda t: t.encode_batch({"text": ["a"]}), TypeError, "not a mapping"),
        (lambda t: t.encode_padded(["a"], UserDict(text=["a"]), pad_id=0), TypeError, "not a mapping"),
        (lambda t: t.encode_batch(["a", 3]), TypeError, r"not int \(row 1\)"),
        (lambda t: t.encode_batch(["a", "\udc00"]), UnicodeEncodeError, r"position 0.*row 1"),
        (lambda t: t.encode_batch(["a"], ["b", "c"]), ValueError, "1 texts but 2 pairs"),
        (lambda t: t.encode_padded(["a"], dtype="float32"), ValueError, "int64, int32 or uint32, not float32"),
        (lambda t: t.encode_padded(["a"], dtype="int32", pad_id=2**31), ValueError, "pad_id=2147483648 exceeds"),
        (lambda t: t.id_to_bytes("a"), TypeError, "must be an integer, not str"),
        (lambda t: t.encode_batch(pa.array([1])), TypeError, "must hold strings"),
        (lambda t: t.encode_full("a b c d e", max_length=4, stride=2), ValueError, "stride"),
        (lambda t: t.encode_segments([("a", "yes")]), TypeError, "True or False"),
        (lambda t: t.decode([1, -1]), OverflowError, "index 1"),
        (lambda t: t.decode([1.0]), TypeError, "index 0"),
        (lambda t: t.decode(np.ones((2, 2), int)), TypeError, "index 0 must be an integer, not numpy.ndarray"),
        (lambda t: t.decode_batch([[1], "a"]), TypeError, "row 1"),
        (lambda t: t.chunk("a", 2), ValueError, "must exceed"),
        (lambda t: t.derive(template="[NOPE] $A"), ValueError, "not a token"),
        (lambda t: t.derive(template={"type": "Sequence", "processors": 3}), ValueError, "not a valid post_processor"),
        (
            lambda t: t.derive(template={"type": "BertProcessing", "cls": [5, 1], "sep": ["a", 1]}),
            ValueError,
            "not a valid post_processor",
        ),
        (lambda t: t.derive(added_tokens=[{"content": "a", "special": "no"}]), TypeError, "special must be True or"),
        (lambda t: t.derive(cache_bytes=1e6), TypeError, "cache_bytes must be an integer, not float"),
        (lambda t: t.derive(cache_bytes=1 << 70), ValueError, "cache_bytes must be a number of bytes from"),
        (lambda t: t.derive(isa="mmx"), ValueError, r"cannot run; it can run \(.*'portable'"),
    ],
)
def test_errors_name_the_cause(bert, call, error, message):
    with pytest.raises(error, match=message):
        call(bert)
    assert bert.encode("a") == [101, 1037, 102]


def test_methods_have_signatures_and_the_tokenizer_has_a_repr(bert):
    assert "max_length" in inspect.signature(bert.encode_padded).parameters
    assert "30522 tokens" in repr(bert)


@pytest.mark.parametrize("method", ["encode", "encode_array", "count", "encode_full", "encode_batch", "encode_padded"])
@pytest.mark.parametrize(("text_count", "max_length"), [(1, 0), (1, 1), (2, 2)])
def test_max_length_below_the_template_is_an_error(bert, method, text_count, max_length):
    texts = [["a b c"] if method in ("encode_batch", "encode_padded") else "a b c"] * text_count
    with pytest.raises(ValueError, match=f"max_length={max_length} is less than the {text_count + 1} ids"):
        getattr(bert, method)(*texts, max_length=max_length)


def test_max_length_bounds_a_template_that_repeats_the_text(bert):
    pieces = [{"Sequence": {"id": name, "type_id": 0}} for name in "AAB"]
    tok = bert.derive(
        template={"type": "TemplateProcessing", "single": pieces[:2], "pair": pieces, "special_tokens": {}}
    )
    assert len(tok.encode("a b", max_length=4)) == 4
    with pytest.raises(ValueError, match="max_length=3 is less than the 4 ids"):
        tok.encode("a b", max_length=3)
