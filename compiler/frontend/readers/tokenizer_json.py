"""Reads a tokenizer.json.

The reference loads the file and serializes it again. That resolves legacy syntax, defaults and the ids of added tokens,
and gives the scores as its parser rounds them.
"""

import hashlib
import json
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from tokc.compiler.c_layout import C
from tokc.compiler.errors import UnsupportedTokenizerError, wrap_reference_errors
from tokc.compiler.frontend.components import Json, flatten_components
from tokc.compiler.frontend.readers.common import summarize_component
from tokc.compiler.frontend.readers.decoders import read_decoder, remove_redundant_fuses
from tokc.compiler.frontend.readers.models import read_model
from tokc.compiler.frontend.readers.normalizers import read_normalizer
from tokc.compiler.frontend.readers.pre_tokenizers import read_pre_tokenizer
from tokc.compiler.frontend.readers.round_trip import describe_round_trip
from tokc.compiler.ir.spec import DecodeKind, DecodeStep, PartialDescription, Prefix, Replace, Spec, Stage, Vocabulary
from tokc.compiler.limits import MAX_TEMPLATE_ITEMS, check_vocabulary
from tokc.compiler.regex.automaton import START_STATE
from tokc.source import Source

_COMPONENTS = ("normalizer", "pre_tokenizer", "model", "post_processor", "decoder")
# In the reference, these components locate their input by its offsets in the original text. That fails for an inserted
# first character, which has none.
_ALIGNMENT_DEPENDENT_TYPES = {
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
    "Lowercase",
    "StripAccents",
    "Nmt",
    "BertNormalizer",
    "Precompiled",
    "Strip",
    "ByteLevel",
}


def load_tokenizer_json(source: Source) -> Tokenizer:
    with wrap_reference_errors("tokenizers cannot load this file"):
        return source.load_tokenizer()


def read_tokenizer_json(source: Source, reference: Tokenizer) -> Spec:
    if not isinstance(reference.model, Unigram):  # A Unigram token's id is its index.
        check_vocabulary(reference.get_vocab(with_added_tokens=False), "model.vocab")
    document = json.loads(reference.to_str())
    components = {name: list(flatten_components(document[name], name)) for name in _COMPONENTS}
    _check_template(components["post_processor"])
    normalizers = [
        (json_path, read_normalizer(json_path, component)) for json_path, component in components["normalizer"]
    ]
    for index, (json_path, stages) in enumerate(normalizers):
        if any(map(_inserts_unaligned_prefix, stages)):
            _reject_alignment_dependent_components(
                json_path, components["normalizer"][index + 1 :] + components["pre_tokenizer"]
            )
    model, vocabulary = read_model(document["model"])
    decoder = [step for json_path, component in components["decoder"] for step in read_decoder(json_path, component)]
    return Spec(
        [stage for _, stages in normalizers for stage in stages],
        [
            stage
            for json_path, component in components["pre_tokenizer"]
            for stage in read_pre_tokenizer(json_path, component)
        ],
        model,
        vocabulary,
        remove_redundant_fuses(decoder) if document["decoder"] else [DecodeStep(DecodeKind.JOIN)],
        _build_description(document, reference, vocabulary, source.info),
        _summarize_components(document, components, vocabulary),
        describe_round_trip(components, vocabulary) + _describe_stored_settings(document),
    )


def _check_template(steps: list[tuple[str, Json]]) -> None:
    """Bounds the expanded length of each template. A special token stands for all its ids, and each BERT or RoBERTa
    processor can add two tokens around every item."""
    cls_sep_processor_count = sum("cls" in step for _, step in steps)
    for json_path, step in steps:
        sizes = {name: len(special["ids"]) for name, special in step.get("special_tokens", {}).items()}
        for form in ("single", "pair"):
            names = [item.get("SpecialToken", {}).get("id") for item in step.get(form, ())]
            if sum((sizes.get(name) or 1) + 2 * cls_sep_processor_count for name in names) > MAX_TEMPLATE_ITEMS:
                raise UnsupportedTokenizerError(
                    f"{json_path}.{form}", f"it exceeds the limit of {MAX_TEMPLATE_ITEMS:,} texts and tokens"
                )


def _inserts_unaligned_prefix(stage: Stage) -> bool:
    """Whether the output of `stage` can start with a character that has no offsets in the original text."""
    if isinstance(stage, Replace):
        first_marks = stage.automaton.marks[stage.automaton.reverse_transitions, START_STATE]
        return bool(stage.content and (first_marks & C.MARK_EDGE).any())
    return isinstance(stage, Prefix) and not stage.content


def _reject_alignment_dependent_components(inserter_path: str, later_components: list[tuple[str, Json]]) -> None:
    for json_path, component in later_components:
        if component["type"] in _ALIGNMENT_DEPENDENT_TYPES:
            problem = f"{inserter_path} can insert a character at the start of the text"
            raise UnsupportedTokenizerError(
                json_path, f"{problem}, and the reference's {component['type']} then repeats text or panics"
            )


def _build_description(
    document: Json, reference: Tokenizer, vocabulary: Vocabulary, info: dict[str, Any]
) -> PartialDescription:
    check_vocabulary({token["content"]: token["id"] for token in document["added_tokens"]}, "added_tokens")
    normalizer = reference.normalizer
    added = [
        token
        | {
            "normalized_content": normalizer.normalize_str(token["content"])
            if normalizer and token["normalized"]
            else token["content"],
            "in_model": token["content"] in vocabulary.ids,
        }
        for token in document["added_tokens"]
    ]
    pipeline = json.dumps(
        [document[name] for name in _COMPONENTS if name != "post_processor"], ensure_ascii=False, check_circular=False
    )
    return {
        "pipeline_hash": hashlib.sha256(pipeline.encode()).hexdigest(),
        "added_tokens": added,
        "user_defined_pieces": [],
        "post_processor": document["post_processor"],
        "pad_id": (document["padding"] or {}).get("pad_id"),
        "info": info,
    }


def _summarize_components(
    document: Json, components: dict[str, list[tuple[str, Json]]], vocabulary: Vocabulary
) -> list[tuple[str, str]]:
    model_size = f" with {len(vocabulary.ids):,} tokens"
    if "merges" in document["model"]:
        model_size += f" and {len(document['model']['merges']):,} merges"
    added = [("added_tokens", f"{len(document['added_tokens']):,} tokens")] * bool(document["added_tokens"])
    return added + [
        (json_path, summarize_component(component) + model_size * (json_path == "model"))
        for name in _COMPONENTS
        for json_path, component in components[name]
    ]


def _describe_stored_settings(document: Json) -> list[str]:
    notes = []
    if document["truncation"]:
        length = document["truncation"]["max_length"]
        notes.append(f"The file's truncation to {length} ids is not applied by default: pass max_length={length}.")
    if document["padding"]:
        notes.append("The file's padding is not applied by default: use encode_padded.")
    return notes
