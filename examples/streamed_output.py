"""Prints a model's output as its ids arrive, and never prints part of a character.

tokc compile examples/tokenizer.json --name chat
python examples/streamed_output.py chat
"""

import sys

import tokc

PROMPT = "Say hello in three ways:"
REPLY = " Grüß Gott, 你好, and 👋🏽."


def stream_text(tokenizer, prompt_ids, generated_ids):
    """Yields text as soon as later ids cannot change it. The prompt is only context, and is not yielded."""
    stream = tokenizer.decode_stream(prompt_ids)
    for token_id in generated_ids:
        if text := stream.step(token_id):
            yield text
    if rest := stream.finish():
        yield rest


def main(name="chat"):
    tokenizer = tokc.load(name)
    prompt_ids = tokenizer.encode(PROMPT, add_special_tokens=False)
    # These ids simulate a model's output: a server would pass its generator.
    generated_ids = tokenizer.encode(PROMPT + REPLY, add_special_tokens=False)[len(prompt_ids) :]
    print(PROMPT, end="")
    for text in stream_text(tokenizer, prompt_ids, generated_ids):
        print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
