"""Pre-tokens that are tokenized in windows, truncation that skips text, and trusted ranges in long texts."""

import json
import random
import subprocess
import sys

import pytest
import sentencepiece
from tokenizers import Tokenizer, models, pre_tokenizers

from support.model_kinds import MODEL_KINDS, PROSE, load_tokenizer
from support.paths import ROOT


def load_reference_encoder(kind):
    source = MODEL_KINDS[kind]()
    if source.format == "sentencepiece":
        return sentencepiece.SentencePieceProcessor(model_proto=source.data).encode
    reference = source.load_tokenizer()
    return lambda text: reference.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("alphabet", ["a", "et", "thequickbrown", "ab\u4e00\U000e0100", "=", "\u0416\u0531"])
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_a_long_pre_token_equals_the_reference(build_tokenizer, kind, alphabet):
    tok, rng = load_tokenizer(build_tokenizer, kind), random.Random(alphabet)
    text = "The " + "".join(rng.choices(alphabet, k=rng.randrange(5000, 7000))) + " fox"
    expected = load_reference_encoder(kind)(text)
    assert tok.encode(text, add_special_tokens=False) == expected
    encoding = tok.encode_full(text, add_special_tokens=False)
    assert len(encoding.offsets) == len(expected) and encoding.ids == expected
    assert tok.encode(text, add_special_tokens=False, max_length=50) == expected[:50]
    assert tok.encode(text, add_special_tokens=False, max_length=50, truncation_side="left") == expected[-50:]


def test_bpe_windows_grow_when_the_end_of_a_pre_token_changes_its_start(build_tokenizer):
    # Pairs further right merge first, so the parity of the length decides every token.
    chars = [chr(0x4E00 + index) for index in range(3000)]
    merges = [(left, right) for left, right in zip(chars, chars[1:], strict=False)][::-1]
    reference = Tokenizer(models.BPE({token: id_ for id_, token in enumerate([*chars, *map("".join, merges)])}, merges))
    tok = build_tokenizer(reference)
    for length in (2999, 3000):
        text = "".join(chars[:length])
        assert tok.encode(text) == reference.encode(text).ids


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_left_truncation_equals_the_end_of_the_untruncated_ids(build_tokenizer, kind):
    tok, rng = load_tokenizer(build_tokenizer, kind), random.Random(kind)
    words = [*PROSE.split(" "), "\x01" * 300, "x" * 400]
    for _ in range(20):
        text, count = " ".join(rng.choices(words, k=rng.randrange(2000))), rng.choice([1, 7, 100, 2000])
        options = {"add_special_tokens": False, "max_length": count, "truncation_side": "left"}
        untruncated = tok.encode_full(text, add_special_tokens=False)
        assert tok.encode(text, **options) == tok.encode(text.encode(), **options) == untruncated.ids[-count:]
        assert tok.encode_full(text, **options).offsets == untruncated.offsets[-count:]


def test_rows_that_share_a_text_are_truncated_independently(build_tokenizer):
    tok, query = load_tokenizer(build_tokenizer, "byte_level"), " ".join(map(str, range(2000)))
    passages = ["a", "b " * 100, "c"]
    for max_length in (12, 13):
        options = {"max_length": max_length, "truncation_side": "left"}
        expected = [tok.encode_full(query, passage, **options).ids for passage in passages]
        assert tok.encode_batch([query] * 3, passages, **options).tolist() == expected


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncation_does_not_hide_out_of_vocabulary_text(build_tokenizer, side):
    reference = Tokenizer(models.WordLevel({"a": 0}, unk_token="missing"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(ValueError, match="vocabulary"):
        build_tokenizer(reference).encode("a " * 1000 + "z" + " a" * 1000, max_length=4, truncation_side=side)


def test_left_truncation_validates_the_text_that_it_skips(build_tokenizer):
    with pytest.raises(UnicodeDecodeError) as raised:
        load_tokenizer(build_tokenizer, "byte_level").encode(
            b"ab\xff" + b" word" * 9000, max_length=8, truncation_side="left"
        )
    assert raised.value.start == 2


@pytest.mark.parametrize("kind", ["byte_level", "byte_fallback", "unigram", "wordpiece"])
def test_trusted_ranges_hold_in_every_partition_of_a_long_text(build_tokenizer, kind):
    tok = load_tokenizer(build_tokenizer, kind)
    untrusted = PROSE * 40
    expected = [tok.token_to_id("<s>"), *tok.encode(untrusted, special="text", add_special_tokens=False)] * 50
    assert expected.count(tok.token_to_id("<s>")) == 50
    segments = [("<s>", True), (untrusted, False)] * 50
    for threads in (1, 3):
        assert tok.encode_segments(segments, add_special_tokens=False, threads=threads) == expected
    with pytest.raises(ValueError, match=f"{49 * (len(untrusted) + 3) + 3 + PROSE.index('<s>')}"):
        tok.encode_segments([(text, True) for text, _ in segments[:-1]] + segments[-1:], special="error", threads=3)


MEASURE_PEAK_MEMORY = """
import json, re, sys
from support.generic import create_generic_build, load_generic
from support.model_kinds import MODEL_KINDS

def get_peak_bytes():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10

generic, text, peaks = create_generic_build(), "ACGT" * 500_000, {}
for kind, create_source in MODEL_KINDS.items():
    tok = load_generic(generic, create_source())
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = get_peak_bytes()
    tok.encode(text, max_length=512)
    peaks[kind] = (get_peak_bytes() - before) / len(text)
print(json.dumps(peaks))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_truncating_one_long_pre_token_takes_little_memory(generic_build):
    output = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK_MEMORY], cwd=ROOT / "tests")
    bytes_per_char = json.loads(output)
    assert bytes_per_char.keys() == MODEL_KINDS.keys() and max(bytes_per_char.values()) < 24, bytes_per_char
