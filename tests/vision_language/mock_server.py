"""A chat server on 127.0.0.1 whose replies a test decides."""

import base64
import io
import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np
from PIL import Image


class Asked(NamedTuple):
    number: int
    time: float
    path: str
    key: str
    body: dict

    @property
    def text(self):
        return self.body["messages"][0]["content"][1]["text"]

    @property
    def picture(self):
        url = self.body["messages"][0]["content"][0]["image_url"]["url"]
        return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def completion(text, likeliest=None, finish="stop", **message):
    """`likeliest` has the probabilities of first tokens."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    if likeliest:
        listed = [{"token": token, "logprob": math.log(chance)} for token, chance in likeliest.items()]
        choice["logprobs"] = {"content": [{"token": text.split()[0], "top_logprobs": listed}]}
    return 200, {"choices": [choice]}, {}


def failure(status, message="", code=None, headers=None):
    return status, {"error": {"message": message, "code": code}}, headers or {}


class MockServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.asked, self.lock = f"http://127.0.0.1:{self.server_port}/v1", [], threading.Lock()
        self.reply = lambda asked: completion("same")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            asked = Asked(len(server.asked), time.monotonic(), self.path, self.headers["Authorization"], body)
            server.asked.append(asked)
        status, reply, headers = server.reply(asked)
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
