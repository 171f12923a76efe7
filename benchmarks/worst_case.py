"""Checks that time grows linearly with the size of worst-case text.

Each call is timed on a small and a large text of each kind, with empty caches. The exit status is 1 if the time grows
over 1.5 times as fast as the size: by default, if 10 MB takes over 15 times as long as 1 MB.

NAMES are compiled tokenizers, as `tokc.load` takes them.
"""

import gc
import random
import sys
import time

import click

import tokc

MAX_GROWTH_FACTOR = 1.5


def make_special_token_prefix(tokenizer):
    special_tokens = [token["content"] for token in tokenizer.added_tokens if len(token["content"]) > 1] or [
        "<|endoftext|>"
    ]
    return max(special_tokens, key=len)[:-1]


def repeat_text(unit, size):
    return unit * (size // len(unit.encode()))


def generate_text(first, last, size):
    alphabet = [*map(chr, range(first, last + 1))]
    return "".join(random.Random(0).choices(alphabet, k=size // len(alphabet[0].encode())))


TEXT_GENERATORS = {
    "letter": lambda tokenizer, size: repeat_text("a", size),
    "spaces": lambda tokenizer, size: repeat_text(" ", size),
    "digits": lambda tokenizer, size: generate_text(ord("0"), ord("9"), size),
    "marks": lambda tokenizer, size: "a" + repeat_text("\u0301\u0323", size),
    "cjk": lambda tokenizer, size: generate_text(0x4E00, 0x9FA5, size),
    "special-token-prefixes": lambda tokenizer, size: repeat_text(make_special_token_prefix(tokenizer), size),
}


def decode_incrementally(tokenizer, ids):
    decoder = tokenizer.decode_stream()
    for token_id in ids:
        decoder.step(token_id)
    return decoder.finish()


CALLS = {
    "encode": lambda tokenizer, text: tokenizer.encode_array(text, threads=1),
    "offsets": lambda tokenizer, text: tokenizer.encode_full(text).offsets,
    "chunk": lambda tokenizer, text: tokenizer.chunk(text, 512),
    "stream": decode_incrementally,
}


def time_call(tokenizer, call, text, run_count):
    argument = tokenizer.encode(text) if call == "stream" else text
    times = []
    for _ in range(run_count):
        # With the same `cache_bytes`, the derived tokenizer would share the caches.
        uncached_tokenizer = tokenizer.derive(cache_bytes=tokenizer.cache_bytes - 1)
        start = time.perf_counter()
        CALLS[call](uncached_tokenizer, argument)
        times.append(time.perf_counter() - start)
    return min(times)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True)
@click.option("--small", type=click.IntRange(100), default=1_000_000, show_default=True, help="In bytes.")
@click.option("--large", type=click.IntRange(100), default=10_000_000, show_default=True, help="In bytes.")
@click.option("--text", "texts", type=click.Choice(list(TEXT_GENERATORS)), multiple=True, help="By default, all.")
@click.option("--call", "calls", type=click.Choice(list(CALLS)), multiple=True, help="By default, all.")
@click.option(
    "--runs", "run_count", type=click.IntRange(1), default=3, show_default=True, help="The minimum time is used."
)
def main(names, small, large, texts, calls, run_count):
    max_ratio, failure_count = MAX_GROWTH_FACTOR * large / small, 0
    gc.disable()  # Collections over millions of tuples are not the tokenizer's cost.
    click.echo(f"{'tokenizer':24}{'text':24}{'call':9}{'small, ms':>11}{'large, ms':>11}{'ratio':>8}")
    for name in names:
        tokenizer = tokc.load(name)
        for kind in texts or TEXT_GENERATORS:
            inputs = [TEXT_GENERATORS[kind](tokenizer, size) for size in (small, large)]
            for call in calls or CALLS:
                small_seconds, large_seconds = (time_call(tokenizer, call, text, run_count) for text in inputs)
                is_superlinear = large_seconds / small_seconds > max_ratio
                failure_count += is_superlinear
                timings = f"{small_seconds * 1e3:11.2f}{large_seconds * 1e3:11.2f}{large_seconds / small_seconds:8.1f}"
                click.echo(f"{name:24}{kind:24}{call:9}{timings}{f'  over {max_ratio:g}' * is_superlinear}")
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
