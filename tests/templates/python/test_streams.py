"""Incremental decoding: prompts and stop strings."""

import random

import numpy as np
import pytest

from support import hub
from support.byte_models import BYTE_MODELS, build_byte_model


@pytest.fixture(scope="module", params=BYTE_MODELS)
def tok(build_tokenizer, request):
    return build_byte_model(build_tokenizer, request.param)


def encode_without_template(tok, text):
    return tok.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", hub.MODELS)
def test_stream_continues_from_a_prompt(build_tokenizer, name):
    tok, _ = hub.load_with_reference(build_tokenizer, name)
    ids = tok.encode(hub.PROSE)
    for length in range(len(ids)):
        stream = tok.decode_stream(ids[:length])
        rest = [stream.step(token_id) for token_id in ids[length:]]
        assert tok.decode(ids[:length]).rstrip("\ufffd") + "".join(rest) + stream.finish() == tok.decode(ids)


@pytest.mark.parametrize("count", [1, 1024, 3000])
def test_stream_consumes_the_ids_before_an_invalid_one(gpt2, count):
    stream, ids = gpt2.decode_stream(), list(range(300, 300 + count))
    with pytest.raises(TypeError, match=f"index {count}"):
        stream.step([*ids, None, 400])
    assert stream.finish() == gpt2.decode(ids)


def test_step_takes_an_array_of_zero_or_one_dimensions(tok):
    (token_id,) = encode_without_template(tok, "b")[-1:]
    for ids in (np.array(token_id), np.int64(token_id), np.array([token_id])):
        stream = tok.decode_stream()
        assert stream.step(ids) + stream.finish() == "b"


def test_prompt_may_end_at_any_byte(tok):
    text = "ab\né\ufffd🦑\n東 ab"
    ids = encode_without_template(tok, text)
    for length in range(1, len(ids) + 1):
        stream = tok.decode_stream(iter(ids[:length]))
        prompt_bytes = b"".join(map(tok.id_to_bytes, ids[:length])).lstrip(b" ")
        prompt_text = prompt_bytes.decode(errors="ignore")
        assert prompt_text + "".join(map(stream.step, ids[length:])) + stream.finish() == text, length


def test_invalid_bytes_do_not_repeat_the_prompt(tok):
    lead, *_, continuation = encode_without_template(tok, "a🦑")[-4:]
    for prompt, ids in [([], [continuation]), ([lead], []), ([continuation], [])]:
        stream = tok.decode_stream([*encode_without_template(tok, "aé東"), *prompt])
        expected = " a" if prompt == [continuation] else "\ufffd a"
        assert stream.step([*ids, encode_without_template(tok, "b a")[-1]]) + stream.finish() == expected


def find_first_stop(text, stops):
    """Returns the text before the stop string that ends first (the longest, if several do), and that stop string."""
    matches = [(text.find(stop) + len(stop), -len(stop), stop) for stop in stops if stop in text]
    if not matches:
        return text, None
    stop = min(matches)[2]
    return text[: text.find(stop)], stop


def test_stream_stops_at_the_first_stop_string(tok):
    rng = random.Random(0)

    def generate_text(max_length):
        return "".join(rng.choices(["a", "a", "b", " a", "\n", "é", "🦑"], k=rng.randint(1, max_length)))

    for _ in range(300):
        stops, ids = (
            [generate_text(4) for _ in range(rng.randint(1, 3))],
            encode_without_template(tok, "b" + generate_text(20)),
        )
        prompt_length = len(encode_without_template(tok, "b"))
        stream, output = tok.decode_stream(ids[:prompt_length], stop=stops), ""
        start = prompt_length
        while start < len(ids):
            end = start + rng.choice([1, 1, 1, 5])
            output, start = output + stream.step(ids[start:end]), end
            text = b"".join(map(tok.id_to_bytes, ids[prompt_length:end])).decode(errors="ignore")
            expected, stop = find_first_stop(text, stops)
            assert (stream.stopped, stream.stop_string) == (stop is not None, stop), (text, stops)
            assert expected.startswith(output)
        assert output + stream.finish() == expected, (text, stops)
        assert stream.stop_string == stop


def test_only_a_possible_start_of_a_stop_string_is_withheld(gpt2):
    stream = gpt2.decode_stream(gpt2.encode("</answer"), stop="</answer>")
    steps = [stream.step(gpt2.encode(text)) for text in (">", "a </", "ans", "!", "x</ans", "wer> y", "z")]
    assert (steps, stream.finish(), stream.stopped) == ([">", "a ", "", "</ans!", "x", "", ""], "", True)
    assert (stream.step(gpt2.encode("new </")), stream.stopped, stream.finish()) == ("new ", False, "</")


def test_stop_string_in_a_long_byte_run(tok):
    ids = encode_without_template(tok, "a" + "🦑" * 5000 + "\n" + "🦑" * 1000)
    stream = tok.decode_stream(stop=["\n"])
    assert "".join(map(stream.step, ids)) == "a" + "🦑" * 5000
    assert stream.stopped


@pytest.mark.parametrize(("stop", "error"), [(["a", ""], ValueError), (["a", b"b"], TypeError), (["a", 1], TypeError)])
def test_invalid_stop_string(gpt2, stop, error):
    with pytest.raises(error, match=r"stop\[1\]"):
        gpt2.decode_stream(stop=stop)
