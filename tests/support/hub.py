"""Real tokenizers, from the hub."""

from functools import cache
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download

from support.shared_builds import skip_in_quick_run
from tokc.source import Source

MODELS = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
PROSE = (
    "A tokenizer turns text into ids. "
    "It's the first step of every request, and at 77777 a second it isn't a small one.\n"
    "Naïve code re-reads each byte; Größe, 東京は晴れ。 and 😀 take several apiece!\n\n"
)


@cache
def load_with_reference(build_tokenizer, name):
    """Returns the tokc tokenizer and its reference."""
    skip_in_quick_run("needs the network")
    data = Path(hf_hub_download(MODELS[name], "tokenizer.json")).read_bytes()
    return build_tokenizer(Source("tokenizers", data)), tokenizers.Tokenizer.from_buffer(data)
