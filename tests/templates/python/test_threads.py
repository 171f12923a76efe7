"""Batches, long texts and sharing one tokenizer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import hub
from tokc.compiler.verify.inputs import load_edge_case_texts


def generate_documents(seed, count):
    rng = random.Random(seed)
    return [
        "".join(rng.choices([hub.PROSE] * 40 + [*load_edge_case_texts()], k=rng.randrange(8))) for _ in range(count)
    ]


@pytest.mark.parametrize("name", hub.MODELS)
def test_batch_on_threads(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    texts = generate_documents(1, 700)
    expected = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    for threads in (1, 2, 5):
        assert tok.encode_batch(texts, threads=threads).tolist() == expected
    padded = tok.encode_padded(texts, pad_id=0, threads=3)
    assert [
        row[mask == 1].tolist() for row, mask in zip(padded["input_ids"], padded["attention_mask"], strict=True)
    ] == expected


@pytest.mark.parametrize("name", hub.MODELS)
def test_long_text_is_shared_among_threads(build_tokenizer, name):
    tok, reference = hub.load_with_reference(build_tokenizer, name)
    text = "".join(generate_documents(2, 700))
    expected = reference.encode_batch_fast([text])[0].ids
    assert (
        tok.encode(text, threads=1) == tok.encode(text, threads=4) == tok.encode(text.encode(), threads=4) == expected
    )


def test_first_error_in_a_long_text_is_the_one_reported(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "gpt2")
    valid_text = (1500 * hub.PROSE).encode()
    with pytest.raises(UnicodeDecodeError, match=r"row 1\)") as caught:
        tok.encode_batch([valid_text, valid_text + b"\xff" + valid_text + b"\xff"], threads=4)
    assert (caught.value.start, caught.value.row) == (len(valid_text), 1)


def test_threads_share_a_tokenizer_with_different_options(build_tokenizer):
    tok, _ = hub.load_with_reference(build_tokenizer, "bert")
    texts = generate_documents(3, 60)
    shared_encoding = tok.encode_full("".join(texts), max_length=64)

    def run_calls(max_length):
        batch = tok.encode_batch(texts, max_length=max_length, threads=2).tolist()
        return batch, tok.decode_batch(batch), shared_encoding.offsets, len(shared_encoding.overflowing)

    lengths = [*range(4, 200, 7)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run_calls, lengths)) == list(map(run_calls, lengths))
