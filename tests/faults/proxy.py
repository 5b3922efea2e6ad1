"""A fault-injecting HTTP proxy in front of the test's S3 server."""

import socket
import threading
from contextlib import closing, contextmanager, suppress
from enum import Enum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Fault(Enum):
    THROTTLED = "respond 503 SlowDown"
    INTERNAL_ERROR = "respond 500 InternalError"
    DROPPED = "close the connection without forwarding the request"
    RESPONSE_LOST = "forward the request, then close the connection"
    TRUNCATED = "send half of the response body, then close the connection"


ERROR_RESPONSES = {Fault.THROTTLED: (503, "SlowDown"), Fault.INTERNAL_ERROR: (500, "InternalError")}
HOP_HEADERS = {"connection", "content-length", "expect", "transfer-encoding"}


class Request(NamedTuple):
    method: str
    path: str
    """The bucket and the key."""
    query: str

    @property
    def is_write(self):
        return self.method not in ("GET", "HEAD")


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self._select_fault, self._selection_lock = None, threading.Lock()
        # moto's conditional writes are not atomic, unlike S3's, so requests are serialized.
        self.upstream_lock = threading.Lock()

    @contextmanager
    def inject_faults(self, select_fault):
        """Call `select_fault` on each request, serially. It returns a `Fault` or None."""
        self._select_fault = select_fault
        try:
            yield
        finally:
            with self._selection_lock:
                self._select_fault = None

    def record_and_select_fault(self, request):
        with self._selection_lock:
            self.requests.append(request)
            return self._select_fault and self._select_fault(request)


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Tests kill clients.
            super().handle()

    def handle_request(self):
        size = int(self.headers.get("Content-Length", 0))
        body, url = self.rfile.read(size), urlsplit(self.path)
        if len(body) < size:
            return self.disconnect()
        fault = self.server.record_and_select_fault(
            Request(self.command, unquote(url.path), url.query)
        )
        if fault in ERROR_RESPONSES:
            status, code = ERROR_RESPONSES[fault]
            error = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode()
            return self.write_response(status, [], error, len(error))
        if fault is Fault.DROPPED:
            return self.disconnect()
        response, data = self.forward_request(body)
        content_length = response.getheader("Content-Length", len(data))
        if fault is Fault.TRUNCATED and data:
            self.write_response(
                response.status, response.getheaders(), data[: len(data) // 2], content_length
            )
        if fault:
            return self.disconnect()
        return self.write_response(response.status, response.getheaders(), data, content_length)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def forward_request(self, body):
        headers = dict(_drop_hop_headers(self.headers.items()))
        with self.server.upstream_lock, closing(HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            return response, response.read()

    def write_response(self, status, headers, data, content_length):
        self.send_response_only(status)
        for name, value in [*_drop_hop_headers(headers), ("Content-Length", content_length)]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def disconnect(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_):
        pass


def _drop_hop_headers(headers):
    return [(name, value) for name, value in headers if name.lower() not in HOP_HEADERS]


@contextmanager
def serve_proxy(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
