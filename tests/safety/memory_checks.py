"""Failed allocations, leaks and retained memory. test_memory.py runs these, with allocator.c preloaded.

TOKC_TEST_CALLS sets the number of calls in the test for leaks.
"""

import ctypes
import gc
import itertools
import os
import random
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from support.model_kinds import MODEL_KINDS, PROSE, load_tokenizer

PRELOAD = ctypes.CDLL(None)
PRELOAD.get_allocated_bytes.restype = ctypes.c_int64
FAILURE_INDEX, ALLOCATION_COUNT = (
    ctypes.c_int64.in_dll(PRELOAD, name) for name in ("failure_index", "allocation_count")
)
CACHE_BYTES = 1 << 20
# An upper bound on the growth of the interpreter's own free lists and caches.
NOISE_BYTES = 64 << 10
IDS, COLUMN = list(range(260, 300)), pa.array([PROSE, "", "two"])


@pytest.fixture(scope="module", autouse=True)
def register_module_range(generic_build):
    path = os.path.realpath(generic_build.module.__file__)
    ranges = [line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines() if path in line]
    ctypes.c_size_t.in_dll(PRELOAD, "code_start").value = int(ranges[0][0], 16)
    ctypes.c_size_t.in_dll(PRELOAD, "code_end").value = int(ranges[-1][1], 16)


def measure_allocated_bytes():
    gc.collect()
    sys._clear_internal_caches()  # The type cache keeps the names of attributes that C code looked up.
    return PRELOAD.get_allocated_bytes()


def create_cold_tokenizer(build_tokenizer, kind):
    """Returns a tokenizer that has no workspace yet."""
    return load_tokenizer(build_tokenizer, kind).derive(cache_bytes=CACHE_BYTES)


def encode_all_fields(tok):
    encoding = tok.encode_full(PROSE, "pair", max_length=24, stride=2)
    return (
        encoding.ids,
        encoding.tokens,
        encoding.offsets,
        encoding.word_ids,
        encoding.type_ids,
        [window.ids for window in encoding.overflowing],
    )


def decode_with_stream(tok):
    stream = tok.decode_stream(IDS[:3])
    return stream.step(IDS[3]) + stream.step(IDS) + stream.finish()


CALLS = {
    "encode": lambda tok: tok.encode(PROSE),
    "pair": lambda tok: tok.encode(PROSE.encode(), PROSE, max_length=21, special="text"),
    "words": lambda tok: tok.encode(["one", "two"], pretokenized=True),
    "count": lambda tok: tok.count(PROSE),
    "array": lambda tok: tok.encode_array(PROSE).tobytes(),
    "full": encode_all_fields,
    "full_words": lambda tok: tok.encode_full(["one", PROSE.encode()], pretokenized=True).offsets,
    "batch": lambda tok: tok.encode_batch([PROSE, "two"]).tolist(),
    "arrow": lambda tok: tok.encode_batch(COLUMN).ids.tobytes(),
    "padded": lambda tok: tok.encode_padded([PROSE, "two"], pad_id=0)["input_ids"].tobytes(),
    "segments": lambda tok: tok.encode_segments([("<s>", True), (PROSE, False)]),
    "normalize": lambda tok: tok.normalize(PROSE),
    "decode": lambda tok: tok.decode(IDS),
    "decode_batch": lambda tok: tok.decode_batch([IDS, IDS[:2]]),
    "stream": decode_with_stream,
    "tokens": lambda tok: tok.token_to_id(tok.id_to_token(280)),
}
LARGE_CALLS = {
    "long_word": lambda tok: tok.encode("abc" * 3000),
    "threads": lambda tok: tok.encode_batch([PROSE * 900, PROSE * 400], threads=2).ids.tobytes(),
    "chunk": lambda tok: tok.chunk(PROSE * 3, 40),
}
OTHER_CALLS = [
    lambda tok: pa.array(tok.encode_batch(["one", "two"])),
    lambda tok: tok.encode_batch(["one"]).__arrow_c_array__(),
    lambda tok: tok.encode_batch(pa.chunked_array([COLUMN, COLUMN])),
    lambda tok: tok.decode_bytes(np.array(IDS)),
    lambda tok: tok.decode_stream().step(IDS),
]
FAILING_CALLS = [
    (UnicodeDecodeError, lambda tok: tok.encode(PROSE.encode() + b"\xff")),
    (UnicodeEncodeError, lambda tok: tok.encode_full(PROSE + chr(0xD800))),
    (UnicodeDecodeError, lambda tok: tok.encode_batch([PROSE, bytes([0xC3])])),
    (TypeError, lambda tok: tok.encode_batch([PROSE, object()])),
    (TypeError, lambda tok: tok.encode_batch(pa.array(["one", None]))),
    (TypeError, lambda tok: tok.encode([PROSE, []], pretokenized=True)),
    (TypeError, lambda tok: tok.encode_full([PROSE, []], pretokenized=True)),
    (TypeError, lambda tok: tok.encode_segments([(PROSE, False), (PROSE, [])])),
    (TypeError, lambda tok: tok.encode(PROSE, no_such_option=[])),
    (TypeError, lambda tok: tok.decode_batch([IDS, [1, []]])),
    (TypeError, lambda tok: tok.decode_stream([1, []])),
    (ValueError, lambda tok: tok.encode_batch([PROSE], [PROSE, PROSE])),
    (ValueError, lambda tok: tok.encode(PROSE, max_length=9, truncation="only_second")),
    (ValueError, lambda tok: tok.encode_padded([PROSE], pad_side="middle")),
    ((OverflowError, IndexError), lambda tok: tok.decode([*IDS, -1])),
]


@contextmanager
def fail_allocation(index):
    ALLOCATION_COUNT.value, FAILURE_INDEX.value = 0, index
    try:
        yield
    finally:
        FAILURE_INDEX.value = -1


@pytest.mark.parametrize("name", CALLS | LARGE_CALLS)
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_each_allocation_of_the_engine_may_fail(build_tokenizer, kind, name):
    """A call may proceed without a cache or a second thread. Otherwise it raises MemoryError."""
    call = (CALLS | LARGE_CALLS)[name]
    expected, error_count = call(create_cold_tokenizer(build_tokenizer, kind)), 0
    for index in itertools.count():
        tok = create_cold_tokenizer(build_tokenizer, kind)
        try:
            with fail_allocation(index):
                assert call(tok) == expected, index
        except MemoryError:
            error_count += 1
        if ALLOCATION_COUNT.value <= index:
            break
        assert call(tok) == expected, index
    assert error_count or name == "tokens"


@pytest.mark.parametrize("name", CALLS)
def test_each_allocation_of_python_may_fail(build_tokenizer, name):
    testcapi = pytest.importorskip("_testcapi")
    tok, call = create_cold_tokenizer(build_tokenizer, "unigram"), CALLS[name]
    expected = call(tok)
    for index in range(400):
        try:
            testcapi.set_nomemory(index, index + 1)
            actual = call(tok)
        except MemoryError:
            actual = expected
        finally:
            testcapi.remove_mem_hooks()
        assert actual == expected == call(tok), index


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_warm_encode_allocates_only_its_result(build_tokenizer, kind):
    tok, text = create_cold_tokenizer(build_tokenizer, kind), PROSE * 20
    for _ in range(3):
        ids = tok.encode(text)
    ALLOCATION_COUNT.value = 0
    tracemalloc.start()
    actual = tok.encode(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual == ids
    assert ALLOCATION_COUNT.value == 0
    assert peak <= sys.getsizeof(actual)


def test_mixed_calls_leak_nothing(build_tokenizer):
    tokenizers, rng = [create_cold_tokenizer(build_tokenizer, kind) for kind in MODEL_KINDS], random.Random(0)
    calls = [*(((), call) for call in [*CALLS.values(), *OTHER_CALLS]), *FAILING_CALLS]

    def run_call(tok, error, call):
        try:
            call(tok)
        except error:
            return
        assert not error

    def measure_steady_state():
        """A failure frees the scratch memory, so both measurements follow the same calls."""
        for tok, (error, call) in itertools.product(tokenizers, calls * 3):
            run_call(tok, error, call)
        return measure_allocated_bytes(), [sys.getrefcount(value) for value in (PROSE, IDS, COLUMN, *tokenizers)]

    # Short-lived names make the interpreter grow its table of interned strings, once, by about a megabyte.
    for index in range(200_000):
        sys.intern(str(index))
    measure_steady_state()
    bytes_before, references = measure_steady_state()
    for _ in range(int(os.environ.get("TOKC_TEST_CALLS", 30_000))):
        run_call(rng.choice(tokenizers), *rng.choice(calls))
    bytes_after, references_after = measure_steady_state()
    assert references_after == references
    assert bytes_after - bytes_before < NOISE_BYTES


def test_deleted_tokenizers_free_their_caches(build_tokenizer):
    def use_temporary_tokenizer():
        tok = create_cold_tokenizer(build_tokenizer, "byte_level")
        tok.decode(tok.encode(PROSE * 2000, threads=2))

    use_temporary_tokenizer()
    before = measure_allocated_bytes()
    for _ in range(20):
        use_temporary_tokenizer()
    assert measure_allocated_bytes() - before < NOISE_BYTES


def test_exited_threads_free_their_caches(build_tokenizer):
    tok, thread_count = create_cold_tokenizer(build_tokenizer, "byte_level"), 8 * max(os.cpu_count(), 2)
    ids, before = tok.encode(PROSE), measure_allocated_bytes()
    barrier = threading.Barrier(thread_count)

    def generate_rows():
        barrier.wait()  # Each thread now holds a workspace.
        yield PROSE

    def encode_and_decode(_):
        return tok.decode(tok.encode_batch(generate_rows())[0])

    for _ in range(5):
        with ThreadPoolExecutor(thread_count) as threads:
            assert set(threads.map(encode_and_decode, range(thread_count))) == {tok.decode(ids)}
    assert measure_allocated_bytes() - before < thread_count // 8 * 2 * CACHE_BYTES


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_scratch_of_a_huge_input_is_freed(build_tokenizer, kind):
    tok = create_cold_tokenizer(build_tokenizer, kind)
    tok.decode(tok.encode(PROSE))
    before = measure_allocated_bytes()
    tok.count("a" * 5_000_000)
    assert measure_allocated_bytes() - before < 4 * CACHE_BYTES
    len(tok.encode_full("中" * 1_500_000))
    assert measure_allocated_bytes() - before < 4 * CACHE_BYTES


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_scratch_of_a_huge_decode_is_freed(build_tokenizer, kind):
    tok, ids = create_cold_tokenizer(build_tokenizer, kind), np.full(20_000_000, 280, np.uint16)
    stream = tok.decode_stream(IDS)
    before = measure_allocated_bytes()
    tok.decode(ids)
    assert measure_allocated_bytes() - before < 4 * CACHE_BYTES
    stream.step(ids[:5_000_000])
    stream.step(280)
    assert measure_allocated_bytes() - before < 4 * CACHE_BYTES
    stream.step(np.full(5_000_000, 100, np.uint16))  # With byte fallback, all of these stay pending.
    stream.finish()
    assert measure_allocated_bytes() - before < 4 * CACHE_BYTES
