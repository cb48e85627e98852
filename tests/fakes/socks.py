"""A SOCKS5 proxy (RFC 1928) on 127.0.0.1, which connects only to one port of 127.0.0.1."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager

NO_AUTHENTICATION, CONNECT, IPV4 = 0, 1, 1


class Handler(socketserver.BaseRequestHandler):
    def read(self, count):
        return self.request.recv(count, socket.MSG_WAITALL)

    def handle(self):
        version, count = self.read(2)
        if version != 5 or NO_AUTHENTICATION not in self.read(count):
            return self.request.sendall(b"\x05\xff")
        self.request.sendall(b"\x05\x00")
        _, command, _, kind = self.read(4)
        host = socket.inet_ntoa(self.read(4)) if kind == IPV4 else self.read(self.read(1)[0]).decode()
        address = (host, int.from_bytes(self.read(2)))
        if command != CONNECT or address != self.server.allowed:
            return self.request.sendall(b"\x05\x02\x00\x01" + bytes(6))
        self.server.connections.append(address)
        with socket.create_connection(address) as target:
            self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            other_end = {self.request: target, target: self.request}
            while True:
                ready = select.select(list(other_end), [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return None
                other_end[ready].sendall(data)


@contextmanager
def proxy(port):
    """Yields its own HOST:PORT, and a list of the connections that it has made."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.handle_error = lambda *_: None  # a client may hang up at any time
        server.allowed = ("127.0.0.1", port)
        server.connections = []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", server.connections
        finally:
            server.shutdown()
