"""The server plug-ins, against stub modules. tests/integration runs them on the real servers."""

import sys
from types import SimpleNamespace

import pytest

from support.builds import run_command
from tokc.hf import vllm


class Registry:
    def __init__(self, **tables):
        vars(self).update(tables)
        self.entries = next(iter(tables.values()))

    def register(self, mode, module, class_name):
        self.entries[mode] = module, class_name


def install_vllm_stub(monkeypatch, renderer_registry):
    tokenizer_registry = Registry(tokenizers={})
    monkeypatch.setitem(sys.modules, "vllm.tokenizers.registry", SimpleNamespace(TokenizerRegistry=tokenizer_registry))
    monkeypatch.setitem(sys.modules, "vllm.renderers.registry", renderer_registry)
    return tokenizer_registry.entries


def test_vllm_registration_is_repeatable(monkeypatch, caplog):
    renderers = Registry(renderers={"hf": ("vllm.renderers.hf", "HfRenderer")})
    modes = install_vllm_stub(monkeypatch, SimpleNamespace(RENDERER_REGISTRY=renderers))
    vllm.register()
    vllm.register()
    assert modes == {"tokc": ("tokc.hf.vllm", "TokenizerLoader")}
    assert renderers.entries["tokc"] == renderers.entries["hf"]
    assert not caplog.text


@pytest.mark.parametrize(
    "renderer_module",
    [
        None,
        SimpleNamespace(),
        SimpleNamespace(RENDERER_REGISTRY=Registry(renamed={})),
        SimpleNamespace(RENDERER_REGISTRY=Registry(renderers={})),
        SimpleNamespace(RENDERER_REGISTRY=Registry(renderers={"hf": ("one field",)})),
    ],
    ids=["no module", "no registry", "no table", "no hf mode", "another signature"],
)
def test_an_unknown_vllm_gets_a_warning_and_no_mode(monkeypatch, caplog, renderer_module):
    modes = install_vllm_stub(monkeypatch, renderer_module)
    vllm.register()
    assert modes == {}
    assert "does not support this version of vLLM" in caplog.text


def test_loading_the_plugins_imports_no_tokenizer_library():
    script = "import sys; from tokc.hf import sglang, vllm; sglang.register(); vllm.register(); print(*sys.modules)"
    modules = run_command(sys.executable, "-c", script, env={"TOKC_SGLANG": "0"}).stdout.split()
    assert "tokc.hf.sglang" in modules
    assert not {"transformers", "tokenizers"} & set(modules)
