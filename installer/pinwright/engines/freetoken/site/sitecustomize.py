"""Keeps FreeToken's second port on loopback. This runs in FreeToken's own Python, which finds it on PYTHONPATH.

That port is PyTorch's rendezvous store, which listens on every interface whatever its address says, and has no key.
So the store is opened here first, on a socket that is bound to loopback, and FreeToken's workers join it as clients.
"""

import importlib
import importlib.util
import os
import socket

# A wrapper such as `conda run` may start a Python without torch first. That one leaves the job to the next.
if "PINWRIGHT_STORE_PORT" in os.environ and importlib.util.find_spec("torch"):
    port = int(os.environ.pop("PINWRIGHT_STORE_PORT"))  # so that the workers do not open it again
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # for their own listeners
    listener = socket.create_server(("127.0.0.1", port))
    store = importlib.import_module("torch.distributed").TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
