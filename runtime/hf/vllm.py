"""The vLLM plug-in: `--tokenizer-mode tokc`."""

import logging
from typing import Any

MODE = "tokc"


def register() -> None:
    """The `vllm.general_plugins` entry point. vLLM may call it more than once in a process."""
    try:
        from vllm.renderers.registry import RENDERER_REGISTRY
        from vllm.tokenizers.registry import TokenizerRegistry

        if MODE not in TokenizerRegistry.tokenizers:
            # The tokenizer comes last, so that the mode exists only if both registrations succeed.
            RENDERER_REGISTRY.register(MODE, *RENDERER_REGISTRY.renderers["hf"])
            TokenizerRegistry.register(MODE, __name__, TokenizerLoader.__name__)
    except Exception as error:  # Any exception here would stop a server that does not even use this mode.
        logging.getLogger(__name__).warning(
            "`--tokenizer-mode %s` is unavailable, because tokc does not support this version of vLLM: %r", MODE, error
        )


class TokenizerLoader:
    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        """The tokenizer of vLLM's `hf` mode, with all of that mode's corrections, wrapped."""
        from vllm.tokenizers.registry import get_tokenizer

        from tokc.hf.wrapping import wrap_if_supported

        cached = get_tokenizer(name, *args, tokenizer_mode="hf", **kwargs)
        # vLLM makes its per-thread copies from the tokenizer inside the caching subclass, so that is the one to wrap.
        add_caches, (tokenizer,) = cached.__reduce__()
        tokenizer.name_or_path = cached.name_or_path
        return add_caches(wrap_if_supported(tokenizer))
