"""Build outputs that all pytest-xdist workers, and their subprocesses, share during one test run."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

_VARIABLE = "TOKC_TEST_SHARED_DIRECTORY"

# The first process of a run creates the directory. The processes that it starts inherit the variable.
if _VARIABLE not in os.environ:
    os.environ[_VARIABLE] = os.path.realpath(tempfile.mkdtemp(prefix="tokc-tests-"))
    atexit.register(shutil.rmtree, os.environ[_VARIABLE], ignore_errors=True)
SHARED_DIRECTORY = Path(os.environ[_VARIABLE])


def build_once(key, write_files):
    """Returns the directory of `key`, which `write_files(directory)` fills in the first process that calls this."""
    directory, marker_file = SHARED_DIRECTORY / key, SHARED_DIRECTORY / f"{key}.done"
    with FileLock(SHARED_DIRECTORY / f"{key}.lock"):
        if not marker_file.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            write_files(directory)
            marker_file.touch()
    return directory


def skip_in_quick_run(reason):
    if os.environ.get("TOKC_TEST_QUICK"):
        pytest.skip(f"{reason}, which `make test-quick` omits")
