"""`tiktoken.model`. The table of model names is tiktoken's own, so tiktoken must be installed."""

from tokc.reference_library import make_module_getattr
from tokc.tiktoken.core import Encoding
from tokc.tiktoken.registry import get_encoding

__getattr__ = make_module_getattr("tiktoken.model")


def encoding_name_for_model(model_name: str) -> str:
    import tiktoken.model

    return tiktoken.model.encoding_name_for_model(model_name)


def encoding_for_model(model_name: str) -> Encoding:
    return get_encoding(encoding_name_for_model(model_name))
