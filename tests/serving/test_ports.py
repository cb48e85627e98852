import random
import socket

from pinwright.serving import ports
from support import free_port, posix


@posix
def test_a_trial_avoids_a_port_whose_last_connection_is_still_closing(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        closing = server.getsockname()[1]
        server.accept()[0].close()  # the side that closes first is left in TIME_WAIT
    unused = free_port()
    monkeypatch.setattr(random, "sample", lambda *_: [closing, unused])
    assert ports.is_free("127.0.0.1", closing) and ports.free_port(1) == unused
