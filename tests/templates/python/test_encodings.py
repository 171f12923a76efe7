"""The offsets and overflow windows of an Encoding."""

import ctypes
import gc
import weakref

import pytest

from support import hub


def test_offsets_of_bytes_count_bytes(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "roberta")
    in_bytes = [
        tuple(len(hub.PROSE[:offset].encode()) for offset in span) for span in tok.encode_full(hub.PROSE).offsets
    ]
    assert tok.encode_full(hub.PROSE.encode()).offsets == in_bytes


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("pretokenized", [False, True])
def test_offsets_of_windows_of_bytes(build_tokenizer, side, pretokenized):
    tok, _ = hub.load_with_reference(build_tokenizer, "roberta")
    words = [hub.PROSE, "東京", hub.PROSE] if pretokenized else [hub.PROSE]

    def list_windows(words):
        text = words if pretokenized else words[0]
        encoding = tok.encode_full(text, text, max_length=30, stride=3, truncation_side=side, pretokenized=pretokenized)
        return [encoding, *encoding.overflowing]

    for str_window, bytes_window in zip(
        list_windows(words), list_windows([word.encode() for word in words]), strict=True
    ):
        texts = [words[word if pretokenized and word else 0] for word in str_window.word_ids]
        spans = zip(texts, str_window.offsets, strict=True)
        assert bytes_window.offsets == [tuple(len(text[:offset].encode()) for offset in span) for text, span in spans]


@pytest.mark.parametrize("pretokenized", [False, True])
def test_reference_cycle_between_text_and_encoding_is_collected(gpt2, pretokenized):
    text = type("Document", (str,), {})("one two")
    text.encoding = encoding = gpt2.encode_full([text] if pretokenized else text, pretokenized=pretokenized)
    weak_reference = weakref.ref(text)
    del text
    gc.collect()
    assert (weak_reference(), encoding.offsets) == (None, [(0, 3), (3, 7)])


def test_offsets_of_a_late_window_do_not_scan_the_text_before_it(gpt2):
    """The start of the text is overwritten in place, so a scan from there would count other characters."""
    text = ("é word " * 1000).encode()
    expected = gpt2.encode_full(text, max_length=8).overflowing[-1].offsets
    windows = gpt2.encode_full(text, max_length=8).overflowing
    assert windows[0].offsets
    ctypes.memset(ctypes.c_char_p(text), ord("x"), len(text) // 2)
    assert text.startswith(b"xx") and windows[-1].offsets == expected


@pytest.mark.parametrize(("inputs", "max_length"), [(["a b c"], 2), (["a b", "c d e"], 4)])
def test_sequence_that_keeps_no_id_has_no_windows(bert, inputs, max_length):
    encoding = bert.encode_full(*inputs, max_length=max_length)
    assert len(encoding) == max_length
    with pytest.raises(ValueError, match=f"max_length={max_length} leaves no id for sequence 0"):
        _ = encoding.overflowing
