"""An agent that does what its path says."""

import base64
import hashlib
import http.client
import itertools
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
counter = itertools.count(1)


def ask(path, body):
    runtime = http.client.HTTPConnection(os.environ["STRONGROOM_URL"].removeprefix("http://").rstrip("/"))
    runtime.request("POST", path, body, {"Content-Type": "application/json"})
    return runtime.getresponse().read()


class Agent(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        if path == "/v1/chat/completions":
            self.chat(json.loads(body))
        elif path == "/count":
            self.stream([str(next(counter))])
        elif path == "/headers":
            self.stream([json.dumps({name.lower(): value for name, value in self.headers.items()})])
        elif path == "/ask":
            self.stream(self.ask_each(json.loads(body)))
        else:
            self.stream([body.decode()])

    def ask_each(self, requests):
        yield "begun\n"
        for path, body in requests:
            ask(path, json.dumps(body))
        yield "done\n"

    def chat(self, chat):
        words = chat["messages"][-1]["content"].split()
        if words == ["fail"]:
            self.stream([json.dumps({"error": {"message": f"failure {next(counter)}"}})], 500, "application/json")
        else:
            events = [json.dumps({"choices": [{"index": 0, "delta": {"content": word}}]}) for word in words]
            self.stream((f"data: {event}\n\n" for event in [*events, "[DONE]"]), kind="text/event-stream")

    def stream(self, pieces, status=200, kind="text/plain"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in itertools.chain(filter(None, pieces), [""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece.encode()), piece.encode()))

    def do_GET(self):
        """A WebSocket that gives one short message back in capitals."""
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + text.upper() + b"\x88\x02\x03\xe8")
        self.rfile.read(8)
        self.close_connection = True


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Agent).serve_forever()
