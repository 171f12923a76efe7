"""Inputs adjacent to an unreadable page. A load that is one byte out of bounds kills the process."""

import ctypes
import mmap
import random

import numpy as np
import pyarrow as pa
import pytest

from support.assertions import derive_per_isa
from support.model_kinds import MODEL_KINDS, PROSE, load_tokenizer

CAPACITY = 16 * mmap.PAGESIZE
PROT_NONE = 0


@pytest.fixture(params=["start", "end"])
def copy_beside_guard_page(request):
    """Returns a function that copies bytes so that their start or end is adjacent to a guard page."""
    pages = mmap.mmap(-1, CAPACITY + 2 * mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for guard in (address, address + mmap.PAGESIZE + CAPACITY):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(mmap.PAGESIZE), PROT_NONE) == 0

    def copy_bytes(data):
        start = mmap.PAGESIZE + (CAPACITY - len(data) if request.param == "end" else 0)
        pages[start : start + len(data)] = data
        return memoryview(pages)[start : start + len(data)]

    return copy_bytes


def wrap_as_arrow(data):
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_encode_does_not_read_past_the_text(build_tokenizer, kind, copy_beside_guard_page):
    tok, rng = load_tokenizer(build_tokenizer, kind), random.Random(0)
    kernels = derive_per_isa(tok)
    for alphabet in ("ab c", "é", "中文", "😀", PROSE):
        for length in [*range(1, 132), 4095, 4096, 4097, 4352, 9000]:
            text = "".join(rng.choices(alphabet, k=length))
            column, expected = wrap_as_arrow(copy_beside_guard_page(text.encode())), tok.encode(text)
            for kernel in kernels:
                assert kernel.encode_batch(column)[0] == expected
                assert kernel.encode_batch(column, max_length=8)[0] == tok.encode(text, max_length=8)


def test_text_that_ends_inside_a_character_or_token(build_tokenizer, copy_beside_guard_page):
    tok = load_tokenizer(build_tokenizer, "byte_level")
    for kernel in derive_per_isa(tok):
        for start in (b"a" * length for length in range(131)):
            assert kernel.encode_batch(wrap_as_arrow(copy_beside_guard_page(start + b"</s")))[0] == tok.encode(
                start + b"</s"
            )
            for ending in (b"\xc3", b"\xe4", b"\xe4\xb8", b"\xf0", b"\xf0\x9f", b"\xf0\x9f\x98"):
                with pytest.raises(UnicodeDecodeError):
                    kernel.encode_batch(wrap_as_arrow(copy_beside_guard_page(start + ending)))


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_decode_does_not_read_past_the_ids(build_tokenizer, kind, copy_beside_guard_page):
    tok, rng = load_tokenizer(build_tokenizer, kind), random.Random(0)
    for dtype in (np.uint8, np.int16, np.uint32, np.int64):
        for length in [*range(1, 40), 1023, 1024, 1025, 4097]:
            ids = rng.choices(range(min(tok.max_token_id, np.iinfo(dtype).max) + 1), k=length)
            array = np.frombuffer(copy_beside_guard_page(np.array(ids, dtype).tobytes()), dtype)
            assert tok.decode(array) == tok.decode(ids)
            assert tok.decode_bytes(array[::-1]) == tok.decode_bytes(ids[::-1])
