"""An interpreter that lasts a session, as an MCP server. Every call is a cell, and cells run one at a time."""

from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import fcntl
import json
import os
import queue
import select
import signal
import sys
import tempfile
import threading
from typing import Any

PROGRESS_SECONDS = 0.1
PROGRESS_BYTES = 16 << 10
# No pipe holds more, so one read empties it.
PIPE_BYTES = 1 << 20


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, ensure_ascii=False).encode()


class Capture:
    """A file behind a standard stream, so that what child processes and C code write is caught too.

    A pipe lies between them, or opening /dev/stdout would empty the file.
    """

    def __init__(self, stream: int) -> None:
        self.file, path = tempfile.mkstemp()
        os.unlink(path)
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)
        self.pipe, end = os.pipe()
        os.dup2(end, stream)
        os.close(end)
        self.told = 0

    def drain(self, limit: int) -> None:
        data = os.read(self.pipe, PIPE_BYTES)
        if self.size() <= limit:
            with contextlib.suppress(OSError):
                os.write(self.file, data)

    def size(self) -> int:
        return os.fstat(self.file).st_size

    def new_lines(self) -> str:
        text = os.pread(self.file, PROGRESS_BYTES, self.told)
        lines = text[: text.rfind(b"\n") + 1]
        self.told += len(lines)
        return lines.decode(errors="replace")

    def take(self) -> str:
        text = os.pread(self.file, self.size(), 0)
        os.ftruncate(self.file, 0)
        self.told = 0
        return text.decode(errors="replace")


class Drainer:
    """Moves what is written from the pipes to the files. It is a process, as C code may fill a pipe while no thread runs."""

    def __init__(self, captures: tuple[Capture, ...], limit: int) -> None:
        (asked, self.ask), (self.answer, answered) = os.pipe(), os.pipe()
        if child := os.fork():
            os.waitpid(child, 0)
            os.close(asked)
            os.close(answered)
            return
        try:
            # A grandchild, so that no cell waits for it.
            if os.fork() == 0:
                os.setsid()
                os.close(self.ask)
                self.serve(asked, answered, {capture.pipe: capture for capture in captures}, limit)
        finally:
            os._exit(0)

    @staticmethod
    def serve(asked: int, answered: int, captures: dict[int, Capture], limit: int) -> None:
        while True:
            is_asked = asked in select.select([asked, *captures], [], [])[0]
            for pipe in select.select(list(captures), [], [], 0)[0]:
                captures[pipe].drain(limit)
            if is_asked and not os.write(answered, os.read(asked, 1)):
                return

    def catch_up(self) -> None:
        os.write(self.ask, b".")
        os.read(self.answer, 1)


class Notebook:
    def __init__(self, runner: Any, output_limit: int, streams: bool) -> None:
        self.runner, self.output_limit, self.streams = runner, output_limit, streams
        self.requests, self.answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.captures = Capture(1), Capture(2)
        self.drainer = Drainer(self.captures, output_limit)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self.waiting: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.wanted: set[Any] = set()
        self.sending = threading.Lock()
        # The request whose code runs, and the one that an interrupt on its way is meant for.
        self.running: Any = None
        self.interrupted: Any = None
        self.cells = 0
        vars(builtins)["display"] = self.display

    def send(self, **message: Any) -> None:
        with self.sending:
            self.answers.write(encode({"jsonrpc": "2.0", **message}) + b"\n")
            self.answers.flush()

    def read(self) -> None:
        for message in map(json.loads, self.requests):
            if "id" in message:
                self.wanted.add(message["id"])
                self.waiting.put(message)
            elif message["method"] == "notifications/cancelled":
                self.wanted.discard(message["params"]["requestId"])
                self.interrupt(message["params"]["requestId"])
        os._exit(0)

    def interrupt(self, request: Any) -> None:
        if self.running == request:
            self.interrupted = request
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def on_interrupt(self, *_: Any) -> None:
        if self.running is not None and self.running == self.interrupted:
            raise KeyboardInterrupt

    def serve(self) -> None:
        threading.Thread(target=self.read, daemon=True).start()
        hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        answers = {"initialize": hello, "tools/list": {"tools": []}}
        while True:
            request = self.waiting.get()
            if request["id"] in self.wanted:
                is_call = request["method"] == "tools/call"
                self.send(id=request["id"], result=self.call(request) if is_call else answers.get(request["method"], {}))
            self.wanted.discard(request["id"])

    def is_flooded(self) -> bool:
        printed = sum(capture.size() for capture in self.captures)
        return printed + sum(map(len, self.runner.images)) * 4 // 3 > self.output_limit

    def watch(self, request: dict[str, Any], done: threading.Event) -> None:
        token, count = request["params"]["_meta"]["progressToken"], 0
        while not done.wait(PROGRESS_SECONDS):
            if self.is_flooded():
                self.interrupt(request["id"])
            elif self.streams and (lines := "".join(capture.new_lines() for capture in self.captures)):
                count += 1
                progress = {"progressToken": token, "progress": count, "message": lines}
                self.send(method="notifications/progress", params=progress)

    def call(self, request: dict[str, Any]) -> dict[str, Any]:
        done, process = threading.Event(), os.getpid()
        watcher = threading.Thread(target=self.watch, args=(request, done), daemon=True)
        watcher.start()
        signal.signal(signal.SIGINT, self.on_interrupt)
        self.cells += 1
        source, name = request["params"]["arguments"]["code"], f"<code {self.cells}>"
        self.runner.remember(source, name)
        status = self.runner.attempt(lambda: self.run(request["id"], source, name))
        status = self.runner.attempt(lambda: self.runner.keep_figures(saved_too=True)) or status
        self.runner.flush()
        if os.getpid() != process:
            os._exit(status)
        done.set()
        watcher.join()
        return self.result(status)

    def run(self, request: Any, source: str, name: str) -> None:
        cell = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(cell, ast.Module)
        last = cell.body[-1] if cell.body else None
        shown = last.value if isinstance(last, ast.Expr) and not source.rstrip().endswith(";") else None
        if shown:
            cell.body.pop()
        self.running = request
        try:
            if request not in self.wanted:
                return
            exec(compile(cell, name, "exec", dont_inherit=True), self.runner.namespace)  # noqa: S102 (it is the job)
            if shown:
                value = eval(compile(ast.Expression(shown), name, "eval", dont_inherit=True), self.runner.namespace)
                if value is not None:
                    vars(builtins)["_"] = value
                    self.display(value)
        finally:
            self.running = None

    def display(self, *values: Any) -> None:
        for value in values:
            figures = self.runner.figures
            if figures and isinstance(value, figures.pyplot.Figure):
                figures.keep(value)
            elif hasattr(type(value), "_repr_png_") and isinstance(image := value._repr_png_(), bytes):
                self.runner.images.append(image)
            else:
                print(repr(value))

    def result(self, status: int) -> dict[str, Any]:
        self.drainer.catch_up()
        flooded = self.is_flooded()
        printed, errors = (capture.take() for capture in self.captures)
        images, self.runner.images[:] = self.runner.images[:], []
        content = [{"type": "text", "text": printed}] if printed or not (images or errors) else []
        for image in images:
            content.append({"type": "image", "mimeType": "image/png", "data": base64.b64encode(image).decode()})
        if errors:
            content.append({"type": "text", "text": f"standard error:\n{errors}"})
        result = {"content": content, "isError": status != 0}
        if flooded or len(encode(result)) > self.output_limit:
            text = f"The output passed `limits.output`, {self.output_limit} bytes, and was dropped. Variables are kept."
            return {"content": [{"type": "text", "text": text}], "isError": True}
        return result
