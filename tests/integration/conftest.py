"""Tests against large libraries, each in an environment of its own: `make test-heavy`, `test-vllm`, `test-sglang`."""

import os

import pytest

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Both servers otherwise find their own address by connecting to a public one.
os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "SGLANG_HOST_IP": "127.0.0.1"}


@pytest.fixture(scope="session", autouse=True)
def data_directory(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def chat_model():
    """A directory, so that a server's loader makes no request to the hub."""
    from huggingface_hub import snapshot_download

    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["config.json", "tokenizer*.json"])
