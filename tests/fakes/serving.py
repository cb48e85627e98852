"""What the fake server does once it has taken its flags: it loads, fails or answers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from fakes import agent, chat, reader
from fakes.server import value
from fakes.slots import Slot


def freetoken(args, behaviour):
    if float(os.environ.get("FREETOKEN_PIN_BUDGET_GB", "inf")) > float(os.environ.get("FAKE_PIN_CAP", "inf")):
        return {"status": "error", "message": "RuntimeError: cudaHostRegister failed for 0.0 GiB"}, None
    key = value(args, "--api-key", os.environ.get("FREETOKEN_API_KEY"))
    return {"status": "ok"}, [key] if key else []


def llama(args, behaviour):
    if behaviour == "no-gpu":
        print("warning: no usable GPU found, --gpu-layers option will be ignored", flush=True)
    if behaviour in ("pinned", "unpinned"):  # a refused pin shows only in the buffer's name
        print(f"load_tensors: {'CUDA_Host' if behaviour == 'pinned' else 'CPU'} model buffer size = 3.50 MiB")
        print("load_tensors: CUDA0 model buffer size = 4.30 MiB", flush=True)
    return {"status": "ok"}, list(
        filter(None, f"{os.environ.get('LLAMA_API_KEY', '')},{value(args, '--api-key', '')}".split(","))
    )


def is_foreign(headers, origins):
    """As llama-server 1.0.0 judges a request when --cors-origins is not *."""
    host, origin = headers["Host"], headers["Origin"]
    return not host.startswith(("127.0.0.1", "localhost")) or origin not in (
        None,
        f"http://{host}",
        *origins.split(","),
    )


def serve(kind, version, behaviour, args):
    if behaviour == "crash" or (behaviour == "only-in-trials" and value(args, "--port") == os.environ["FAKE_PORT"]):
        print(
            "." * 285,
            os.environ.get("HF_TOKEN"),
            *(f"\n{name}={text}" for name, text in os.environ.items() if "KEY" in name),
        )
        sys.exit("ggml_abort: the fake engine fell over")
    if behaviour.endswith("-if-tuned") and "--ubatch-size" in args:
        behaviour = behaviour.removesuffix("-if-tuned")
    if behaviour.endswith("-if-quantised") and value(args, "--cache-type-k", "f16") != "f16":
        behaviour = behaviour.removesuffix("-if-quantised")
    if os.environ.get("FAKE_SLOW_MODEL", "\0") in value(args, "--model", ""):
        behaviour = "slow"
    if behaviour == "new-ptx":
        sys.exit("CUDA error: the provided PTX was compiled with an unsupported toolchain.")
    if behaviour == "full":
        sys.exit("allocating 1379.00 MiB on device 0: cudaMalloc failed: out of memory")
    if behaviour == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(300)"], start_new_session=True)  # a worker
    health, keys = globals()[kind](args, behaviour)
    origins = value(args, "--cors-origins", "*") if kind == "llama" and int(version) >= 12359 else "*"
    if behaviour == "unguarded" or (kind == "freetoken" and version < "0.2"):
        keys, origins = [], "*"
    slot = Slot(args)
    slot.has_room &= behaviour != "agent-forgetful"
    if behaviour.startswith("agent"):
        health |= {"default_generation_settings": {"n_ctx": 65536}}
    if behaviour.startswith("chat"):
        health |= {"modalities": {"vision": behaviour == "chat-vision"}}
    if behaviour == "second-port":
        globals()["listener"] = socket.create_server(("0.0.0.0", 0))
    time.sleep(300 * (behaviour == "hang"))
    text = "fish fish fish" if behaviour == "nonsense" else " 8, 9, 10, 11"

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def refusal(self):
            if origins != "*" and is_foreign(self.headers, origins):
                return 403
            return 401 if keys and self.command == "POST" and not self.has_key() else None

        def do_GET(self, reply=health):
            if refusal := self.refusal():
                return self.send_error(refusal)
            if self.command == "GET" and self.answer_about_the_slot(None):
                return None
            if self.path.startswith("/props"):
                reply = reply | {"is_sleeping": slot.is_sleeping}
            self.send_response(200)
            self.end_headers()
            while behaviour == "trickle" and self.command == "POST":
                self.wfile.write(b" ")
                time.sleep(0.5)
            return self.wfile.write(json.dumps(reply).encode())

        def answer_an_agent(self, body):
            """Passes connect's checks. A prompt that has SECRET in it is noted with its key, and refused."""
            if "SECRET" in body:
                with open(os.environ["FAKE_PROMPTS"], "a") as log:
                    print(self.headers["Authorization"], file=log)
                return self.send_error(400)
            reply = agent.reply(self.path, json.loads(body)) | {"usage": {"prompt_tokens": len(body)}}
            if behaviour == "agent-without-messages" and self.path == "/v1/messages":
                return self.send_error(404)
            return self.do_GET(reply | {"timings": {"cache_n": slot.prefill(body)}})

        def answer_about_the_slot(self, body):
            """Returns whether the request was for such a route. Those need the key also to read."""
            if keys and self.path.startswith(("/slots", "/lora-adapters")) and not self.has_key():
                self.send_error(401)
                return True
            if answer := slot.answer(self.path, body):
                self.send_response(answer[0])
                self.end_headers()
                self.wfile.write(json.dumps(answer[1]).encode())
            return bool(answer)

        def has_key(self):
            return self.headers.get("Authorization", "").removeprefix("Bearer ") in (keys or ())

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if self.answer_about_the_slot(json.loads(body or "{}")):
                return None
            if behaviour.startswith("chat") and json.loads(body).get("stream"):
                if refusal := self.refusal():
                    return self.send_error(refusal)
                return chat.stream(self, json.loads(body), int(value(args, "--ctx-size")))
            if behaviour.startswith("reader"):
                context = int(value(args, "--ctx-size"))
                status, reply = reader.complete(json.loads(body), context, behaviour.removeprefix("reader-"))
                return self.do_GET(reply) if status == 200 else self.send_error(status)
            if behaviour.startswith("agent") and "n_predict" not in body:
                return self.answer_an_agent(body)
            timings = {"predicted_per_second": {"slow": 5.0, "nan": float("nan")}.get(behaviour, 80.0)}
            if behaviour == "tunable" and {"--ubatch-size", "-ub"} & set(args):
                timings["predicted_per_second"] *= 1.5
            if behaviour == "slow-flash" and value(args, "--flash-attn") == "off":
                timings["predicted_per_second"] *= 1.5
            if behaviour.startswith("speeds "):
                timings["prompt_per_second"], timings["predicted_per_second"] = map(float, behaviour.split()[1:])
            usage = {"prompt_tokens": 9, "completion_tokens": 8}
            return self.do_GET(
                {
                    "content": text,
                    "tokens_predicted": 8,
                    "choices": [{"message": {"content": text}}],
                    "usage": usage,
                    "timings": timings,
                }
            )

    return HTTPServer(("127.0.0.1", int(value(args, "--port"))), Handler).serve_forever()
