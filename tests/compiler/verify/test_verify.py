"""The comparison with the references, and the commands on top of it: verify, bench and explain."""

import io
import json
import re
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from click.testing import CliRunner
from tokenizers import models, normalizers, pre_tokenizers, processors

from support.assertions import check_module
from support.model_kinds import train_sentencepiece
from support.paths import EXAMPLE
from tokc.compiler.cli import main
from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading import load_source
from tokc.compiler.verify import Recording, check_recording, load_edge_case_texts, record_reference
from tokc.compiler.verify.calls import Call
from tokc.compiler.verify.comparison import iter_expectations, shrink_input
from tokc.compiler.verify.inputs import generate_code_point_texts
from tokc.compiler.verify.references import load_reference
from tokc.compiler.verify.suites import generate_edge_case_calls
from tokc.source import Source


def replace_components(**parts):
    """The example tokenizer with some components replaced."""
    tokenizer = tokenizers.Tokenizer.from_file(str(EXAMPLE))
    for slot, component in parts.items():
        setattr(tokenizer, slot, component)
    return Source("tokenizers", tokenizer.to_str().encode())


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def tokenizer(load_compiled):
    return load_compiled(EXAMPLE, "example")


def test_shrinking_returns_a_minimal_input():
    assert shrink_input("lorem x ipsum dolor y sit" * 40, lambda text: "x" in text and "y" in text) in ("xy", "yx")
    assert shrink_input(list(range(1000)), lambda ids: 7 in ids and 900 in ids) == [7, 900]


def test_code_point_texts_cover_every_scalar_value():
    assert len(set().union(*generate_code_point_texts())) == 0x110000 - 0x800


def test_inputs_on_which_the_reference_fails_have_no_result():
    reference = tokenizers.Tokenizer(models.WordLevel({"b": 0}, unk_token="absent"))
    reference.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex("(a|aa)+b"), "isolated")
    reference = load_reference(Source("tokenizers", reference.to_str().encode()))
    assert reference.get_result(Call("encode", "b"))["ids"] == [0]
    assert reference.get_result(Call("encode", "c")) is None
    assert reference.get_result(Call("encode", "a" * 45)) is None


@pytest.mark.parametrize(
    ("parts", "output"),
    [
        ({"normalizer": normalizers.Replace("\u200d", "")}, r"encode('\u200d', add_special_tokens=False)"),
        ({"post_processor": processors.ByteLevel(trim_offsets=True)}, ").offsets"),
        ({"post_processor": processors.TemplateProcessing("$A x", "$A $B", [("x", 0)])}, "encode('')"),
        ({"decoder": None}, "decode(["),
    ],
)
def test_check_module_finds_each_kind_of_difference(tokenizer, parts, output):
    with pytest.raises(CompileError) as caught:
        check_module(tokenizer, replace_components(**parts))
    assert output in str(caught.value)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_sentencepiece_models(build_tokenizer, kind):
    out = io.BytesIO()
    sentences = iter((EXAMPLE.parent.parent / "LICENSE").read_text().splitlines())
    options = {"model_type": kind, "vocab_size": 150, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=out, **options)
    source = Source("sentencepiece", out.getvalue(), add_bos=True)
    tokenizer = build_tokenizer(source)
    check_module(tokenizer, source)
    with pytest.raises(CompileError, match=r"sentencepiece .* gives \[2\]"):
        check_module(tokenizer, Source("sentencepiece", source.data, add_eos=True))


def test_self_check_cases_match_the_module(tokenizer):
    results = json.loads(json.dumps(record_reference(load_reference(load_source(EXAMPLE))).self_check_cases))
    assert {result["text"] for result in results} > set(load_edge_case_texts())
    for result in results:
        assert tokenizer.encode(result["text"]) == result["ids"]
        assert tokenizer.decode(result["ids"]) == result["decoded"]
        offsets = tokenizer.encode_full(result["text"], add_special_tokens=False).offsets
        assert list(map(list, offsets)) == result["offsets"]


def test_reference_failures_are_counted(build_tokenizer):
    reference = tokenizers.Tokenizer(models.WordLevel({"b": 0, "c": 1}, unk_token="absent"))
    source = Source("tokenizers", reference.to_str().encode())
    summary = check_module(build_tokenizer(source), source)
    assert re.search(r"\d calls agree, and [\d,]+ were skipped because the reference failed: .*UNK", summary)


@pytest.mark.parametrize(
    "failing_kinds", [("encode", "encode_with_template", "pair", "decode"), ("encode",), ("decode",)]
)
def test_checks_fail_when_the_reference_always_raises(tokenizer, monkeypatch, failing_kinds):
    source = load_source(EXAMPLE)
    reference_class = type(load_reference(source))
    run_call = reference_class._run_call

    def fail_on_some_calls(self, call):
        if call.kind in failing_kinds and call.input:
            raise RuntimeError("injected")
        return run_call(self, call)

    monkeypatch.setattr(reference_class, "_run_call", fail_on_some_calls)
    reference = load_reference(source)
    with pytest.raises(CompileError, match="cannot be checked.*injected"):
        record_reference(reference)
    expectations = list(iter_expectations(reference, generate_edge_case_calls(reference, splice_count=10, seed=0)))
    with pytest.raises(CompileError, match="too few calls.*injected"):
        check_recording(tokenizer, Recording(reference.name, expectations, []), source)
    result = run_cli("verify", "example", EXAMPLE, "--quick", "--splices", 0)
    assert result.exit_code == 1 and "too few calls" in result.stderr and "were skipped" in result.stdout


def test_verify_fails_on_a_file_with_no_text(tokenizer, tmp_path):
    (tmp_path / "empty.jsonl").write_text("\n")
    result = run_cli("verify", "example", EXAMPLE, tmp_path / "empty.jsonl", "--quick", "--splices", 0)
    assert result.exit_code == 1 and "empty.jsonl" in result.stderr


def test_an_old_sentencepiece_is_refused_only_for_its_own_models(monkeypatch):
    monkeypatch.setattr(sentencepiece, "__version__", "0.2.1")
    assert record_reference(load_reference(load_source(EXAMPLE)))
    with pytest.raises(CompileError, match="needs sentencepiece 0.2.2 or later.*0.2.1 is installed"):
        load_reference(train_sentencepiece())


def test_verify_names_every_kernel(tokenizer):
    result = run_cli("verify", "example", EXAMPLE, "--quick", "--splices", 0)
    assert result.exit_code == 0
    assert result.stdout.endswith(f"kernels: {', '.join(tokenizer.isas)}\n")


@pytest.mark.parametrize(("word", "part"), [("zqxj", "notes.jsonl"), (chr(0xE000 + 97 * 9000), "code points")])
def test_verify_shrinks_a_difference(tokenizer, tmp_path, word, part):
    (tmp_path / "other.json").write_bytes(replace_components(normalizer=normalizers.Replace(word, "")).data)
    (tmp_path / "notes.jsonl").write_text('\n{"text": "one two zqxj three"}\r\n', encoding="utf-8-sig")
    result = run_cli("verify", "example", tmp_path / "other.json", tmp_path / "notes.jsonl", "--quick", "--splices", 0)
    assert result.exit_code == 1
    assert f"{part}: differs" in result.stdout
    assert f"encode({word!a}, add_special_tokens=False)" in result.stdout
    assert "other contents" in result.stderr


@pytest.mark.parametrize("command", ["verify", "bench"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"text": "a"}\n{"text": 1}', "bad.jsonl, line 2"), (b'{"text": "\\ud800"}', "line 1"), (b"a\xff", "byte 1")],
)
def test_bad_text_files(tokenizer, tmp_path, command, content, message):
    (tmp_path / "bad.jsonl").write_bytes(content)
    result = run_cli(command, "example", EXAMPLE, tmp_path / "bad.jsonl")
    assert result.exit_code == 1
    assert message in result.stderr


def test_bench(tokenizer, tmp_path):
    (tmp_path / "text.txt").write_text("Some Words. " * 2000)
    rows = json.loads(run_cli("bench", "example", EXAMPLE, tmp_path / "text.txt", "--json").stdout)
    assert [row["bytes"] for row in rows] == [6000] * 4

    (tmp_path / "other.json").write_bytes(replace_components(normalizer=normalizers.Lowercase()).data)
    result = run_cli("bench", "example", tmp_path / "other.json", tmp_path / "text.txt")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "differ on 12 of 12 passages" in result.stderr


def test_explain_output_is_equal_for_a_name_and_its_source(tokenizer):
    text = "It's [bold]naïve\x1b"
    name_report, source_report = (
        json.loads(run_cli("explain", model, text, "--json").stdout) for model in ("example", EXAMPLE)
    )
    assert Path(name_report.pop("folder")) == Path(tokenizer.folder)
    assert name_report == source_report
    assert [token["id"] for token in name_report["tokens"]] == tokenizer.encode(text)

    output = run_cli("explain", "example", text).stdout
    assert r"It|'s| [|bold|]|naïve|\x1b" in output
    assert all(path["topic"].split()[0] in output for path in name_report["fast_paths"])
    assert "\x1b" not in output
