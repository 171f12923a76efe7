"""Libraries that use a transformers tokenizer get the same results from a wrapped one."""

import subprocess
import sys

import numpy as np
import pytest
import tokenizers
import torch
from sentence_transformers import CrossEncoder
from transformers import AutoTokenizer

import tokc.hf
from support.drop_in import PASSAGE, TEXTS, assert_same_outcome

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
MAP_SCRIPT = f"""
import sys, datasets, tokenizers, tokc.hf
from transformers import AutoTokenizer

original = AutoTokenizer.from_pretrained({MODEL!r})
wrapped = tokc.hf.wrap(original)
rows = datasets.Dataset.from_dict({{"text": {TEXTS * 50!r}}})

def encode(batch, tokenizer):
    return tokenizer(batch["text"], truncation=True, max_length=24, padding="max_length")

def map_dataset(tokenizer):
    return rows.map(encode, fn_kwargs={{"tokenizer": tokenizer}}, batched=True, num_proc=2)

if __name__ == "__main__":
    expected = map_dataset(original).to_dict()
    del tokenizers.Tokenizer.encode_batch
    first = map_dataset(wrapped)
    wrapped("used in between", truncation=True, max_length=8)
    second = map_dataset(wrapped)
    wrapped.add_tokens(["tokenizer"])
    changed = map_dataset(wrapped)
    assert first.to_dict() == second.to_dict() == expected != changed.to_dict()
    assert first._fingerprint == second._fingerprint != changed._fingerprint
    print(first._fingerprint)
"""


def test_a_cross_encoder_gives_identical_scores(monkeypatch):
    pairs = [(TEXTS[0], text) for text in [*TEXTS, PASSAGE * 20]]
    expected = CrossEncoder(MODEL).predict(pairs, batch_size=4)
    with tokc.hf.patch():
        model = CrossEncoder(MODEL)
    monkeypatch.delattr(tokenizers.Tokenizer, "encode_batch")
    assert len(set(expected)) > 5
    assert np.array_equal(model.predict(pairs, batch_size=4), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t(PASSAGE, return_tensors="pt"),
        lambda t: t(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt").to("cpu"),
        lambda t: t(TEXTS, padding=True, return_tensors="pt", return_offsets_mapping=True, return_length=True),
        lambda t: t.encode("", add_special_tokens=False, return_tensors="pt"),
        lambda t: t.batch_decode(t(TEXTS, padding=True, return_tensors="pt")["input_ids"], skip_special_tokens=True),
        lambda t: [t.decode(torch.tensor(2000)), t.decode([torch.tensor([2000]), torch.tensor([2001])])],
    ],
)
def test_torch_tensors(call):
    original = AutoTokenizer.from_pretrained(MODEL)
    assert assert_same_outcome(call, original, tokc.hf.wrap(original))


def test_datasets_map_in_two_processes_has_a_stable_fingerprint(tmp_path):
    (tmp_path / "map.py").write_text(MAP_SCRIPT, encoding="utf-8")
    runs = [subprocess.run([sys.executable, tmp_path / "map.py"], capture_output=True, text=True) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 0], runs[0].stderr + runs[1].stderr
    assert runs[0].stdout == runs[1].stdout != ""
