"""Compiling on demand from several workers."""

import subprocess
import sys
from contextlib import ExitStack

# Instead of the C build, the first worker waits for a line of input, then installs a minimal package.
WORKER_SCRIPT = """
import json, pathlib, tokc.compiler, tokc.manifest, tokc.names, tokc.on_demand

def compile(source, name):
    input()
    package = pathlib.Path(tokc.names.get_data_directory(), f"tokc_{name}")
    package.mkdir()
    (package / "__init__.py").write_text("class tokenizer: info = {'key': 'value'}")
    manifest = dict.fromkeys(tokc.manifest.Manifest.__required_keys__, {}) | {"format": 1, "info": {"key": "value"}}
    (package / "manifest.json").write_text(json.dumps(manifest))

tokc.compiler.compile = compile
print(tokc.on_demand.find_or_compile("key", "value", name="demo", source=dict, may_compile=True, hint="").info)
"""


def test_one_worker_compiles_while_the_others_wait(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT], **pipes)) for _ in range(4)
        ]
        messages = sorted(worker.stderr.readline() for worker in workers)
        for worker in workers:
            print(file=worker.stdin, flush=True)
        results = [(worker.stdout.read(), worker.stderr.read()) for worker in workers]
    assert messages[0].startswith(f"tokc: compiling demo into {tmp_path / 'tokc'}")
    assert messages[1:] == ["tokc: waiting for another process to compile demo\n"] * 3
    assert results == [("{'key': 'value'}\n", "")] * 4
    assert [path.name for path in (tmp_path / "tokc").iterdir()] == ["tokc_demo"]
