"""Streams a chat completion from a running profile."""

import json
import math
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from pinwright.config.address import reachable, url_of
from pinwright.errors import BadInput, Failed, hint
from pinwright.serving.endpoint import server_of
from pinwright.serving.messages import Attachment, Message
from pinwright.serving.session import Server
from pinwright.system import redact
from pinwright.system.progress import Progress

PREFILL = "Prefill"
LONG_PREFILL_TOKENS = 500
TOO_LONG = (
    "exceed_context_size",
    "exceeds the available context",
    "prompt is too long",
    "context size has been exceeded",
)


class ContextFull(Failed):
    def __init__(self) -> None:
        remedy = hint("To give it a longer one", "setup", "--yes", "--context", "TOKENS")
        super().__init__("context_too_long", "The message does not fit the model's context.", remedy)


class Piece(NamedTuple):
    text: str
    is_reasoning: bool


class Turn(NamedTuple):
    question: Message
    answer: Message


@dataclass
class Conversation:
    server: Server
    progress: Progress
    system: str | None = None
    temperature: float | None = None
    turns: list[Turn] = field(default_factory=list)
    question: Message | None = None  # the last one, whether or not it was answered
    tokens_per_second: float | None = None  # of the last answer
    was_cut_short: bool = False
    dropped: int = 0  # how many old turns were dropped so that the last answer would fit

    def require_supported(self, attachment: Attachment) -> None:
        """Refuses an image where the server says that it has no vision."""
        if attachment.is_image:
            _, properties = self.server.ask(f"/props?model={quote(self.server.model)}")
            if isinstance(properties, dict) and properties.get("modalities", {}).get("vision") is False:
                remedy = hint("To list the models that have it", "models", "--use", "vision")
                message = f"{attachment.path} is an image, and {self.server.model} has no vision."
                raise BadInput("no_vision", message, remedy)

    def ask(self, question: Message) -> Generator[Piece, None, None]:
        """Streams an answer. One that is interrupted stays in the history as far as it came.

        Asking the last question again replaces its answer. The history changes only once there is a new answer.
        """
        earlier = [turn for turn in self.turns if turn.question is not question]
        retries_cut_answer = self.was_cut_short and question is self.question
        self.question = question
        self.tokens_per_second = None
        self.was_cut_short = False
        self.dropped = 0
        kept = _newer_half(earlier) if retries_cut_answer else earlier
        while True:
            try:
                yield from self._answer(kept, question, dropped=len(earlier) - len(kept))
                return
            except ContextFull:
                if not kept:
                    raise
                kept = _newer_half(kept)

    def _answer(self, earlier: list[Turn], question: Message, dropped: int) -> Iterator[Piece]:
        """Streams one attempt at an answer, and records its speed and the new history."""
        answer = ""
        arrivals: list[float] = []
        finish_reason = None
        try:
            for chunk in self._chunks([*chain.from_iterable(earlier), question]):
                choice = (chunk.get("choices") or [{}])[0]
                delta = choice.get("delta") or {}
                finish_reason = choice.get("finish_reason") or finish_reason
                if timings := chunk.get("timings"):
                    self.tokens_per_second = timings.get("predicted_per_second")
                if prefill := chunk.get("prompt_progress"):
                    self._show_prefill(prefill)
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
        except ContextFull:
            if not arrivals:
                raise
            self.was_cut_short = True
        finally:
            self.progress.finish(PREFILL)
            if answer:
                self.turns = [*earlier, Turn(question, {"role": "assistant", "content": answer})]
                self.dropped = dropped
            if not self.tokens_per_second and len(arrivals) > 1 and arrivals[-1] > arrivals[0]:
                self.tokens_per_second = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    def _show_prefill(self, tokens: dict[str, int]) -> None:
        uncached = tokens["total"] - tokens["cache"]
        if uncached >= LONG_PREFILL_TOKENS:
            self.progress.advance(PREFILL, (tokens["processed"] - tokens["cache"]) / uncached)

    def _chunks(self, messages: list[Message]) -> Iterator[dict[str, Any]]:
        """Sends the request, and yields each JSON chunk of the streamed reply."""
        launch = self.server.launch
        if self.system:
            messages = [{"role": "system", "content": self.system}, *messages]
        body = {"model": self.server.model, "messages": messages, "stream": True, "return_progress": True}
        if self.temperature is not None:
            body["temperature"] = self.temperature
        url = url_of(reachable(launch.host), launch.port).replace("http", "https" if launch.tls else "http", 1)
        headers = server_of(launch, self.server.key)["headers"]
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


def _newer_half(turns: list[Turn]) -> list[Turn]:
    """Returns the newer half of the turns. Many go at once, since whatever is kept must be prefilled again."""
    return turns[math.ceil(len(turns) / 2) :]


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
