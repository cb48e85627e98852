"""Streams a chat completion from a running profile."""

import json
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx2

from pinwright.config.address import reachable, url_of
from pinwright.engines.datatypes import Launch
from pinwright.errors import Failed, hint
from pinwright.system import redact

TOO_LONG = (
    "exceed_context_size",
    "exceeds the available context",
    "prompt is too long",
    "context size has been exceeded",
)


class ContextFull(Failed):
    def __init__(self) -> None:
        remedy = hint("To give it a longer one", "setup", "--yes", "--context", "TOKENS")
        super().__init__("context_too_long", "The conversation no longer fits the model's context.", remedy)


class Piece(NamedTuple):
    text: str
    is_reasoning: bool


@dataclass
class Conversation:
    launch: Launch
    key: str | None
    model: str
    messages: list[dict[str, str]] = field(default_factory=list)
    tokens_per_second: float | None = None  # of the last answer
    was_cut_short: bool = False

    def ask(self, prompt: str) -> Generator[Piece, None, None]:
        """An answer that is interrupted stays in the history as far as it came. A refused prompt does not."""
        question = {"role": "user", "content": prompt}
        answer = ""
        arrivals: list[float] = []
        finish_reason = None
        self.tokens_per_second = None
        self.was_cut_short = False
        try:
            for chunk in self._chunks([*self.messages, question]):
                choice = (chunk.get("choices") or [{}])[0]
                delta = choice.get("delta") or {}
                finish_reason = choice.get("finish_reason") or finish_reason
                if timings := chunk.get("timings"):
                    self.tokens_per_second = timings.get("predicted_per_second")
                if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                    arrivals.append(time.monotonic())
                    yield Piece(reasoning, is_reasoning=True)
                if text := delta.get("content"):
                    arrivals.append(time.monotonic())
                    answer += text
                    yield Piece(text, is_reasoning=False)
            if not finish_reason:
                raise Failed("bad_answer", "The answer broke off before its end.", hint("The engine's log", "logs"))
            self.was_cut_short = finish_reason == "length"
        finally:
            if answer:
                self.messages += [question, {"role": "assistant", "content": answer}]
            if not self.tokens_per_second and len(arrivals) > 1 and arrivals[-1] > arrivals[0]:
                self.tokens_per_second = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    def _chunks(self, messages: list[dict[str, str]]) -> Iterator[dict[str, Any]]:
        launch, body = self.launch, {"model": self.model, "messages": messages, "stream": True}
        url = url_of(reachable(launch.host), launch.port).replace("http", "https" if launch.tls else "http", 1)
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        try:
            # It is our own server: no proxy may come between, and its certificate is for another name.
            with (
                httpx2.Client(trust_env=False, verify=False, timeout=None, headers=headers) as client,
                client.stream("POST", f"{url}{launch.prefix}/v1/chat/completions", json=body) as response,
            ):
                if response.status_code != 200:
                    raise _refusal(response.read().decode(errors="replace"))
                for line in _lines(response.iter_bytes()):
                    kind, _, data = line.partition(":")
                    if kind == "error":
                        raise _refusal(data)
                    if kind == "data" and data.strip() not in ("", "[DONE]"):
                        chunk = json.loads(data)
                        if not isinstance(chunk, dict) or chunk.get("error"):
                            raise _refusal(data)
                        yield chunk
        except (httpx2.TransportError, ValueError) as error:
            raise Failed("engine_crashed", f"The engine stopped answering: {error}", hint("Its log", "logs")) from None


def _lines(blocks: Iterator[bytes]) -> Iterator[str]:
    """Splits a stream at line feeds only. httpx also splits at U+2028 and U+0085, which JSON may hold as they are."""
    rest = b""
    for block in blocks:
        *whole, rest = (rest + block).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)
    yield rest.decode(errors="replace")


def _refusal(text: str) -> Failed:
    if any(sign in text.lower() for sign in TOO_LONG):
        return ContextFull()
    return Failed("bad_answer", f"The engine refused the request: {redact.excerpt(text.strip(), 300)}")
