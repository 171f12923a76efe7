"""Builds a cross-encoder's input: one query paired with each passage, as padded int64 arrays.

tokc compile cross-encoder/ms-marco-MiniLM-L6-v2 --name reranker
python examples/rerank_input.py reranker
"""

import sys

import tokc

QUERY = "How many people live in Berlin?"
PASSAGES = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "The city lies on the banks of the Spree. " * 100,
]


def build_model_inputs(tokenizer, query, passages, max_length=512):
    """Arrays for an ONNX session or, through torch.from_numpy, a transformers model."""
    # A single string is the first sequence of every pair, encoded once. A passage that contains "[SEP]" stays text.
    return tokenizer.encode_padded(query, passages, max_length=max_length, special="text")


def main(name="reranker"):
    tokenizer = tokc.load(name)
    inputs = build_model_inputs(tokenizer, QUERY, PASSAGES)
    for key, array in inputs.items():
        print(f"{key}: {array.dtype}, shape {array.shape}")
    for ids, mask in zip(inputs["input_ids"], inputs["attention_mask"], strict=True):
        print(f"{mask.sum():4} tokens: {tokenizer.decode(ids[mask == 1], skip_special_tokens=False)[:100]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
