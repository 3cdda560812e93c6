"""A stand-in for someone else's API: it takes 500 calls a second, and is sometimes busy anyway.

    python3 api.py [PORT]

PUT /contacts/ID stores a contact, and GET / counts what has happened.
"""

import json
import sys
import threading
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLS_A_SECOND = 500
BUSY_EVERY = 700

lock = threading.Lock()
contacts: dict[str, bytes] = {}
counts = Counter(calls=0, busy=0, too_fast=0, repeated=0)
recent: deque[float] = deque(maxlen=CALLS_A_SECOND)


def store(path: str, contact: bytes) -> bool:
    """False if the caller must come back later."""
    now = time.monotonic()
    too_fast = len(recent) == CALLS_A_SECOND and now - recent[0] < 1
    recent.append(now)
    counts["calls"] += 1
    if too_fast or counts["calls"] % BUSY_EVERY == 0:
        counts["too_fast" if too_fast else "busy"] += 1
        return False
    counts["repeated"] += path in contacts
    contacts[path] = contact
    return True


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_PUT(self) -> None:
        contact = self.rfile.read(int(self.headers["Content-Length"]))
        with lock:
            stored = store(self.path, contact)
        self.answer(200 if stored else 429, {"stored": stored})

    def do_GET(self) -> None:
        with lock:
            summary = {"contacts": len(contacts), **counts}
        self.answer(200, summary)

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Says nothing, since there are thousands."""


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8080), Api)
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
