"""`--ray` on a real cluster of two nodes, which is isolated from every network: Ray probes cloud metadata addresses."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support.corpus import (  # noqa: F401
    CHAT_TEMPLATE,
    compiled_tokenizer,
    compress,
    encode_reference,
    format_jsonl,
    format_records,
    generate_conversations,
    generate_documents,
    read_tree,
    write_file,
)
from tokc.corpus import encode

NETWORK_NAMESPACE_PREFIX = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
TEST_DIRECTORY = Path(__file__).parent

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")


def run_on_cluster(commands):
    if (
        not shutil.which("unshare")
        or subprocess.run([*NETWORK_NAMESPACE_PREFIX, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs a network namespace")
    with tempfile.TemporaryDirectory() as home:  # Ray's sockets need a short path.
        write_file(Path(home, "ray_bootstrap_config.yaml"), b"provider: {type: local}\n")
        Path(home, "bin").mkdir()
        Path(home, "bin/bash").symlink_to(shutil.which("bash"))
        environment = {
            name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "XDG_DATA_HOME")
        }
        environment |= {"HOME": home, "RAY_TMPDIR": home}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        argv = [
            *NETWORK_NAMESPACE_PREFIX,
            sys.executable,
            TEST_DIRECTORY / "corpus_cluster.py",
            json.dumps(commands, default=str),
        ]
        with subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE, start_new_session=True) as process:
            try:
                output = process.communicate(timeout=400)[0]
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def test_the_output_is_that_of_a_local_run_though_a_worker_is_killed(compiled_tok, tmp_path):
    valid_lines = format_jsonl(generate_documents(2000))
    write_file(tmp_path / "in/a.jsonl", valid_lines * 30 + b"{broken\n" + valid_lines * 10)
    write_file(tmp_path / "in/b.jsonl.gz", compress(valid_lines, ".gz") * 10)
    command = [sys.executable, "-m", "tokc", "encode", compiled_tok.name, tmp_path / "in", "--ray", "ADDRESS"]
    command += ["--shard-size=4M", "--separator=<eos>", "--out"]
    chats_path = write_file(tmp_path / "chats.jsonl", format_records(generate_conversations(100)))
    chat_command = [sys.executable, "-m", "tokc", "encode", compiled_tok.name, chats_path, "--chat", "--pack=4000"]
    chat_command += ["--chat-template", write_file(tmp_path / "template.jinja", CHAT_TEMPLATE.encode())]
    chat_command += ["--format=parquet", "--shard-size=50K", "--out"]
    killed, stopped, resumed, chat = run_on_cluster(
        [
            {"argv": [*command, tmp_path / "killed", "--skip-bad"], "kill_worker": True},
            {"argv": [*command, f"file://{tmp_path}/resumed"]},
            {"argv": [*command, f"file://{tmp_path}/resumed", "--skip-bad"]},
            {"argv": [*chat_command, tmp_path / "chat", "--ray", "ADDRESS"]},
        ]
    )
    assert (killed["status"], killed["killed"]) == (0, True), killed["output"]
    assert stopped["status"] == 1 and f"Error: {tmp_path}/in/a.jsonl, line 60001: invalid JSON" in stopped["output"]
    assert resumed["status"] == 0 and "kept from an earlier run" in resumed["output"], resumed["output"]
    encode(compiled_tok, tmp_path / "in", tmp_path / "local", shard_size=4 << 20, separator="<eos>", skip_bad=True)
    assert read_tree(tmp_path / "killed") == read_tree(tmp_path / "resumed") == read_tree(tmp_path / "local")
    assert chat["status"] == 0, chat["output"]
    subprocess.run([*chat_command, tmp_path / "local-chat"], check=True)
    assert read_tree(tmp_path / "chat") == read_tree(tmp_path / "local-chat")


@pytest.mark.skipif(not find_spec("pandas"), reason="needs ray[data]")
def test_the_ray_data_example(compiled_tok, tmp_path):
    texts = generate_documents(100)
    path = write_file(tmp_path / "a.jsonl", format_jsonl(texts))
    example = TEST_DIRECTORY.parents[2] / "examples/ray_data.py"
    (result,) = run_on_cluster([{"argv": [sys.executable, example, compiled_tok.name, path, tmp_path / "out"]}])
    assert result["status"] == 0, result["output"]
    assert pq.read_table(tmp_path / "out").sort_by("id")["input_ids"].to_pylist() == encode_reference(texts)
