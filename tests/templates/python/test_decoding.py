"""Decoding whole sequences."""

import sys
import threading

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models

from support import hub
from tokc.source import Source


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.uint32, np.int64, ">i4"])
def test_decode_accepts_arrays(gpt2, dtype):
    ids = gpt2.encode(20 * hub.PROSE)
    assert gpt2.decode(np.array(ids, dtype)) == 20 * hub.PROSE
    assert gpt2.decode(np.array(ids, dtype)[::-2]) == gpt2.decode(ids[::-2])


def test_decode_bytes_keeps_a_partial_character(gpt2):
    ids = gpt2.encode("😀")
    assert b"".join(gpt2.decode_bytes([token_id]) for token_id in ids) == "😀".encode()
    assert gpt2.decode(ids[:1]) == "\ufffd"


@pytest.mark.parametrize("pattern", ["a", Regex("a+")])
@pytest.mark.parametrize(
    ("first_stage", "invalid_token"), [(decoders.ByteFallback(), "<0xE2>"), (decoders.ByteLevel(), "â")]
)
def test_decode_bytes_keeps_invalid_utf8_through_a_later_stage(build_tokenizer, first_stage, invalid_token, pattern):
    reference = Tokenizer(models.BPE({"a": 0, invalid_token: 1}, []))
    reference.decoder = decoders.Sequence([first_stage, decoders.Replace(pattern, "b")])
    tokenizer = build_tokenizer(Source("tokenizers", reference.to_str().encode()))
    assert tokenizer.decode([0, 1, 0]) == reference.decode([0, 1, 0]) == "b\ufffdb"
    assert tokenizer.decode_bytes([0, 1, 0]) == b"b\xe2b"
    assert tokenizer.id_to_bytes(1) == b"\xe2"


def test_long_input_is_decoded_across_blocks(gpt2):
    text = 6000 * hub.PROSE
    ids = gpt2.encode(text)
    assert len(ids) > 300_000
    assert gpt2.decode(ids) == gpt2.decode(np.array(ids)) == text
    with pytest.raises(TypeError, match=f"index {len(ids)} "):
        gpt2.decode([*ids, None])


@pytest.mark.parametrize(
    ("method", "argument"),
    [("decode", [995] * 500_000), ("decode_batch", [[995] * 10] * 50_000), ("normalize", "é" * 500_000)],
    ids=["decode", "decode_batch", "normalize"],
)
def test_long_call_releases_the_gil(bert, method, argument):
    """With a long switch interval, the other thread can only run while the call has released the GIL."""
    start, has_run = threading.Event(), []
    thread = threading.Thread(target=lambda: has_run.append(start.wait()))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        start.set()
        for _ in range(500):
            if not has_run:
                getattr(bert, method)(argument)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        thread.join()
