"""tiktoken's interface over a compiled module: `import tokc.tiktoken as tiktoken`."""

from tokc.reference_library import make_module_getattr
from tokc.tiktoken.core import Encoding
from tokc.tiktoken.model import encoding_for_model, encoding_name_for_model
from tokc.tiktoken.registry import get_encoding, list_encoding_names

__all__ = ["Encoding", "encoding_for_model", "encoding_name_for_model", "get_encoding", "list_encoding_names"]
__getattr__ = make_module_getattr("tiktoken")
