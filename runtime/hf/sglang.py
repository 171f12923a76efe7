"""The SGLang plug-in, which `TOKC_SGLANG=1` turns on."""

import os
from typing import Any


def register() -> None:
    """The `sglang.srt.plugins` entry point. SGLang runs every installed plug-in, and has no option to select one."""
    if os.environ.get("TOKC_SGLANG") != "1":
        return
    from sglang.srt.hf_transformers import get_tokenizer
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    # The hook runs after loading, because SGLang corrects the pipeline that transformers builds.
    HookRegistry.register(f"{get_tokenizer.__module__}.get_tokenizer", _wrap_result, HookType.AFTER)


def _wrap_result(tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    from tokc.hf.wrapping import wrap_if_supported

    return wrap_if_supported(tokenizer)
