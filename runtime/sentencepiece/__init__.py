"""sentencepiece's interface over a compiled module: `import tokc.sentencepiece as spm`.

Every name but `SentencePieceProcessor` is sentencepiece's own, such as `SentencePieceTrainer` and `set_min_log_level`.
"""

from tokc.reference_library import make_module_getattr
from tokc.sentencepiece.processor import SentencePieceProcessor as SentencePieceProcessor

__getattr__ = make_module_getattr("sentencepiece")
