"""Time messages to ids on one thread: tokc, transformers' `apply_chat_template`, and jinja2 followed by each peer.

Each library runs in its own process, and gets each request as newly parsed JSON, as a server does. The requests are
split into slices: the first quarter is a warm-up, and a time is the median over the other slices. A jinja2+PEER time
is that of transformers' renderer plus the peer's for the rendered text. Every result is checked against transformers.

\b
  question  a shared system prompt and one new question
  dialog    a shared system prompt and 19 new messages
  agent     one conversation with tools, which grows by one tool call and its result in each request
"""

import random
import re
from contextlib import ExitStack
from itertools import batched
from statistics import median

import click
import harness
import throughput
from harness import Worker, measure_libraries

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source

REQUEST_COUNTS = {"question": 2400, "dialog": 360, "agent": 240}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Run {name} and return its output.",
            "parameters": {
                "type": "object",
                "properties": {
                    "path": {"type": "string", "description": "A relative path."},
                    "limit": {"type": "integer", "description": "The maximum line count.", "default": 20},
                },
                "required": ["path"],
            },
        },
    }
    for name in ("read_file", "write_file", "search", "run_tests", "list_directory")
]


class TextSampler:
    """Returns consecutive excerpts, so that no text is encoded twice unless the job repeats a message."""

    def __init__(self, text):
        self._text, self._offset, self._rng = text, 0, random.Random(0)

    def sample_text(self, mean_length):
        start = self._offset
        self._offset += self._rng.randrange(mean_length // 4, mean_length * 7 // 4)
        if self._offset > len(self._text):
            raise click.ClickException(
                f"{len(self._text):,} characters are too few: give more text or lower --requests"
            )
        return self._text[start : self._offset]

    def make_message(self, role, mean_length):
        return {"role": role, "content": self.sample_text(mean_length)}


def make_tool_messages(sampler, index):
    name, call_id = TOOLS[index % len(TOOLS)]["function"]["name"], f"{index:09}"
    function = {"name": name, "arguments": {"path": f"src/{call_id}.py", "limit": index}}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "reasoning_content": sampler.sample_text(400), "tool_calls": [call]},
        sampler.make_message("tool", 2000) | {"name": name, "tool_call_id": call_id},
    ]


def generate_requests(job, text, request_count):
    sampler = TextSampler(text)
    messages = [sampler.make_message("system", 1500)]
    if job == "agent":
        messages.append(sampler.make_message("user", 600))
    for index in range(request_count):
        if job == "agent":
            messages = messages + make_tool_messages(sampler, index)
            yield {"messages": messages, "tools": TOOLS}
        else:
            roles, mean_length = (["user"], 300) if job == "question" else (["user", "assistant"] * 9 + ["user"], 400)
            yield {"messages": messages + [sampler.make_message(role, mean_length) for role in roles]}


def remove_added_tokens(text, tokenizer):
    """In a message, tokc keeps a control token's text as text and the peers do not, so their ids would differ."""
    contents = [token["content"] for token in tokenizer.added_tokens if not token["content"].isspace()]
    return re.sub("|".join(map(re.escape, contents)), " ", text) if contents else text


def time_slices(libraries, model, template, variables, slices):
    """Returns {library: [(seconds, checksums) for each slice]}."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(name, model)) for name in ("transformers", *libraries)}
        chat_names = ["transformers", "tokc"]
        for name in chat_names:
            workers[name].load_library()
            workers[name].call("set_chat_template", template, variables)
        peers = measure_libraries(
            [name for name in workers if name not in chat_names], lambda name: workers[name].load_library()
        )
        results = {name: [] for name in workers}
        for requests in slices:
            for name in chat_names:
                results[name].append(workers[name].call("time_chat", requests))
            render_seconds, prompts = workers["transformers"].call("time_rendering", requests)
            peers = measure_libraries(peers, lambda name, prompts=prompts: workers[name].call("time_prompts", prompts))
            for name, (seconds, checksums) in peers.items():
                results[name].append((render_seconds + seconds, checksums))
    return {name: results[name] for name in chat_names} | {f"jinja2+{name}": results[name] for name in peers}


def report_results(row, results, slice_length):
    speeds = {
        name: [slice_length / seconds for seconds, _ in timings[throughput.WARM_UP_SLICE_COUNT :]]
        for name, timings in results.items()
    }
    checksums = {name: [value for _, values in timings for value in values] for name, timings in results.items()}
    rates = {name: harness.compute_mismatch_rate(checksums[name], checksums["transformers"]) for name in results}
    row = throughput.report_row(row, speeds, rates)
    microseconds = {name: 1e6 / median(speeds[name]) for name in row["speeds"]}
    click.echo("    µs per request: " + ", ".join(f"{name} {value:.0f}" for name, value in microseconds.items()))
    return row | {"microseconds": microseconds}


@click.command(help=__doc__)
@click.option(
    "--model", "sources", metavar="SOURCE", multiple=True, required=True, help="A model with a tokenizer.json."
)
@click.option("--chat-template", metavar="FILE", help="Use this template instead of the model's.")
@harness.texts_option
@click.option(
    "--job", "jobs", type=click.Choice(REQUEST_COUNTS), multiple=True, default=[*REQUEST_COUNTS], help="Default: all."
)
@click.option(
    "--requests", "request_count", type=click.IntRange(throughput.SLICE_COUNT), help="Default: 2,400, 360 and 240."
)
@throughput.peers_option
@harness.reuse_option
@harness.json_option
def main(sources, chat_template, corpora, jobs, request_count, peers, reuse, output):
    rows = []
    for source in sources:
        try:
            model, config = harness.find_model(source), load_source(source, chat_template=chat_template).config
        except CompileError as error:
            raise click.ClickException(str(error)) from error
        templates = config.chat_templates
        if model.path.suffix != ".json" or "default" not in templates:
            raise click.ClickException(f"{source} needs a tokenizer.json, and a default template or --chat-template")
        variables = {f"{role}_token": token for role, token in config.named_tokens.items()} | config.chat_variables
        tokenizer, libraries = harness.compile_model(model, reuse), throughput.list_libraries(model, peers)
        for corpus in corpora:
            text = remove_added_tokens("\n".join(corpus.documents), tokenizer)
            for job in jobs:
                template = templates["tool_use" if job == "agent" and "tool_use" in templates else "default"]
                slice_length = (request_count or REQUEST_COUNTS[job]) // throughput.SLICE_COUNT
                requests = generate_requests(job, text, slice_length * throughput.SLICE_COUNT)
                results = time_slices(
                    libraries, model, template, variables, list(batched(requests, slice_length, strict=True))
                )
                row = {"job": job, "model": model.name, "text": corpus.name, "isa": tokenizer.isa, "unit": "requests/s"}
                rows.append(report_results(row, results, slice_length))
    throughput.report_summary(rows, output)


if __name__ == "__main__":
    main()
