"""Small HTTP servers on loopback: one for a folder, and a proxy to the tests' S3 server."""

import http.client
import http.server
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

HOST = "127.0.0.1"


class Handler(http.server.BaseHTTPRequestHandler):
    """`server.fault(method, path)` gives a status to answer with, "cut", or None to serve."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self.command, self.path)
        if fault:
            self.server.faults.append(self.command)
        status, headers, data = (fault, {}, b"") if isinstance(fault, int) else self.answer(body)
        self.send_response(status)
        for name, value in ({"content-length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *_):
        pass


class Folder(Handler):
    """Serves byte ranges, and no listings. `server.query` is the query that it demands."""

    def answer(self, body):
        url = urlsplit(self.path)
        path = Path(self.server.target + url.path)
        if url.query != self.server.query:
            return 403, {}, b""
        if not path.is_file():
            return 404, {}, b""
        data = path.read_bytes()
        headers = {"last-modified": self.date_time_string(path.stat().st_mtime)}
        if self.server.etags:
            headers = {"etag": f'"{path.stat().st_mtime_ns}"'}
        if "Range" not in self.headers:
            return 200, headers, data
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        part = slice(int(first), int(last or len(data)) + 1) if first else slice(-int(last), None)
        if not (held := range(len(data))[part]):
            return 416, {}, b""
        headers["content-range"] = f"bytes {held[0]}-{held[-1]}/{len(data)}"
        return 206, headers, data[part]


class Proxy(Handler):
    def answer(self, body):
        connection = http.client.HTTPConnection(HOST, self.server.target)
        try:
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            for name in ("transfer-encoding", "date", "server"):
                headers.pop(name, None)
            return reply.status, headers, reply.read()
        finally:
            connection.close()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    query = ""
    etags = True

    def fault(self, method, path):
        return None

    def handle_error(self, *_):
        """A client may hang up."""


@contextmanager
def serving(handler, target):
    with Server((HOST, 0), handler) as server:
        server.target = target
        server.faults = []
        server.url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
