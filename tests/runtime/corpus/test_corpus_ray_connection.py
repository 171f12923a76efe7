"""The arguments with which tokc joins Ray, which is a mock here."""

import os
import sys
from types import SimpleNamespace

import pytest

from tokc.corpus import CorpusError
from tokc.corpus.cluster import connect_to_ray

TOKENIZER = SimpleNamespace(folder="/package")


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def record_ray_init(monkeypatch):
    """What `ray.init` observes: the current directory, and the entries of `working_dir` if it is given."""
    calls = []

    def init(address, runtime_env, **keywords):
        calls.append((os.getcwd(), os.listdir(runtime_env["working_dir"]) if "working_dir" in runtime_env else None))

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=bool, init=init, shutdown=bool))
    with connect_to_ray(TOKENIZER, "mock"):
        return calls


def test_ray_gets_an_empty_working_directory_and_the_current_one_is_unchanged(monkeypatch):
    assert record_ray_init(monkeypatch) == [(os.getcwd(), [])]
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"


def test_a_submitted_job_keeps_its_own_working_directory(monkeypatch):
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = "{}"
    assert record_ray_init(monkeypatch) == [(os.getcwd(), None)]


@pytest.mark.parametrize(("version", "message"), [((3, 14), "`ray` extra"), ((3, 15), "no build for Python 3.15")])
def test_missing_ray_gives_an_error_message(monkeypatch, version, message):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("tokc.corpus.cluster.sys", SimpleNamespace(version_info=version))
    with pytest.raises(CorpusError, match=message), connect_to_ray(TOKENIZER, "mock"):
        pass
