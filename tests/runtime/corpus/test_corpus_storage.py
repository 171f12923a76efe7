"""Durability and locking on local disks, and mocks of NFS, S3 and the Hugging Face hub."""

import errno
import fcntl
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from pyarrow import fs

from support.corpus import (  # noqa: F401
    compiled_tokenizer,
    format_jsonl,
    generate_documents,
    generic_tokenizer,
    read_tree,
    write_file,
)
from tokc.corpus import CorpusError, encode, storage

TEXTS = generate_documents(100)


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "a.jsonl", format_jsonl(TEXTS))


def test_files_are_synced_before_a_rename_and_directories_after(tok, path, tmp_path, monkeypatch):
    events, replace = [], os.replace

    def record_rename(source, destination):
        events.append(("rename", os.stat(source).st_ino, os.stat(os.path.dirname(destination)).st_ino))
        replace(source, destination)

    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(("sync", os.fstat(descriptor).st_ino)))
    monkeypatch.setattr(os, "replace", record_rename)
    encode(tok, path, tmp_path / "out", shard_size=9000, threads=1)
    rename_indices = [index for index, event in enumerate(events) if event[0] == "rename"]
    assert len(rename_indices) > len(read_tree(tmp_path / "out"))
    for index in rename_indices:
        _, file_inode, directory_inode = events[index]
        assert (events[index - 1], events[index + 1]) == (("sync", file_inode), ("sync", directory_inode))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_locking_works_on_nfs(tok, path, tmp_path, monkeypatch, scheme):
    flock = fcntl.flock

    def flock_as_on_nfs(file, operation):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "an exclusive lock needs a descriptor that is open for writing")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock_as_on_nfs)
    output_directory = f"{scheme}{tmp_path}/out"
    with pytest.raises(CorpusError, match="another job"):
        encode(tok, path, output_directory, progress=lambda *_: encode(tok, path, output_directory))


def test_a_file_system_without_locks_can_be_written(tok, path, tmp_path, monkeypatch):
    def refuse_lock(file, operation):
        raise OSError(errno.ENOLCK, "no locks available")

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    assert encode(tok, path, tmp_path / "out").documents == len(TEXTS)


class MockS3:
    """A local directory whose rename fails for a large file, as S3's CopyObject does."""

    type_name = "s3"
    max_copy_bytes = 2000

    def __init__(self, directory):
        self._file_system = fs.SubTreeFileSystem(str(directory), fs.LocalFileSystem())

    def __getattr__(self, name):
        return getattr(self._file_system, name)

    def move(self, source, destination):
        if self._file_system.get_file_info(source).size > self.max_copy_bytes:
            raise OSError("The specified copy source is larger than the maximum allowable size")
        self._file_system.move(source, destination)


def test_s3_output_needs_no_rename_of_a_large_file(tok, path, tmp_path, monkeypatch):
    monkeypatch.setattr(fs, "FileSystem", SimpleNamespace(from_uri=lambda uri: (MockS3(tmp_path), "bucket")))
    monkeypatch.setattr(storage, "_get_arrow_storage", storage.ArrowStorage)
    monkeypatch.setattr(storage, "_MAX_SERVER_SIDE_COPY_BYTES", MockS3.max_copy_bytes)
    for output_format in ("megatron", "npy"):
        for output_directory in ("s3://bucket/out", tmp_path / "local"):
            summary = encode(tok, path, output_directory, format=output_format, overwrite=True)
        assert summary.shards[0].files[0].bytes > MockS3.max_copy_bytes
        assert read_tree(tmp_path / "bucket/out") == read_tree(tmp_path / "local")


HUB_FILES = {
    "README.md": b"# A data set",
    "data/test-0.jsonl": format_jsonl(TEXTS[:1]),
    "data/train-0.jsonl": format_jsonl(TEXTS[:20]),
    "data/train-1.jsonl": format_jsonl(TEXTS[:40]),
}
HUB_ENTRIES = [
    {"type": "directory", "path": "data", "oid": "0"},
    *({"type": "file", "path": path, "oid": "0", "size": len(data)} for path, data in HUB_FILES.items()),
]


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves one data set, owner/name."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if (name := path.removeprefix("/datasets/owner/name/resolve/main/")) in HUB_FILES:
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_body(206, HUB_FILES[name][start : last + 1])
        elif (directory := path.removeprefix("/api/datasets/owner/name/tree/main")) != path:
            self.send_json([entry for entry in HUB_ENTRIES if os.path.dirname(entry["path"]) == directory.strip("/")])
        elif path.removesuffix("/revision/main") == "/api/datasets/owner/name":
            self.send_json({"id": "owner/name"})
        else:
            self.send_body(404, b"", {"X-Error-Code": "RepoNotFound"})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        paths = (json.loads(body) if body.startswith("{") else parse_qs(body))["paths"]
        self.send_json([entry for entry in HUB_ENTRIES if entry["path"] in paths])

    def send_json(self, value):
        self.send_body(200, json.dumps(value).encode())

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("owner/name/data/train-*.jsonl", "60 documents"),
        ("owner/name@main/**/*-0.jsonl", "21 documents"),
        ("owner/name", "61 documents"),
        ("owner/*/data", "Error: hf://datasets/owner"),
    ],
)
def test_globs_on_the_hub(compiled_tok, tmp_path, uri, expected):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        command = [sys.executable, "-m", "tokc", "count", compiled_tok.name, f"hf://datasets/{uri}"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        server.shutdown()
    assert expected in result.stdout + result.stderr and "Traceback" not in result.stderr, result.stderr
