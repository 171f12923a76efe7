"""The packages, wheels, pickles and shards of release 0.1.0 load with all their data. See write_fixture.py."""

import json
import pickle
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
import tokenizers
from observe import TEXT
from write_fixture import COMPILE_ARGUMENTS, DOCUMENTS, SHARD_FORMATS, SHARD_OPTIONS
from write_fixture import ROOT as ARCHIVED_ROOT

from support.builds import UNOPTIMIZED_ENV, create_empty_venv, pip_install, run_command, run_tokc
from support.paths import ROOT
from tokc.corpus import Shards

ARCHIVE = ROOT / "tests" / "fixtures" / "stored-0.1.0.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    MEMBER_NAMES = archive.getnames()
    OBSERVATIONS = json.load(archive.extractfile("./observations.json"))

requires_stored_binary = pytest.mark.skipif(
    not any(name.endswith(sysconfig.get_config_var("EXT_SUFFIX")) for name in MEMBER_NAMES),
    reason="the archive has binaries for Python 3.14 and 3.15 on x86-64 Linux",
)


def extract_archive(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    for path in [*directory.glob("*finished/**/*.json"), directory / "pickles" / "shards-reader.pickle"]:
        path.write_bytes(path.read_bytes().replace(ARCHIVED_ROOT.as_posix().encode(), directory.as_posix().encode()))
    return directory


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    return extract_archive(tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def reference(archive_directory):
    return tokenizers.Tokenizer.from_file(str(archive_directory / "sources" / "bpe" / "tokenizer.json"))


@pytest.fixture(scope="module")
def expected_documents(reference):
    reference = tokenizers.Tokenizer.from_str(reference.to_str())
    reference.encode_special_tokens = True
    return [[*reference.encode(document).ids, reference.token_to_id("</s>")] for document in DOCUMENTS]


@pytest.fixture(scope="module", params=[pytest.param("stored", marks=requires_stored_binary), "recompiled"])
def packages_directory(request, archive_directory):
    """The packages of the release, or the same sources compiled again after an upgrade."""
    if request.param == "stored":
        return archive_directory / "packages"
    for name, arguments in COMPILE_ARGUMENTS.items():
        run_tokc(
            "compile", *arguments, "--name", name, "--out", "recompiled", cwd=archive_directory, env=UNOPTIMIZED_ENV
        )
    return archive_directory / "recompiled"


@pytest.fixture(scope="module")
def actual_observations(archive_directory, packages_directory):
    # With no C compiler, a package that is no longer found cannot be replaced by one compiled on demand.
    env = {"TOKC_PATH": packages_directory, "PYTHONPATH": packages_directory, "CC": "no-such-compiler"}
    script = Path(__file__).with_name("observe.py")
    return json.loads(run_command(sys.executable, script, archive_directory / "pickles", env=env).stdout)


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_pickle_behaves_as_the_original_object(actual_observations, name):
    assert actual_observations[name] == OBSERVATIONS[name]


@pytest.mark.parametrize("shard_format", SHARD_FORMATS)
def test_finished_shards_open(archive_directory, expected_documents, shard_format):
    shards = Shards(archive_directory / "finished" / shard_format)
    shards.verify()
    assert [document.tolist() for document in shards] == expected_documents
    assert shards.manifest == json.loads((archive_directory / "finished" / shard_format / "manifest.json").read_bytes())
    assert len(shards.prefixes) > 1
    assert len(pickle.loads(pickle.dumps(shards))) == len(DOCUMENTS)


def get_shard_identities(directory):
    return {(path.name, path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob("shard-*")}


@pytest.mark.parametrize("shard_format", SHARD_FORMATS)
@pytest.mark.parametrize(
    ("state", "arguments"),
    [("finished", ["inputs/clean.jsonl"]), ("unfinished", ["inputs/bad_record.jsonl", "--skip-bad"])],
)
def test_job_resumes_and_keeps_its_shards(
    packages_directory, expected_documents, tmp_path, shard_format, state, arguments
):
    output_directory = extract_archive(tmp_path) / state / shard_format
    old_identities = get_shard_identities(output_directory)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SHARD_OPTIONS.items()]
    options += ["--format", shard_format, "--out", output_directory]
    run_tokc("encode", "stored_bpe", *arguments, *options, cwd=tmp_path, env={"TOKC_PATH": packages_directory})
    assert old_identities and old_identities <= get_shard_identities(output_directory)
    shards = Shards(output_directory)
    shards.verify()
    assert [document.tolist() for document in shards] == expected_documents
    assert shards.manifest["skipped"] == (state == "unfinished")


@requires_stored_binary
def test_commands_accept_stored_packages(archive_directory, tmp_path):
    packages_directory = shutil.copytree(archive_directory / "packages", tmp_path / "packages")

    def run_stored_command(*arguments):
        return run_tokc(*arguments, cwd=archive_directory, env={"TOKC_PATH": packages_directory}).stdout

    def list_names():
        return {entry["name"] for entry in json.loads(run_stored_command("list", "--json"))}

    assert list_names() >= COMPILE_ARGUMENTS.keys()
    manifest = json.loads((packages_directory / "tokc_stored_bpe" / "manifest.json").read_bytes())
    assert json.loads(run_stored_command("explain", "stored_bpe", "--json")).items() >= manifest["explanation"].items()
    assert "ByteLevel" in run_stored_command("explain", "stored_bpe", TEXT)
    assert "agrees" in run_stored_command(
        "verify", "stored_unigram", "sources/unigram.model", "--quick", "--splices", "10"
    )
    run_stored_command("remove", "stored_ranks")
    assert "stored_ranks" not in list_names()


@requires_stored_binary
def test_drop_ins_find_stored_packages_by_their_source(archive_directory):
    script = (
        "import json, sys, tokc.hf, tokc.sentencepiece, transformers;"
        "wrapped = tokc.hf.wrap(transformers.AutoTokenizer.from_pretrained('sources/bpe'), compile=False);"
        "processor = tokc.sentencepiece.SentencePieceProcessor('sources/unigram.model', add_eos=True);"
        "print(json.dumps([wrapped.encode(sys.argv[1]), processor.encode(sys.argv[1])]))"
    )
    env = {"TOKC_PATH": archive_directory / "packages", "CC": "no-such-compiler"}
    actual = json.loads(run_command(sys.executable, "-c", script, TEXT, cwd=archive_directory, env=env).stdout)
    assert actual == [OBSERVATIONS[name]["ids"] for name in ("tokenizer-loaded", "sentencepiece-processor")]


@requires_stored_binary
def test_stored_wheel_installs_and_loads(archive_directory, reference, tmp_path):
    (wheel,) = (archive_directory / "wheels").glob(f"*-cp{sysconfig.get_config_var('py_version_nodot')}-*.whl")
    python = create_empty_venv(tmp_path / "venv")
    pip_install(python, "--no-index", wheel)
    run_command(python, "-m", "tokc_stored_bpe")
    script = "import sys, tokc; print(tokc.load('stored-bpe').encode(sys.argv[1]))"
    site_packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    actual = run_command(sys.executable, "-c", script, TEXT, env={"PYTHONPATH": site_packages}).stdout
    assert json.loads(actual) == reference.encode(TEXT).ids
