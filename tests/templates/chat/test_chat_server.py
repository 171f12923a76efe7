"""examples/chat_server.py."""

import json
import runpy
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support.chat import make_dialog
from support.paths import ROOT
from tokc.compiler.frontend.loading import load_source

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def server(build_tokenizer):
    tokenizer = build_tokenizer(load_source(EXAMPLES / "tokenizer.json", chat_template=EXAMPLES / "chatml.jinja"))
    with runpy.run_path(str(EXAMPLES / "chat_server.py"))["create_server"](tokenizer, 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def post_request(server, **request):
    with closing(HTTPConnection(*server.server_address)) as connection:
        connection.request("POST", "/", json.dumps(request))
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_reply_is_streamed_up_to_the_stop_string(server):
    status, body = post_request(server, messages=make_dialog("Hello"), stop=[" How"])
    *chunks, usage = [json.loads(event.removeprefix("data: ")) for event in body.strip().split("\n\n")]
    assert status == 200
    assert len(chunks) > 1
    assert "".join(chunk["content"] for chunk in chunks) == "Grüß Gott, 你好, and 👋🏽."
    prompt = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    assert usage == {"prompt_tokens": server.tokenizer.count(prompt, add_special_tokens=False)}


def test_malformed_message_is_a_client_error(server):
    status, body = post_request(server, messages=["Hello"])
    assert (status, json.loads(body)) == (400, {"error": "messages[0] must be a dict, not str"})
