"""A chat endpoint that streams its reply as server-sent events. It needs neither transformers nor jinja2.

tokc compile examples/tokenizer.json --name chat --chat-template examples/chatml.jinja
python examples/chat_server.py chat
curl -N localhost:8000 -d '{"messages": [{"role": "user", "content": "Hello"}]}'
"""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tokc

MAX_PROMPT_LENGTH = 4096
MAX_REQUEST_BYTES = 1 << 20
REPLY = "Grüß Gott, 你好, and 👋🏽. How can I help?"


def generate_ids(tokenizer, prompt_ids):
    """Simulates a model. A real server would sample each id from the prompt and the ids before it."""
    yield from tokenizer.encode(REPLY, add_special_tokens=False)


def stream_reply(tokenizer, prompt_ids, stream):
    for token_id in generate_ids(tokenizer, prompt_ids):
        if token_id in tokenizer.stop_token_ids:
            break
        yield stream.step(token_id)
        if stream.stopped:
            break
    yield stream.finish()


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        tokenizer = self.server.tokenizer
        try:
            request = self.read_request()
            # Only named fields are passed on: a client must not be able to set `special` or `chat_template`.
            prompt_ids = tokenizer.encode_chat(
                request.get("messages"),
                tools=request.get("tools"),
                add_generation_prompt=True,
                max_length=MAX_PROMPT_LENGTH,
                cache_salt=self.headers.get("Authorization"),
            )
            stream = tokenizer.decode_stream(prompt_ids, stop=request.get("stop") or ())
        except (ValueError, TypeError) as error:
            self.start_response(HTTPStatus.BAD_REQUEST, "application/json")
            self.wfile.write(json.dumps({"error": str(error)}).encode())
            return
        self.start_response(HTTPStatus.OK, "text/event-stream")
        for text in filter(None, stream_reply(tokenizer, prompt_ids, stream)):
            self.send_event({"content": text})
        self.send_event({"prompt_tokens": len(prompt_ids)})

    def read_request(self):
        size = int(self.headers.get("Content-Length", 0))
        if not 0 <= size <= MAX_REQUEST_BYTES:
            raise ValueError(f"Content-Length must be at most {MAX_REQUEST_BYTES}, not {size}")
        request = json.loads(self.rfile.read(size))
        if not isinstance(request, dict):
            raise TypeError("the request must be a JSON object")
        return request

    def start_response(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def send_event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())


def create_server(tokenizer, port):
    server = ThreadingHTTPServer(("127.0.0.1", port), ChatHandler)
    server.tokenizer = tokenizer
    return server


def main(name="chat", port="8000"):
    with create_server(tokc.load(name), int(port)) as server:
        print(f"Listening on port {server.server_port}")
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
