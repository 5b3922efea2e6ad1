"""A loopback HTTP server that records the messages sent to Apprise's json:// URLs."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "opensesame"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = self.path.rpartition("/")[2]
        if name not in self.server.failing_names:
            self.server.messages.append(message | {"to": name})
        self.send_response(500 if name in self.server.failing_names else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    """Responds with status 500 to the URLs whose name is in `failing_names`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages, self.failing_names = [], set()

    def get_url(self, name="hook"):
        return f"json://me:{PASSWORD}@127.0.0.1:{self.server_port}/{PASSWORD}/{name}"

    def pop_messages(self):
        messages, self.messages = self.messages, []
        return messages


@contextmanager
def serve_webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
