"""The demo's agent: a plain HTTP server, which streams what one of its tools says."""

import json
import os
from base64 import b64decode
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from urllib.request import Request, urlopen


class Agent(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello {self.headers['Strongroom-Caller']}: ".encode())
        line = json.dumps({"line": "curl -s https://api.example.test/me"}).encode()
        call = Request(os.environ["STRONGROOM_URL"] + "/tools/shell", line, {"Content-Type": "application/json"})
        with urlopen(call) as answer:
            self.wfile.write(b64decode(json.load(answer)["output"]))


TCPServer(("127.0.0.1", int(os.environ["PORT"])), Agent).serve_forever()
