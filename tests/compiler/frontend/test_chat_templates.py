"""Reading chat templates from a model, and the commands that report on them."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from transformers import AutoTokenizer

from support.builds import create_empty_venv, get_site_packages, run_command, run_tokc
from support.chat import TEMPLATE, create_chat_model, make_dialog
from tokc.compiler.cli import explain
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.verify.chat import compare_chat_template, load_chat_reference
from tokc.compiler.verify.references import load_reference

NAMED_TEMPLATES = [{"name": "default", "template": "config"}, {"name": "rag", "template": "config rag"}]


def write_model(directory, files, **config):
    create_chat_model().save(str(directory / "tokenizer.json"))
    files = {"tokenizer_config.json": json.dumps({"tokenizer_class": "TokenizersBackend", **config})} | files
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(text.encode())
    return directory


@pytest.mark.parametrize("transformers", [False, True])
@pytest.mark.parametrize(
    ("files", "config"),
    [
        ({}, {}),
        ({}, {"chat_template": "config"}),
        ({}, {"chat_template": NAMED_TEMPLATES}),
        ({"chat_template.jinja": "first\r\nsecond\n"}, {"chat_template": NAMED_TEMPLATES}),
        ({"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tools"}, {}),
        ({"chat_template.json": '{"chat_template": "processor"}'}, {"chat_template": "config"}),
    ],
)
def test_templates_are_those_that_transformers_loads(tmp_path, files, config, transformers):
    expected = AutoTokenizer.from_pretrained(write_model(tmp_path, files, **config)).chat_template or {}
    actual = load_source(tmp_path, transformers=transformers).config.chat_templates
    assert actual == ({"default": expected} if isinstance(expected, str) else expected)


def test_processor_template_has_the_lowest_precedence(tmp_path):
    write_model(tmp_path, {"chat_template.json": '{"chat_template": "processor"}'})
    assert load_source(tmp_path).config.chat_templates == {"default": "processor"}


def test_template_file_replaces_the_model_templates_and_may_have_a_byte_order_mark(tmp_path):
    write_model(tmp_path, {"custom.jinja": "\ufeffcustom\r\n"}, chat_template=NAMED_TEMPLATES)
    source = load_source(tmp_path, chat_template=tmp_path / "custom.jinja")
    assert source.config.chat_templates == {"default": "custom\n"}
    assert str(tmp_path) not in json.dumps(source.info)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("custom.jinja", "", "custom.jinja: the file is empty"),
        ("custom.json", "{}", 'custom.json: the file has no "chat_template" entry'),
        ("custom.json", '{"chat_template": [1]}', '"chat_template" must be a string, or a list'),
    ],
)
def test_invalid_template_file_is_named(tmp_path, name, text, message):
    with pytest.raises(CompileError, match=message):
        load_source(write_model(tmp_path, {name: text}), chat_template=tmp_path / name)


def test_special_token_variables_match_transformers(tmp_path, build_tokenizer):
    template = "{{ bos_token }} {{ eos_token }} {{ turn_token }} {{ image_token }} {{ mask_token is defined }}"
    tokens = {"bos_token": "<s>", "turn_token": "<|start|>", "extra_special_tokens": {"image_token": "<|end|>"}}
    write_model(tmp_path, {"chat_template.jinja": template}, **tokens)
    expected = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(make_dialog("Hi"), tokenize=False)
    assert (
        build_tokenizer(load_source(tmp_path)).render_chat(make_dialog("Hi"))
        == expected
        == "<s>  <|start|> <|end|> False"
    )


def test_explain_lists_variables_control_tokens_and_refusals(tmp_path):
    write_model(tmp_path, {"chat_template.jinja": TEMPLATE, "additional_chat_templates/rag.jinja": "{% include 'x' %}"})
    output = CliRunner().invoke(explain.run_command, [str(tmp_path)], catch_exceptions=False).output
    assert "add_generation_prompt, messages, tools" in output
    assert "</call> </think> <call> <think> <|end|> <|start|>" in output
    assert "line 1: the tag 'include' is not supported" in output


def test_verification_reports_a_difference_in_text_or_ids(tmp_path, build_tokenizer):
    source = load_source(write_model(tmp_path, {"chat_template.jinja": TEMPLATE}))
    tokenizer, reference = build_tokenizer(source), load_reference(source)
    render = load_chat_reference(tokenizer, {})
    comparison = compare_chat_template(tokenizer, "default", render, reference, seed=0)
    assert (comparison.difference, comparison.rendered_count) == (None, 36)
    assert "render_chat" in compare_chat_template(tokenizer, "default", lambda *_, **__: "", reference, 0).difference
    wrong_reference = SimpleNamespace(encode=lambda text: [])
    assert "encode_chat" in compare_chat_template(tokenizer, "default", render, wrong_reference, 0).difference


@pytest.mark.slow
def test_compiled_package_encodes_chat_without_dependencies(tmp_path):
    files = {"chat_template.jinja": TEMPLATE, "additional_chat_templates/rag.jinja": "\n{{ messages|pprint }}"}
    python = create_empty_venv(tmp_path / "venv")
    packages = get_site_packages(python)
    result = run_tokc("compile", write_model(tmp_path, files), "--name", "small", "--out", packages)
    assert "Warning: the chat template 'rag' cannot be compiled" in result.stderr
    assert "line 2: the filter 'pprint' is not supported" in result.stderr
    program = (
        "from tokc_small import tokenizer as t; import pickle\n"
        "t = pickle.loads(pickle.dumps(t.derive(added_tokens=['<new>'])))\n"
        "print(t.decode(t.encode_chat([{'role': 'user', 'content': 'Hi'}]), False))"
    )
    assert run_command(python, "-c", program).stdout == "<|start|>user\nHi<|end|>\n\n"
    report = run_tokc("verify", "small", tmp_path, "--quick", "--splices=0", env={"TOKC_PATH": packages}).stdout
    assert "chat template 'default': 36 conversations agree" in report
    assert "chat template 'rag': NOT compared, because it was refused" in report
