"""Callers that change an input while a call is reading it, re-enter the tokenizer, or interrupt a call."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support.model_kinds import PROSE, load_tokenizer


@pytest.fixture
def tok(build_tokenizer):
    return load_tokenizer(build_tokenizer, "byte_level")


class SideEffect:
    """An id, or a list of one word, that calls `action` when it is read."""

    def __init__(self, action):
        self.action = action

    def __index__(self):
        self.action()
        return 70

    def __iter__(self):
        self.action()
        yield "word"


def create_texts(count):
    """Only the list refers to them, so emptying it frees them."""
    return [f"{PROSE}{number}" for number in range(count)]


@pytest.mark.parametrize("prefix_length", [0, 1, 1022, 1023, 1024, 3000])
def test_ids_emptied_or_moved_during_decode(tok, prefix_length):
    ids = [300] * prefix_length
    ids += [SideEffect(ids.clear), *range(300, 900)]
    assert tok.decode(ids) == tok.decode([300] * prefix_length + [70])
    ids += [300] * prefix_length + [SideEffect(lambda: ids.extend([400] * 50_000))]
    assert tok.decode(ids) == tok.decode([300] * prefix_length + [70] + [400] * 50_000)


def test_rows_emptied_during_decode_batch(tok):
    rows = [[SideEffect(lambda: rows.clear())], [300, 400]]
    assert tok.decode_batch(rows) == [tok.decode([70]), tok.decode([300, 400])]


def test_words_freed_by_a_later_row(tok):
    words = create_texts(50)
    rows = [words, SideEffect(lambda: (words.clear(), rows.clear()))]
    expected = tok.encode_batch([create_texts(50), ["word"]], pretokenized=True).tolist()
    assert tok.encode_batch(rows, pretokenized=True).tolist() == expected


def test_texts_freed_while_their_pairs_are_read(tok):
    texts = create_texts(1)
    assert tok.encode_batch(texts, SideEffect(texts.clear))[0] == tok.encode(*create_texts(1), "word")


def test_texts_freed_by_another_thread(tok):
    texts, done = create_texts(2000), threading.Event()
    expected = tok.encode_batch(texts).ids.tobytes()

    def replace_texts():
        while not done.is_set():
            texts[:] = create_texts(2000)

    thread = threading.Thread(target=replace_texts)
    thread.start()
    try:
        for _ in range(10):
            assert tok.encode_batch(texts, threads=2).ids.tobytes() == expected
    finally:
        done.set()
        thread.join()


def test_buffer_emptied_between_rows(tok):
    ids = bytearray(range(60, 90))
    expected = tok.decode(list(ids))
    assert tok.decode_batch([ids, [SideEffect(ids.clear)], ids]) == [expected, tok.decode([70]), ""]


def test_reentrant_call(tok):
    inner = SideEffect(lambda: tok.decode(tok.encode(PROSE * 100)))
    assert tok.decode([300] * 2000 + [inner]) == tok.decode([300] * 2000 + [70])
    stream = tok.decode_stream()
    with pytest.raises(RuntimeError, match="in use"):
        stream.step([SideEffect(stream.finish)])


@contextmanager
def expect_interrupt(final_error):
    """The end of the input is invalid, so a call that was not interrupted raises `final_error` first."""
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
                yield
            except final_error:
                pytest.fail("the call ran to its end")
        assert caught.value.__context__ is None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_batch(tok, threads):
    rows = [(PROSE * 400).encode()] * 4000 + [b"\xff"]
    with expect_interrupt(UnicodeDecodeError):
        tok.encode_batch(rows, threads=threads)
    assert tok.encode_batch(rows[:2])[1] == tok.encode(rows[1])


def test_ctrl_c_stops_a_long_text_on_one_thread(tok):
    text = PROSE.replace("<s>", "").encode() * 1_500_000 + b"\xff"
    with expect_interrupt(UnicodeDecodeError):
        tok.count(text, special="error")
    assert tok.count(text[:3]) == len(tok.encode(PROSE[:3]))


@pytest.mark.parametrize("call", ["decode", "decode_batch", "decode_stream"])
def test_ctrl_c_stops_a_long_decode(tok, call):
    ids = np.zeros(200_000_000, np.int8)
    ids[-1] = -1
    argument = np.split(ids, 200_000) if call == "decode_batch" else ids
    with expect_interrupt(OverflowError):
        getattr(tok, call)(argument)
    assert tok.decode(ids[:3]) == tok.decode([0, 0, 0])


EXIT_DURING_BATCH = """
import sys, threading, time
sys.path.insert(0, ".")
from support.generic import create_generic_build, load_generic
from support.model_kinds import PROSE, create_byte_level

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(1.5)

tok = load_generic(create_generic_build(), create_byte_level())
sys.modules["slow_exit"] = SlowExit()
for _ in range(8):  # More stacks than glibc keeps for reuse.
    threading.Thread(target=lambda: tok.encode_batch([PROSE * 400] * 4000, threads=2), daemon=True).start()
time.sleep(0.05)
"""


def test_exit_while_a_daemon_thread_is_in_a_batch(generic_build):
    """Python ends such a thread when it acquires the GIL, while its worker threads may still read its stack."""
    subprocess.run([sys.executable, "-c", EXIT_DURING_BATCH], cwd=Path(__file__).parent.parent, check=True)
