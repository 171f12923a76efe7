"""Installing a package. The packages here hold plain files, so that hundreds of installs take no C build."""

import errno
import fcntl
import itertools
import json
import multiprocessing
import os
import resource
import signal
import stat
import sys
from pathlib import Path

import pytest

from tokc.compiler import CompileError
from tokc.compiler.packaging.manifest import create_manifest, serialize_manifest
from tokc.compiler.packaging.outputs import atomic
from tokc.compiler.packaging.outputs.base import BuildArtifact
from tokc.compiler.packaging.outputs.module import ModuleOutput
from tokc.compiler.toolchain.platforms import find_interpreter, get_host_target
from tokc.source import Source

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def create_artifact(parent, label, extension="__init__.so"):
    """A package in which every file contains `label`."""
    directory = parent / f"artifact-{label}-{extension}"
    directory.mkdir()
    manifest = create_manifest("model", Source("tokenizers", label.encode(), info={"source": label}), label, "")
    manifest["builds"][extension] = {"python": extension, "target": "", "c_compiler": "", "checked": True}
    (directory / "manifest.json").write_bytes(serialize_manifest(manifest))
    for name in (extension, "source.model", "expected.json"):
        (directory / name).write_text(label * 50_000)
    return BuildArtifact(directory, manifest)


def create_output(directory, name_is_default=False):
    return ModuleOutput(directory, "model", name_is_default, get_host_target(), find_interpreter())


def read_installed_label(directory):
    """Fails unless the package is complete, and all from one artifact."""
    package = directory / "tokc_model"
    label = json.loads((package / "manifest.json").read_bytes())["fingerprint"]
    for name in ("__init__.so", "source.model", "expected.json"):
        assert (package / name).read_text() == label * 50_000
    return label


def run_in_child(job):
    child = fork.Process(target=job)
    child.start()
    child.join()
    return child.exitcode


def test_a_kill_at_any_step_leaves_a_complete_module(tmp_path):
    old, new, out = create_artifact(tmp_path, "a"), create_artifact(tmp_path, "b"), create_output(tmp_path / "out")

    def install_until(last_step):
        steps = itertools.count()
        sys.addaudithook(lambda event, _: next(steps) == last_step and signal.raise_signal(signal.SIGKILL))
        out.publish(new)
        os._exit(0)

    labels = []
    for step in itertools.count():
        out.publish(old)
        assert os.listdir(out.directory) == ["tokc_model"]  # The killed process's staging directory has been deleted.
        status = run_in_child(lambda step=step: install_until(step))
        labels.append(read_installed_label(out.directory))
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert labels == sorted(labels) and labels.count("a") > 10 and labels.count("b") > 1


def test_concurrent_installs_are_atomic_for_readers(tmp_path):
    out = create_output(tmp_path / "out")
    artifacts = [create_artifact(tmp_path, label) for label in "abcd"]
    out.publish(artifacts[0])
    writers = [
        fork.Process(target=lambda artifact=artifact: [out.publish(artifact) for _ in range(15)])
        for artifact in artifacts
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert (out.directory / "tokc_model").is_dir()
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert read_installed_label(out.directory) in "abcd"
    assert os.listdir(out.directory) == ["tokc_model"]


def test_a_write_that_fails_keeps_the_old_module(tmp_path):
    new, out = create_artifact(tmp_path, "b"), create_output(tmp_path / "out")
    out.publish(create_artifact(tmp_path, "a"))

    def install_with_size_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises(CompileError, match="cannot write to .*out: File too large"):
            out.publish(new)

    assert run_in_child(install_with_size_limit) == 0
    assert read_installed_label(out.directory) == "a"
    assert os.listdir(out.directory) == ["tokc_model"]


def test_a_file_system_that_cannot_exchange_directories(tmp_path, monkeypatch):
    def raise_os_error(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(atomic, "_exchange_paths", raise_os_error)
    out = create_output(tmp_path / "out")
    for label in "ab":
        out.publish(create_artifact(tmp_path, label))
    assert read_installed_label(out.directory) == "b"
    assert os.listdir(out.directory) == ["tokc_model"]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def raise_os_error(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", raise_os_error)
    out = create_output(tmp_path / "out")
    (other_staging := out.directory / ".tokc-staging-of-another-writer").mkdir(parents=True)
    for label in "ab":
        out.publish(create_artifact(tmp_path, label))
    assert read_installed_label(out.directory) == "b"
    assert sorted(os.listdir(out.directory)) == [other_staging.name, "tokc_model"]


def test_a_default_name_replaces_only_a_module_of_the_same_source(tmp_path):
    first, second, out = create_artifact(tmp_path, "a"), create_artifact(tmp_path, "b"), tmp_path / "out"
    for _ in range(2):
        create_output(out, name_is_default=True).publish(first)
    with pytest.raises(CompileError, match="another source.*--name model"):
        create_output(out, name_is_default=True).publish(second)
    assert read_installed_label(out) == "a"
    create_output(out).publish(second)
    assert read_installed_label(out) == "b"


def test_an_unrelated_directory_is_never_replaced(tmp_path):
    notes = tmp_path / "out" / "tokc_model" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("user data")
    with pytest.raises(CompileError, match="is not a compiled tokenizer"):
        create_output(tmp_path / "out").publish(create_artifact(tmp_path, "a"))
    assert notes.read_text() == "user data"


def test_builds_for_other_pythons_stay_until_the_source_changes(tmp_path):
    out = create_output(tmp_path / "out")

    def publish_and_list_builds(label, extension):
        package = out.publish(create_artifact(tmp_path, label, extension))
        recorded = sorted(json.loads((package / "manifest.json").read_bytes())["builds"])
        assert recorded == sorted(file.name for file in package.glob("*.so"))
        return recorded

    assert publish_and_list_builds("a", "one.so") == ["one.so"]
    assert publish_and_list_builds("a", "two.so") == ["one.so", "two.so"]
    assert publish_and_list_builds("b", "two.so") == ["two.so"]


@pytest.mark.parametrize(("directory", "mode"), [("data/tokc", 0o700), ("elsewhere", 0o755)])
def test_no_other_user_can_change_a_module(tmp_path, monkeypatch, directory, mode):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    umask = os.umask(0)
    try:
        package = create_output(tmp_path / directory).publish(create_artifact(tmp_path, "a"))
    finally:
        os.umask(umask)

    def get_mode(path):
        return stat.S_IMODE(Path(path).stat().st_mode)

    assert (get_mode(package.parent), get_mode(package)) == (mode, 0o755)
    assert set(map(get_mode, package.iterdir())) == {0o644}
