import os
import shutil

import pytest

import tokc
from support.builds import UNOPTIMIZED_ENV
from support.generic import create_generic_build, load_generic
from support.shared_builds import build_once, skip_in_quick_run
from tokc.compiler import compile
from tokc.compiler.frontend.loading.model_files import limit_hub_timeout

# Some generated inputs make the reference panic, and printing its stack each time is slow.
os.environ["RUST_BACKTRACE"] = "0"
# Tests and their child processes also call the hub's client directly.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(limit_hub_timeout())
# C compiles dominate the run time. A test that is about optimized code passes OPTIMIZED_ENV.
os.environ.setdefault("CFLAGS", UNOPTIMIZED_ENV["CFLAGS"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("network"):
        skip_in_quick_run("needs the network")
    if item.get_closest_marker("slow"):
        skip_in_quick_run("is slow")


@pytest.fixture(scope="session")
def generic_build():
    return create_generic_build()


@pytest.fixture(scope="session")
def build_tokenizer(generic_build, tmp_path_factory):
    """Returns a function from a Source or a tokenizers.Tokenizer to its tokenizer, with no C compile."""
    directory = tmp_path_factory.mktemp("generic")
    return lambda source: load_generic(generic_build, source, directory)


@pytest.fixture(scope="session")
def load_compiled(tmp_path_factory):
    """Returns a function that loads a real module from a directory on TOKC_PATH. Each name is compiled only once."""
    skip_in_quick_run("compiles a module")
    directory = tmp_path_factory.mktemp("compiled")
    names = set()

    def compile_and_load(source, name):
        if name not in names:
            shared = build_once(f"compiled-{name}", lambda output: compile(source, name=name, out=output))
            shutil.copytree(shared, directory, dirs_exist_ok=True)
            names.add(name)
        return tokc.load(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKC_PATH", str(directory))
        yield compile_and_load
