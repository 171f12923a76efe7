"""tokc itself, installed outside the checkout, and the steps of the example Dockerfile."""

import json
import os
import platform
import re
import shutil
import string
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support.builds import (
    OPTIMIZED_ENV,
    assert_platform_tag,
    compile_shared,
    create_empty_venv,
    encode_in_subprocess,
    encode_with_reference,
    get_site_packages,
    pip_install,
    require_program,
    run_command,
    train_model,
)
from support.paths import ROOT

DOCKER = ROOT / "examples" / "docker"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the project, as Docker would see it, so that building leaves nothing in the real one."""
    ignored = [line.removeprefix("**/") for line in (DOCKER / "Dockerfile.dockerignore").read_text().split()]
    directory = tmp_path_factory.mktemp("checkout") / "tokc"
    return shutil.copytree(ROOT, directory, symlinks=True, ignore=shutil.ignore_patterns(*ignored))


@pytest.fixture(scope="module")
def requirements(checkout):
    """The pip requirement for each method of installing tokc."""
    git = (
        require_program("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    repository = shutil.copytree(checkout, checkout.with_name("repository"), symlinks=True)
    for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run_command(*git, *command, cwd=repository)
    dist = checkout.with_name("dist")
    run_command(sys.executable, "-m", "build", "--outdir", dist, repository)
    return {
        "wheel": next(dist.glob("*.whl")),
        "sdist": next(dist.glob("*.tar.gz")),
        "git": f"git+{repository.as_uri()}",
    }


@pytest.mark.parametrize("method", ["wheel", "sdist", "git"])
def test_an_installed_tokc_builds_the_same_bytes(tmp_path, requirements, method):
    python = create_empty_venv(tmp_path / "environment")
    pip_install(python, "--no-deps", requirements[method])
    # The dependencies come from the test's own environment. The Dockerfile's test installs them.
    (get_site_packages(python) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    source = shutil.copytree(train_model("bpe").parent, tmp_path / "small-bpe")
    outputs = ["--out=out", "--wheel=wheel", *(["--c-library=c"] if method == "wheel" else [])]
    run_command(
        python.with_name("tokc"),
        "compile",
        source,
        *outputs,
        cwd=tmp_path,
        umask=0o077,
        env=OPTIMIZED_ENV | {"TZ": "Asia/Tokyo"},
    )

    script = "import tokc; print(tokc.__file__, tokc.load('small-bpe').encode('the kernel'), sep='\\n')"
    file, ids = run_command(python, "-c", script, env={"TOKC_PATH": tmp_path / "out"}).stdout.splitlines()
    assert Path(file).is_relative_to(tmp_path)
    assert json.loads(ids) == Tokenizer.from_file(str(train_model("bpe"))).encode("the kernel").ids
    assert (tmp_path / "wheel" / compile_shared("bpe").wheel.name).read_bytes() == compile_shared(
        "bpe"
    ).wheel.read_bytes()
    if method == "wheel":
        for file in compile_shared("bpe").library.iterdir():
            assert (tmp_path / "c" / file.name).read_bytes() == file.read_bytes(), file.name


class Stage:
    """A stage of an image: a directory simulates its root, and a new virtual environment its Python."""

    def __init__(self, root):
        self.root = self.workdir = root
        venv.create(root / "python", symlinks=True, with_pip=True)

    def run(self, *command):
        return run_command(
            *command, cwd=self.workdir, env={"PATH": f"{self.root}/python/bin{os.pathsep}{os.environ['PATH']}"}
        )


def run_dockerfile(dockerfile, context, directory, arguments):
    """Runs a Dockerfile's instructions with no Docker. Returns the last stage and the output of its CMD."""
    stages = {}
    for instruction, text in re.findall(r"^([A-Z]+) (.*)", dockerfile.read_text(), re.MULTILINE):
        words = text.split()
        match instruction:
            case "FROM":
                stage = stages[words[-1]] = Stage(directory / f"stage-{len(stages)}")
            case "WORKDIR":
                stage.workdir = stage.root / text.lstrip("/")
                stage.workdir.mkdir()
            case "COPY":
                origin = stages[words[0].removeprefix("--from=")].root if len(words) == 3 else context
                stage.run("cp", "-R", origin / words[-2].lstrip("/"), words[-1])
            case "RUN":
                stage.run("sh", "-c", string.Template(text).substitute(arguments))
            case "CMD":
                return stage, stage.run(*json.loads(text)).stdout
            case _:
                assert instruction in ("ARG", "USER")
    raise AssertionError("the Dockerfile has no CMD")


@pytest.mark.skipif(sys.platform != "linux", reason="the image is a Linux one")
def test_the_steps_of_the_dockerfile(tmp_path, checkout):
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    image, output = run_dockerfile(DOCKER / "Dockerfile", checkout, tmp_path, {"TARGETARCH": architecture})
    assert output == "[15496, 11, 995, 13]\n"
    installed = {package["name"] for package in json.loads(image.run("pip", "list", "--format=json").stdout)}
    assert installed - {"pip", "setuptools"} == {"tokc-gpt2"}
    reference = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    assert encode_in_subprocess("tokc_gpt2", image.root / "python/bin/python") == encode_with_reference(reference)
    (wheel,) = (image.workdir / "wheels").iterdir()
    assert "manylinux_2_17" in wheel.name
    assert_platform_tag(wheel)
    shutil.rmtree(tmp_path / "stage-0")  # Zig is large, and pytest keeps its directories.
