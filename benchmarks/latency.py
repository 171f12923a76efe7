"""The latency of one call, by input length, compared with tokenizers 0.23, SentencePiece and IREE.

A length counts the template's tokens, though the timed calls omit the template. Each length has a fresh process
for each library, warmed up on other text, and no text is encoded twice. Results are ids in the library's fastest
return type. A second pass counts heap allocations, those for the result included; objects that Python takes
from its own pools are not counted.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import click
import harness
import numpy as np
from harness import Worker

LENGTHS = [130, 514, 1026, 4098, 16386]
WARM_UP_FRACTION = 0.25
ALLOCATION_SAMPLES = 20


def find_substrings(tokenizer, text, length, count):
    """Up to `count` distinct substrings of `text`, each about `length` tokens long."""
    token_count, substrings, start = length - tokenizer.num_special_tokens_to_add(), {}, 0
    while len(substrings) < count:
        offsets = tokenizer.encode_full(text[start : start + 32 * token_count], add_special_tokens=False).offsets
        if len(offsets) > token_count:
            end = start + max(1, offsets[token_count - 1][1])
            substrings[text[start:end]] = None
        elif (end := start + 32 * token_count) >= len(text):
            break
        start = end
    return list(substrings)


def measure_calls(library, model, method, warm_up_texts, texts, environment=None):
    """Returns (the measurement of each text, their checksums)."""
    with Worker(library, model, environment=environment) as worker:
        worker.load_library()
        worker.call(method, warm_up_texts)
        return zip(*worker.call(method, texts), strict=True)


def measure_length(length, texts, models_by_library, counter_library_path):
    warm_up_count = int(len(texts) * WARM_UP_FRACTION)
    warm_up_texts, timed_texts = texts[:warm_up_count], texts[warm_up_count:]
    rows, checksums = {}, {}
    for library, model in models_by_library.items():
        nanoseconds, checksums[library] = measure_calls(library, model, "measure_latencies", warm_up_texts, timed_texts)
        counts, _ = measure_calls(
            library,
            model,
            "count_allocations",
            warm_up_texts,
            timed_texts[:ALLOCATION_SAMPLES],
            {"LD_PRELOAD": counter_library_path},
        )
        p50, p99 = np.percentile(nanoseconds, [50, 99]) / 1000
        rows[library] = {
            "tokens": length,
            "library": library,
            "samples": len(timed_texts),
            "p50_us": p50,
            "p99_us": p99,
        }
        rows[library]["allocations"] = float(np.median(counts))
    for library, row in rows.items():
        row["mismatch_rate"] = harness.compute_mismatch_rate(
            checksums[library], checksums[models_by_library[library].reference]
        )
        row["ratio_to_tokc"] = row["p50_us"] / rows["tokc"]["p50_us"]
    return list(rows.values())


@click.command(help=__doc__)
@harness.make_model_option("--model", default="FacebookAI/xlm-roberta-base", help="A tokenizer.json.")
@harness.make_model_option(
    "--sentencepiece", default="FacebookAI/xlm-roberta-base:sentencepiece.bpe.model", help="The same model's .model."
)
@harness.texts_option
@click.option("--tokens", "lengths", type=click.IntRange(16), multiple=True, default=LENGTHS, show_default=True)
@click.option("--samples", type=click.IntRange(4), default=2000, show_default=True, help="The maximum per length.")
@harness.reuse_option
@harness.json_option
def main(model, sentencepiece, corpora, lengths, samples, reuse, output):
    tokenizer = harness.compile_model(model, reuse)
    text = "\n".join(document for corpus in corpora for document in corpus.documents)
    models_by_library = {"tokc": model, "tokenizers": model, "sentencepiece": sentencepiece, "iree": model}
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        counter_library_path = str(Path(directory, "count_allocations.so"))
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", counter_library_path]
        subprocess.run([os.environ.get("CC", "cc"), *flags, harness.DIRECTORY / "count_allocations.c"], check=True)
        click.echo(f"tokens  {'library':14}samples    p50 µs    p99 µs  p50/tokc  allocations")
        for length in lengths:
            texts = find_substrings(tokenizer, text, length, samples)
            if len(texts) < 4:
                raise click.ClickException(f"there is too little text for inputs of {length} tokens")
            for row in measure_length(length, texts, models_by_library, counter_library_path):
                rows.append(row | {"model": model.name, "isa": tokenizer.isa})
                click.echo(
                    "{tokens:6}  {library:14}{samples:7}{p50_us:10.1f}{p99_us:10.1f}{ratio_to_tokc:9.1f}x"
                    "{allocations:13.0f}".format(**row)
                    + (f"  ({row['mismatch_rate']:.1%} mismatches)" if row["mismatch_rate"] else "")
                )
    harness.write_rows(output, rows)
    if any(row["mismatch_rate"] for row in rows if row["library"] == "tokc"):
        raise click.ClickException("tokc's result differs from the reference's")


if __name__ == "__main__":
    main()
