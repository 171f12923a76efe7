"""One library in a process of its own. It runs in a peer's environment, so it uses the standard library only.

Each line of standard input is a JSON list, a method of `Session` and its arguments; each result is an output line.
"""

import gc
import json
import sys
import time
import zlib
from itertools import batched

import libraries

RERANK_PASSAGES = 200


def compute_checksum(value):
    """Of a string, or of a list of ints or of tuples of ints, whose hash is the same in every process."""
    return zlib.crc32(value.encode()) if isinstance(value, str) else hash(tuple(value))


def _time_calls(call, inputs, convert):
    """Returns (the seconds to create and free the results, `convert` of each). A second pass would hit the caches."""
    seconds, converted = 0.0, []
    for argument in inputs:
        start = time.perf_counter()
        result = call(argument)
        seconds += time.perf_counter() - start
        converted.append(convert(result))
        start = time.perf_counter()
        del result
        seconds += time.perf_counter() - start
    return seconds, converted


class Session:
    def load_library(self, name, source, threads):
        """Returns the seconds to import, load and encode a first short text."""
        start = time.perf_counter()
        self.calls = getattr(libraries, f"load_{name}")(source, threads)
        self.calls["list"]("Hello, world.")
        return time.perf_counter() - start

    def time_job(self, job, texts):
        """Returns the seconds to create the results and to free them, in small groups as a caller would."""
        call, inputs, _ = self._prepare_job(job, texts)
        groups = list(batched(inputs, {"queries": 512, "rerank": 1}.get(job, 16), strict=False))
        start = time.perf_counter()
        for group in groups:
            [call(argument) for argument in group]
        return time.perf_counter() - start

    def check_job(self, job, texts):
        """Returns one checksum per result."""
        call, inputs, compute_checksums = self._prepare_job(job, texts)
        return [checksum for argument in inputs for checksum in compute_checksums(call(argument))]

    def _prepare_job(self, job, texts):
        """Returns (the function to call, its inputs, a function from one result to its checksums)."""
        calls = self.calls
        if job == "batch":
            return calls["batch"], [texts], lambda result: map(compute_checksum, calls["rows"](result))
        if job == "rerank":
            groups = [texts[start : start + RERANK_PASSAGES] for start in range(0, len(texts), RERANK_PASSAGES)]
            return (
                lambda group: calls["rerank"](group[0][:60], group),
                groups,
                lambda arrays: [compute_checksum([tuple(row) for array in arrays for row in array.tolist()])],
            )
        if job == "docs":
            return calls["array"], texts, lambda result: [compute_checksum(calls["ids"](result))]
        inputs = [calls["list"](text) for text in texts] if job == "decode" else texts
        return (
            calls[job if job in ("decode", "offsets") else "list"],
            inputs,
            lambda result: [compute_checksum(result)],
        )

    def set_chat_template(self, template, variables):
        self.calls |= self.calls["bind_template"](template, variables)

    def time_chat(self, requests):
        return _time_calls(self.calls["chat"], requests, compute_checksum)

    def time_rendering(self, requests):
        return _time_calls(self.calls["render"], requests, str)

    def time_prompts(self, prompts):
        return _time_calls(self.calls["list"], prompts, compute_checksum)

    def measure_latencies(self, texts):
        """(nanoseconds, checksum) of each call."""
        return self._measure_calls(texts, time.perf_counter_ns)

    def count_allocations(self, texts):
        """(calls of malloc and related functions, checksum) of each call. Needs count_allocations.c to be preloaded."""
        import ctypes

        counter = ctypes.c_uint64.in_dll(ctypes.CDLL(None), "allocation_count")
        return self._measure_calls(texts, lambda: counter.value)

    def _measure_calls(self, texts, read_counter):
        call, measurements = self.calls["array"], []
        for text in texts:
            before = read_counter()
            result = call(text)
            measurements.append((read_counter() - before, compute_checksum(self.calls["ids"](result))))
            del result
        return measurements

    def measure_private_bytes(self):
        """Resident memory that no file backs, and which other processes therefore cannot share."""
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("RssAnon:"))


if __name__ == "__main__":
    gc.disable()
    session = Session()
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        print(json.dumps(getattr(session, method)(*arguments)), flush=True)
