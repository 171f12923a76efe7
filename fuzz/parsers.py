"""Atheris targets: the parsers, which must accept an input or raise CompileError, and the chat renderer.

python fuzz/parsers.py TARGET [libFuzzer's arguments]
"""

import base64
import json
import random
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import sentencepiece
import tokenizers

if __name__ == "__main__":
    import atheris

    # This hooks the imports below.
    atheris.instrument_imports(include=["tokc"], enable_loader_override=False).__enter__()

from support import generators
from support.chat import create_chat_model
from support.generic import create_generic_build, load_generic
from support.jinja_generator import compare_with_jinja, generate_template
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.dialect import translate_to_oniguruma
from tokc.compiler.frontend.loading.encodings import KNOWN_ENCODINGS
from tokc.compiler.frontend.loading.files import parse_json
from tokc.compiler.frontend.loading.ranks import lower_rank_file
from tokc.compiler.frontend.loading.tokenizer_json_v2 import lower_tokenizer_json_v2
from tokc.compiler.regex.automaton import build_automaton
from tokc.compiler.regex.parser import parse_regex
from tokc.compiler.regex.syntax import UnsupportedRegexError
from tokc.compiler.unicode.charsmap import read_charsmap

BEHAVIORS = [*generators.BEHAVIORS, "Replaced"]
PATTERNS = [
    generators.GPT4_STYLE_REGEX,
    *(known.pattern for known in KNOWN_ENCODINGS.values()),
    r"(?x) (?<=a|bc) [[:alpha:]&&[^b-d]]{,2}+ (?#note) \x41 \u0042 \x{43} \101 | (?>\R|\h)*? $",
    r"\A(?<name>\bß\B)(?i)ſ(?-i:\P{^Lu})(?m:.)\Z|^\pN{2,}\z",
]


def format_rank_lines(tokens, first_rank):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens, first_rank))


SINGLE_BYTES = format_rank_lines([bytes([byte]) for byte in range(256)], 0)


def fuzz_regex(data):
    pattern = data[1:].decode(errors="ignore")
    try:
        tokenizers.Regex(pattern)
    except Exception:  # The parser is given only what the reference has accepted.
        return
    choice = sum(data[:1])
    with suppress(UnsupportedRegexError):
        build_automaton(parse_regex(pattern), BEHAVIORS[choice % len(BEHAVIORS)], choice > 127)


def fuzz_charsmap(data):
    read_charsmap(data, "charsmap")


def fuzz_ranks(data):
    lower_rank_file(data + b"\n" + SINGLE_BYTES, "ranks", "r50k", {"<|end|>": 300})


def fuzz_dialect(data):
    translate_to_oniguruma(data.decode(errors="ignore"), "pattern")


def fuzz_tokenizer_json_v2(data):
    json.loads(lower_tokenizer_json_v2(parse_json(data, "tokenizer.json")))


def get_charsmap_seeds():
    normalizer = sentencepiece.SentencePieceNormalizer(norm_map=[("A", "a"), ("Ab", "é"), ("中", "x y"), ("😀", "b")])
    spec = sentencepiece.sentencepiece_model_pb2.NormalizerSpec.FromString(normalizer.serialized_normalizer_spec())
    return [spec.precompiled_charsmap]


def get_tokenizer_json_v2_seeds():
    return [
        line.encode() for line in Path(__file__).with_name("tokenizer_json_v2.jsonl").read_text("utf-8").splitlines()
    ]


@cache
def load_chat_tokenizer():
    return load_generic(create_generic_build(), create_chat_model())


class FuzzedRandom(random.Random):
    """Takes each decision from one byte of the input, so that a small mutation changes one part of the template."""

    def __init__(self, data):
        super().__init__(0)
        self.remaining_bytes = iter(data)

    def random(self):
        byte = next(self.remaining_bytes, None)
        return super().random() if byte is None else byte / 256

    def choice(self, items):
        return items[int(self.random() * len(items))]

    def randint(self, low, high):
        return self.choice(range(low, high + 1))


def fuzz_chat_template(data):
    """The lowering and the interpreter must agree with jinja2. `make sanitize` runs the same comparison."""
    compare_with_jinja(load_chat_tokenizer(), generate_template(FuzzedRandom(data)))


# {name: (target, function that returns its seed inputs)}
PYTHON_TARGETS = {
    "regex": (fuzz_regex, lambda: [b"\1" + pattern.encode() for pattern in PATTERNS]),
    "charsmap": (fuzz_charsmap, get_charsmap_seeds),
    "ranks": (fuzz_ranks, lambda: [format_rank_lines([b"ab", b"abc", b" \xc3\xa9", b"aa", b"aaaa"], 256)]),
    "dialect": (fuzz_dialect, lambda: [pattern.encode() for pattern in PATTERNS]),
    "tokenizer_json_v2": (fuzz_tokenizer_json_v2, get_tokenizer_json_v2_seeds),
    "chat_template": (fuzz_chat_template, lambda: [random.Random(seed).randbytes(200) for seed in range(50)]),
}

if __name__ == "__main__":
    target = PYTHON_TARGETS[sys.argv.pop(1)][0]

    def run_input(data):
        with suppress(CompileError):
            target(data)

    atheris.Setup(sys.argv, run_input)
    atheris.Fuzz()
