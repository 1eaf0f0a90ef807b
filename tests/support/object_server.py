"""A read-only S3 endpoint over a folder, on loopback, that logs requests and can be slow or cut a response short.

It answers in a fraction of moto's time, so a measurement through it shows the client's cost.
"""

import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit


class ObjectServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root, *, latency_s=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.latency_s = Path(root), latency_s
        self.requests = []  # (method, path, bytes)
        self.faults = []  # for the next shard reads: "dropped" (the connection ends), "short" (half) or "refused"
        self.forbidden = set()  # (method, file name) that are answered with 403


@contextmanager
def serving(root, **options):
    """Serves the folders in `root` as buckets, and points this process at them."""
    with ObjectServer(root, **options) as server, pointed_at(server.server_port):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def pointed_at(port):
    return mock.patch.dict(
        os.environ,
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_REGION="us-east-1",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_EC2_METADATA_DISABLED="true",
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(self.server.latency_s)
        if "list-type=2" in self.path:
            self._list_bucket()
            return
        path = self.server.root / self.path.lstrip("/")
        if path.parent == self.server.root and path.is_dir():
            self._answer(200)
            return
        is_read = path.suffix == ".tar" and self.command == "GET"
        fault = self.server.faults.pop(0) if is_read and self.server.faults else None
        if (self.command, path.name) in self.server.forbidden:
            self.server.requests.append((self.command, self.path, 0))
            fault = "refused"
        if fault == "refused" or not path.is_file():
            self._answer(403 if fault else 404)
            return
        total = path.stat().st_size
        first, last = map(int, self.headers.get("Range", f"bytes=0-{total - 1}").removeprefix("bytes=").split("-"))
        size = (min(last + 1, total) - first) // (2 if fault == "short" else 1)
        self.server.requests.append((self.command, self.path, size))
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(size))
        self.send_header("Content-Range", f"bytes {first}-{first + size - 1}/{total}")
        self.end_headers()
        if self.command == "GET":
            self.close_connection = fault == "dropped"
            with path.open("rb") as file:
                self.connection.sendfile(file, first, size // 2 if fault == "dropped" else size)

    do_HEAD = do_GET

    def _list_bucket(self):
        """The files at its top, if no prefix is asked for; anything else is empty."""
        address = urlsplit(self.path)
        files = [] if "prefix" in parse_qs(address.query) else (self.server.root / address.path.strip("/")).glob("*.*")
        entries = [f"<Contents><Key>{file.name}</Key><Size>{file.stat().st_size}</Size></Contents>" for file in files]
        body = f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
        self._answer(200, body)

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
