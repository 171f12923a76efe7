"""The defaults of transformers' common tokenizer classes. A model's files name a class, and omit its defaults."""

from dataclasses import dataclass, field
from typing import Literal

from tokc.source import TokenRole

type _NamedTokens = dict[TokenRole, str]
type Pipeline = Literal["bert", "mpnet", "gpt2", "roberta", "qwen2", "clip"]


@dataclass(frozen=True)
class TokenizerClass:
    named_tokens: _NamedTokens = field(default_factory=dict)
    pipeline: Pipeline | None = None
    """What the class builds from vocab.txt, or from vocab.json and merges.txt."""
    preserves_piece_ids: bool = False
    """Whether it uses a SentencePiece model's ids unchanged, and adds nothing but the BOS and EOS tokens."""
    padding_side: Literal["right", "left"] = "right"


_END_OF_TEXT = "<|endoftext|>"
_BERT_TOKENS: _NamedTokens = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_LLAMA_TOKENS: _NamedTokens = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_FAIRSEQ_TOKENS: _NamedTokens = {**_LLAMA_TOKENS, "sep": "</s>", "cls": "<s>", "pad": "<pad>", "mask": "<mask>"}
_GPT2_TOKENS: _NamedTokens = {"bos": _END_OF_TEXT, "eos": _END_OF_TEXT, "unk": _END_OF_TEXT}
_DEBERTA_TOKENS: _NamedTokens = {**_BERT_TOKENS, "bos": "[CLS]", "eos": "[SEP]"}
_GEMMA_TOKENS: _NamedTokens = {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"}

# Each entry has the names of equivalent classes without "Tokenizer", and the `model_type`s that default to them.
_CLASSES = [
    (
        "Bert ConvBert DistilBert Electra MobileBert SqueezeBert",
        "bert convbert distilbert electra ernie megatron-bert mobilebert nomic_bert squeezebert",
        TokenizerClass(_BERT_TOKENS, "bert"),
    ),
    ("MPNet", "mpnet", TokenizerClass({**_FAIRSEQ_TOKENS, "unk": "[UNK]"}, "mpnet")),
    ("GPT2", "gpt2 gpt_neo gptj opt phi starcoder2", TokenizerClass(_GPT2_TOKENS, "gpt2")),
    ("Roberta Bart Longformer", "roberta bart longformer", TokenizerClass(_FAIRSEQ_TOKENS, "roberta")),
    (
        "Qwen2",
        "qwen2 qwen2_moe qwen3 qwen3_moe",
        TokenizerClass({"eos": _END_OF_TEXT, "unk": _END_OF_TEXT, "pad": _END_OF_TEXT}, "qwen2"),
    ),
    ("CLIP", "clip", TokenizerClass({**_GPT2_TOKENS, "bos": "<|startoftext|>", "pad": _END_OF_TEXT}, "clip")),
    ("Llama", "", TokenizerClass(_LLAMA_TOKENS, preserves_piece_ids=True, padding_side="left")),
    ("Gemma", "gemma gemma2 gemma3", TokenizerClass(_GEMMA_TOKENS, preserves_piece_ids=True, padding_side="left")),
    ("PreTrained TokenizersBackend", "llama mistral mixtral", TokenizerClass(preserves_piece_ids=True)),
    ("XLMRoberta Camembert", "xlm-roberta camembert", TokenizerClass(_FAIRSEQ_TOKENS)),
    ("T5", "t5 mt5", TokenizerClass({"eos": "</s>", "unk": "<unk>", "pad": "<pad>"})),
    ("Albert", "albert", TokenizerClass({**_DEBERTA_TOKENS, "unk": "<unk>", "pad": "<pad>"})),
    ("Deberta DebertaV2", "deberta deberta-v2", TokenizerClass(_DEBERTA_TOKENS)),
    ("GPTNeoX", "gpt_neox", TokenizerClass({**_GPT2_TOKENS, "pad": "<|padding|>"})),
]
_BY_NAME = {name: defaults for names, _, defaults in _CLASSES for name in names.split()}
_BY_MODEL_TYPE = {name: defaults for _, model_types, defaults in _CLASSES for name in model_types.split()}


def find_tokenizer_class(class_name: str | None, model_type: str | None) -> TokenizerClass | None:
    """The class `class_name` or, without one, that of `model_type`. None if tokc does not know its defaults."""
    if class_name:
        return _BY_NAME.get(class_name.removesuffix("Fast").removesuffix("Tokenizer"))
    return _BY_MODEL_TYPE.get(model_type or "")
