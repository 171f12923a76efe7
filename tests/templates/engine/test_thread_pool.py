import os
import signal
import sys
import threading

import pytest

from support.model_kinds import PROSE, load_tokenizer

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
TEXTS = [PROSE * 50] * 100


def list_thread_ids():
    return set(os.listdir("/proc/self/task"))


def run_in_fork(check):
    """Returns whether `check` returned true in a child process."""
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            os._exit(not check())
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_threads_persist_between_calls_and_restart_after_a_fork(build_tokenizer):
    tok = load_tokenizer(build_tokenizer, "byte_level")
    expected = list(tok.encode_batch(TEXTS, threads=3))

    def check_child():
        before = list_thread_ids()
        first = list(tok.encode_batch(TEXTS, threads=3))
        started = list_thread_ids() - before
        second = list(tok.encode_batch(TEXTS, threads=3))
        return first == second == expected and len(started) == 2 and list_thread_ids() - before == started

    assert run_in_fork(check_child)
    assert list(tok.encode_batch(TEXTS, threads=3)) == expected


def test_a_fork_during_a_batch_affects_neither_process(build_tokenizer):
    tok, stop, results = load_tokenizer(build_tokenizer, "byte_level"), threading.Event(), []
    expected = list(tok.encode_batch(TEXTS, threads=1))

    def encode_until_stopped():
        while not results or not stop.is_set():
            results.append(list(tok.encode_batch(TEXTS, threads=3)) == expected)

    thread = threading.Thread(target=encode_until_stopped)
    thread.start()
    try:
        assert all(run_in_fork(lambda: list(tok.encode_batch(TEXTS, threads=3)) == expected) for _ in range(5))
    finally:
        stop.set()
        thread.join()
    assert all(results)
