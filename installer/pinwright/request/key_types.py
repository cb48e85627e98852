"""The keys of the settings by the type of their values, so that mypy sees a misspelt key or a misused value."""

from typing import Literal

TextKey = Literal[
    "chat.system",
    "engine.backend", "engine.cuda", "engine.data_dir", "engine.name", "engine.path", "engine.platform",
    "engine.releases_url", "engine.source", "engine.source_archive", "engine.version", "memory.kv_streaming",
    "memory.kv_type", "memory.low_ram", "memory.pin_experts", "model.chat_template", "model.draft", "model.id",
    "model.images", "model.quant", "model.reasoning", "model.repository", "model.revision", "model.use",
    "server.api_key", "server.host", "server.keep_cache",
]  # fmt: skip
IntKey = Literal[
    "memory.cpu_layers", "memory.gpu_layers", "memory.kv_resident", "model.context", "sampling.top_k",
    "server.idle_minutes", "server.port", "server.slots",
]  # fmt: skip
FloatKey = Literal[
    "memory.pin_limit_gib", "memory.ram_budget_gib", "memory.vram_limit_gib", "sampling.min_p", "sampling.temperature",
    "sampling.top_p", "validation.max_slowdown", "validation.timeout_seconds",
]  # fmt: skip
BoolKey = Literal[
    "engine.run_upstream_setup", "server.allow_unauthenticated", "server.autostart", "validation.check_answer",
]  # fmt: skip
ListKey = Literal[
    "engine.files", "engine.gpus", "extra.args", "extra.files", "extra.without", "model.files", "model.lora",
    "server.allowed_origins", "server.profiles",
]  # fmt: skip
Key = TextKey | IntKey | FloatKey | BoolKey | ListKey
