"""Detects a model for which transformers' tokenizer class gives other ids than the model's tokenizer file."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.model_config import read_model_settings
from tokc.compiler.frontend.loading.model_files import HubRepository, ModelFiles
from tokc.compiler.frontend.loading.transformers_source import load_auto_tokenizer
from tokc.compiler.verify.calls import Call
from tokc.compiler.verify.comparison import shrink_input
from tokc.compiler.verify.inputs import generate_edge_case_texts
from tokc.compiler.verify.references import load_reference
from tokc.compiler.verify.subprocess_check import call_in_child
from tokc.source import Source


def describe_transformers_difference(model_files: ModelFiles, source: Source) -> str | None:
    """A note for the user, or None if the ids agree, or if transformers is absent or cannot load the model."""
    if find_spec("transformers") is None:
        return None
    if isinstance(model_files, HubRepository):
        model_files = replace(model_files, commit=source.info["hub_commit"])
    with suppress(CompileError):
        if read_model_settings(model_files).describe_class():
            # A child process keeps transformers' logging and memory, and any crash, out of the caller's.
            return call_in_child(_compare_ids, model_files, source, cwd=Path.cwd()) or None
    return None


def _compare_ids(model_files: ModelFiles, source: Source) -> str | None:
    import transformers

    auto_tokenizer, reference = load_auto_tokenizer(model_files), load_reference(source)

    def find_difference(text: str) -> tuple[list[int], list[int]] | None:
        result = reference.get_result(Call("encode_with_template", text))
        auto_ids = auto_tokenizer.encode(text)
        return (result["ids"], auto_ids) if result and result["ids"] != auto_ids else None

    texts = generate_edge_case_texts(reference, splice_count=100, seed=0)
    if not (differing_texts := list(filter(find_difference, texts))):
        return None
    example = shrink_input(min(differing_texts, key=lambda text: (not text.isascii(), len(text))), find_difference)
    file_ids, auto_ids = find_difference(example) or ([], [])
    file_name = source.info["source_file"]
    note = (
        f"{type(auto_tokenizer).__name__} of transformers {transformers.__version__} gives other ids than {file_name} "
        f"on {len(differing_texts)} of {len(texts)} edge cases: for {example!a:.200} it gives {auto_ids!s:.200}, "
        f"and this module gives {file_ids!s:.200}. Keep this module for the ids that the publisher's file defines"
    )
    if not isinstance(auto_tokenizer, transformers.TokenizersBackend):
        return f"{note}."
    return f"{note}. Add --transformers to match code that uses AutoTokenizer, or a model fine-tuned through it."
