"""`tiktoken.load`, which reads and writes rank files."""

from tokc.reference_library import make_module_getattr

__getattr__ = make_module_getattr("tiktoken.load")
