"""What a model is asked in a trial, and how the log is read. Every healthy model must pass, and no broken one."""

import base64
import math
import re
import struct
import zlib
from collections import Counter
from typing import Any

from pinwright.config.flags import Flags
from pinwright.engines.datatypes import Observed, Question, Review
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp.binary import HOST
from pinwright.engines.llamacpp.memory import footprint
from pinwright.engines.llamacpp.shape import Shape
from pinwright.engines.questions import COUNTING, FILLER, counting, counting_prompts, judge_count, read_answer
from pinwright.errors import Finding, hint
from pinwright.system import redact
from pinwright.system.units import MIB, size

CHAT = "/v1/chat/completions"
# Counting repeats its commas, which the user's own penalties would forbid.
NO_PENALTIES = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "dry_multiplier": 0}
GREEDY = NO_PENALTIES | {"temperature": 0, "xtc_probability": 0, "cache_prompt": False}
BRIEF = GREEDY | {"chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "low"}}
# Each row: a text, one that means the same in other words, and one that only shares its words.
LIKENESSES = [
    ("The cat is sleeping on the sofa.", "A kitten naps atop a couch.", "The market is falling on the news."),
    ("How do I bake bread at home?", "Recipe for a homemade loaf", "How do I fix brakes at night?"),
    ("She was very happy with the gift.", "That present delighted her.", "She was very late with the rent."),
]


def for_model(flags: Flags, shape: Shape | None, context: int, check_answer: bool) -> list[Question]:
    """Returns the questions that suit the model: ranking, embedding or counting, and an image if it can see."""
    if "--reranking" in flags:
        body = {
            "query": "What is the capital of France?",
            "documents": [LIKENESSES[0][0], "Paris is France's capital."],
        }
        return [Question([{"path": "/v1/rerank", "body": body}], _judge_ranking, "it ranked correctly")]
    if "--embedding" in flags:
        request = {"path": "/v1/embeddings", "body": {"input": [text for row in LIKENESSES for text in row]}}
        return [Question([request], _judge_likeness, "a related sentence ranked above an unrelated one")]
    chunk = flags.count("--ubatch-size", 512)
    raw = GREEDY | {"n_predict": 16}
    if not check_answer or (shape and not shape.chat_template and "--chat-template-file" not in flags):
        questions = [counting("/completion", raw, chunk, context)]
    else:
        # Instruct models may not go on from raw text, and very small ones do not follow an instruction.
        questions = [_count_in_chat(chunk, context), counting("/completion", raw, 0, 0), _count_in_chat(0, 0)]
    return [*questions, _look_at_image()] if "--mmproj" in flags else questions


def _count_in_chat(chunk: int, context: int) -> Question:
    asks = [
        prompt.replace(COUNTING, "Count from 1 to 12, with commas.")
        for prompt in counting_prompts(chunk, context - 240)
    ]
    ends = [" 12,", " 12.", FILLER[-20:]]  # a very small model may only repeat the filler
    bodies = [BRIEF | {"messages": [{"role": "user", "content": ask}], "max_tokens": 200, "stop": ends} for ask in asks]
    return Question([{"path": CHAT, "body": body} for body in bodies], judge_count, "it counted correctly in a chat")


def _judge_ranking(reply: Any) -> str | None:
    best = max(reply["results"], key=lambda result: result["relevance_score"])
    return None if best["index"] == 1 else "it ranked a sleeping cat above Paris for the capital of France"


def _judge_likeness(reply: Any) -> str | None:
    vectors = [[value or 0 for value in each["embedding"]] for each in reply["data"]]  # a NaN arrives as null

    def likeness(one: list[float], other: list[float]) -> float:
        return sum(a * b for a, b in zip(one, other, strict=True)) / (math.hypot(*one) * math.hypot(*other) or 1)

    for at, (text, same, other) in enumerate(LIKENESSES):
        first, second, third = vectors[3 * at : 3 * at + 3]
        if likeness(first, second) <= likeness(first, third):
            return f"it rated {text!r} as no more similar to {same!r} than to {other!r}"
    return None


def _green_strip(width: int = 448, height: int = 112) -> str:
    """Returns a green PNG as a data URL.

    It is a strip because some models cut an image into tiles, and a square would make three times as many.
    """

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = zlib.compress((b"\0" + b"\0\xb4\0" * width) * height)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _look_at_image() -> Question:
    """Asks for an image's colour. It is green, because a model that cannot see guesses white, blue or red."""

    def fault(reply: Any) -> str | None:
        text = read_answer(reply).text
        return None if "green" in text.lower() else f"shown a green image, it said {redact.excerpt(text, 120)!r}"

    content = [
        {"type": "image_url", "image_url": {"url": _green_strip()}},
        {"type": "text", "text": "What color is this image? Answer in one word."},
    ]
    body = BRIEF | {"messages": [{"role": "user", "content": content}], "max_tokens": 200}
    return Question([{"path": CHAT, "body": body}], fault, "it named an image's colour", "image")


BUFFER = re.compile(r"(\S+) +(model|KV|RS|output|compute) buffer size = +([\d.]+) MiB")
COMPANION = re.compile("creating MTP draft context|clip_model_loader")  # these follow with no load of a model
CHAT_PAGE = "/"
TOLERANCE = 0.15


def logged_buffers(log: str, has_draft: bool = False) -> Counter[tuple[str, str]]:
    """Returns the bytes that the main model's last load logged, by device and kind.

    --fit makes a trial load first, and a draft model's load follows.
    """
    loads = log.split("loaded meta data with")
    if has_draft and len(loads) > 2:
        loads.pop()
    found: Counter[tuple[str, str]] = Counter()
    for device, kind, mib in BUFFER.findall(COMPANION.split(loads[-1])[0]):
        kind = "KV" if kind == "RS" else kind
        found[device, kind] = int(float(mib) * MIB) + (0 if kind == "compute" else found[device, kind])
    return found


def read_run(plan: Plan, observed: Observed) -> Review:
    """Compares the log with the plan. llama-server's worst failures leave it healthy, and only slow."""
    logged = logged_buffers(observed.log, "--model-draft" in plan.flags)
    expected = plan.footprint.expected
    measured = _totals(logged)
    page = observed.reports.get(CHAT_PAGE)
    measured["chat_page"] = int(isinstance(page, str) and "Not Found" not in page)
    symptoms = []
    if logged and expected.get("gpu_model") and not measured["gpu_model"]:
        evidence = f"{size(expected['gpu_model'])} of weights were planned on the GPU, and none is there"
        symptoms.append(("no_usable_gpu", evidence))
    elif logged and expected.get("pinned_model") and not measured["pinned_model"]:
        evidence = f"{size(expected['pinned_model'])} planned as CUDA_Host is a CPU buffer"
        symptoms.append(("silent_pin_fallback", evidence))
    notes = []
    for key, what in (("kv", "KV cache"), ("gpu_model", "weights on the GPU")):
        if measured[key] and expected.get(key) and abs(measured[key] / expected[key] - 1) > TOLERANCE:
            message = f"The engine's {what}: {size(measured[key])}, where {size(expected[key])} was planned."
            notes.append(Finding("plan_differs", "info", message))
    notes += _slow_cpu_build(plan, observed.log)
    return Review(symptoms, notes, dict(measured), footprint.speeds(plan.facts, plan.config, observed.decode_tps))


def _totals(logged: Counter[tuple[str, str]]) -> Counter[str]:
    """Adds the logged buffers up under the names that a footprint's `expected` uses."""
    totals: Counter[str] = Counter(kv=0, gpu_model=0, pinned_model=0) if logged else Counter()
    for (device, kind), count in logged.items():
        on_host = device.startswith(HOST) or device.endswith("_Host")
        totals["ram" if on_host else "gpu_buffers"] += count
        if kind == "KV":
            totals["kv"] += count
        elif kind == "model" and not on_host:
            totals["gpu_model"] += count
        elif kind == "model" and device == "CUDA_Host":
            totals["pinned_model"] += count
    return totals


def _slow_cpu_build(plan: Plan, log: str) -> list[Finding]:
    """Warns if the CPU does some of the work with a build that does not use its AVX2."""
    system = re.search(r"system_info: .*", log)
    is_already_said = any(finding.cause == "slow_build" for finding in plan.findings)
    if not system or is_already_said or not plan.footprint.expected.get("cpu_weights"):
        return []
    offered = [name.upper() for name in ("avx2", "avx512") if name in (plan.machine.cpu.features or ())]
    unused = [name for name in offered if f"{name} = 1" not in system[0]]
    if "AVX2" not in unused:
        return []
    message = (
        f"This build uses no {' or '.join(unused)}, which this CPU has, so the part that runs on the CPU is slower "
        "than it could be."
    )
    setting = "engine.source=compile" if plan.build.managed else "engine.path=auto"
    return [
        Finding("slow_cpu_build", "warning", message, hint("For one that does", "setup", "--update", "--set", setting))
    ]
