"""From conversations on disk to packed, masked rows on disk: `tokc encode --chat --pack` against TRL.

python benchmarks/fine_tuning.py tokenizer.json chats.jsonl --trl-python trl/bin/python

The tokenizer must have ChatML's tokens, as those of Qwen and SmolLM2 do. Each run is a new process on the same cores.
tokc is timed from the start of its process to the end. TRL is timed from `load_dataset` to the end of `SFTTrainer`'s
preparation (`datasets.map` and `pack_dataset`, on all the cores), without its imports or the loading of the tokenizer.
The two must produce the same sequences and labels.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from corpus import measure_command

TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ message.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
)

TRL_SCRIPT = """
import json, os, sys, time
from itertools import accumulate, pairwise

import datasets, transformers, trl

model_path, template_path, input_path, row_length, output_directory, tokc_directory = sys.argv[1:]
datasets.disable_progress_bars()
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_file=model_path, eos_token="<|im_end|>", chat_template=open(template_path).read()
)
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
)
config = trl.SFTConfig(
    output_directory, packing=True, max_length=int(row_length), assistant_only_loss=True, use_cpu=True, bf16=False,
    dataset_num_proc=os.process_cpu_count(), report_to=[],
)
trainer_class = trl.SFTTrainer  # This imports it.
start_time = time.perf_counter()
dataset = datasets.load_dataset("json", data_files=input_path, split="train", cache_dir=output_directory)
rows = trainer_class(model, config, train_dataset=dataset, processing_class=tokenizer).train_dataset
seconds = time.perf_counter() - start_time

def hash_sequences(rows):
    # tokc skips a conversation that truncation leaves with nothing to train on, and TRL packs it.
    return sorted(
        hash((*row["input_ids"][start:stop], *row["labels"][start:stop]))
        for row in rows
        for start, stop in pairwise([0, *accumulate(row["seq_lengths"])])
        if max(row["labels"][start:stop]) >= 0
    )

tokc_rows = datasets.Dataset.from_parquet(f"{tokc_directory}/*.parquet", cache_dir=output_directory)
if hash_sequences(rows) != hash_sequences(tokc_rows):
    sys.exit("TRL's sequences differ from tokc's, so their times cannot be compared")
print(json.dumps([seconds, sum(map(sum, rows["seq_lengths"])) / len(rows) / int(row_length)]))
"""


def generate_conversations(text_paths: list[Path]) -> Iterator[str]:
    """Dialogs of one to four turns, whose messages are consecutive slices of the documents. No text is repeated."""
    rng = random.Random(0)
    for path in text_paths:
        with path.open(encoding="utf-8") as file:
            for line in file:
                text, offset = json.loads(line)["text"], 0
                while len(text) - offset > 1000:
                    messages = []
                    for role, median_length in [("user", 150), ("assistant", 600)] * rng.randint(1, 4):
                        length = 1 + int(median_length * rng.lognormvariate(0, 0.7))
                        messages.append({"role": role, "content": text[offset : offset + length]})
                        offset += length
                    yield json.dumps({"messages": messages}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a tokenizer.json")
    parser.add_argument("inputs", nargs="+", type=Path, help="JSON Lines with a field 'messages'")
    parser.add_argument("--from-text", action="store_true", help="make the conversations from a field 'text'")
    parser.add_argument("--max-conversations", type=int, help="the maximum number to make with --from-text")
    parser.add_argument("--trl-python", metavar="EXE", help="an interpreter with TRL; without it, tokc runs alone")
    parser.add_argument("--name", help="the model's name, if it is already compiled")
    parser.add_argument("--pack", type=int, default=4096)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3, help="how many times tokc runs; TRL runs once")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}

    with tempfile.TemporaryDirectory() as directory:
        input_path, template_path, tokc_directory, trl_directory = (
            Path(directory, name) for name in ("chats.jsonl", "template.jinja", "tokc", "trl")
        )
        template_path.write_text(TEMPLATE)
        with input_path.open("w", encoding="utf-8") as file:
            if arguments.from_text:
                file.writelines(islice(generate_conversations(arguments.inputs), arguments.max_conversations))
            else:
                for path in arguments.inputs:
                    with path.open(encoding="utf-8") as source:
                        file.writelines(source)
        tokc, name = [sys.executable, "-m", "tokc"], arguments.name or "benchmark"
        if not arguments.name:
            subprocess.run([*tokc, "compile", arguments.model, "--name", name, "--out", directory], check=True)
            os.environ["TOKC_PATH"] = directory

        # TRL matches special tokens in messages, and truncates a conversation that is longer than a row.
        command = [*tokc, "encode", name, input_path, "--out", tokc_directory, "--format=parquet", "--chat"]
        command += ["--chat-template", template_path, f"--pack={arguments.pack}", "--too-long=truncate"]
        command += ["--special=match", "--skip-bad"]
        runs = [measure_command(command, tokc_directory) for _ in range(arguments.runs)]
        manifest, megabytes = (
            json.loads((tokc_directory / "manifest.json").read_bytes()),
            input_path.stat().st_size / 1e6,
        )
        tokc_seconds = statistics.median(run.seconds for run in runs)
        tokc_fill_fraction = manifest["tokens"] / manifest["rows"] / arguments.pack
        results = {"tokc encode": (tokc_seconds, tokc_fill_fraction, max(run.peak_megabytes for run in runs))}
        if arguments.trl_python:
            paths = [arguments.model, template_path, input_path, str(arguments.pack), trl_directory, tokc_directory]
            run = measure_command([arguments.trl_python, "-c", TRL_SCRIPT, *paths], trl_directory)
            results["TRL"] = (*json.loads(run.output.splitlines()[-1]), run.peak_megabytes)

    print(f"{megabytes:,.0f} MB, {manifest['documents']:,} conversations, {manifest['tokens']:,} tokens,", end=" ")
    print(f"{len(os.sched_getaffinity(0))} cores")
    print(f"{'':14}{'seconds':>9}{'MB/s':>9}{'time / tokc':>13}{'rows full':>11}{'peak MB':>10}")
    for label, (seconds, fill_fraction, peak_megabytes) in results.items():
        timings = f"{seconds:9.2f}{megabytes / seconds:9.1f}{seconds / tokc_seconds:13.1f}"
        print(f"{label:14}{timings}{fill_fraction:11.2%}{peak_megabytes:10,.0f}")


if __name__ == "__main__":
    main()
