"""What a user may ask for: the keys of the TOML file, of --set and of the environment."""

import re
import socket
import sys
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from pinwright.request.settings import BEST, DRAFTERS
from pinwright.request.words import split_words
from pinwright.system import files, units, versions
from pinwright.system.files import MOST_ARGS
from pinwright.system.schemas import SCHEMA, Strict
from pinwright.system.text_tools import suggestion
from pinwright.tables import shipped

LISTS = ("model.lora", "extra.args", "extra.without", "server.allowed_origins", "server.profiles", "engine.gpus")
SWITCH_WORDS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}
WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def _engine(value: object) -> object:
    """Returns an engine's own name, however it was spelled."""
    folder = shipped.folder_of(str(value))
    if folder in shipped.folders():
        return shipped.load(folder).name
    names = shipped.engine_names()
    raise ValueError(f"{value!r} is not one of {', '.join(names)}. {suggestion(str(value), names)}".strip())


def _list_engines(schema: dict[str, Any]) -> None:
    schema.update(enum=shipped.engine_names(), default=None)


def _version(text: str) -> str | None:
    """Returns one version or a valid range, or None for the newest."""
    if text.lower() in ("latest", "newest", "auto"):
        return None
    if exact := versions.exact(text):
        return exact
    versions.check_range(text)
    return text


def _check_hosts(text: str) -> str:
    """Returns the hosts, or raises ValueError for a mistyped address. The checks run on loopback, and would miss it."""
    for host in text.replace(",", " ").split():
        try:
            if ":" in host:
                socket.inet_pton(socket.AF_INET6, host.partition("%")[0])
            elif re.fullmatch(r"[\d.]+", host):
                socket.inet_aton(host)
        except OSError:
            raise ValueError(f"{host!r} is not an address. Write one like 0.0.0.0, with no port") from None
    return text


def _no_controls(text: str) -> str:
    # In TOML "C:\new\tools" is valid, and holds a line break and a tab.
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"holds a control character. {files.BACKSLASH_REMEDY}")
    return text


def check_name(name: str) -> str:
    """Returns a profile's name, or raises ValueError if it cannot name a folder on every system."""
    if not name.isascii() and sys.getfilesystemencoding() == "ascii":
        raise ValueError(f"{name!a} is not ASCII, which this locale needs. Run it with LC_ALL=C.UTF-8")
    if (
        not 0 < len(name.encode(errors="replace")) <= 100
        or name[0] in ".- "
        or name[-1] in ". "
        or not name.isprintable()
        or re.search(r"[/\\:]", name)
        or WINDOWS_DEVICES.fullmatch(name)
    ):
        raise ValueError(
            f"{name!r} cannot name a profile. A name is one folder's name of at most 100 bytes: no slash, backslash or "
            "colon, no dot or space at either end, no leading dash, and no Windows device such as NUL"
        )
    return name


def _switch(value: object) -> object:
    """Lower-cases a value, and turns true, yes, no and the like into "on" or "off"."""
    return SWITCH_WORDS.get(str(value).lower(), str(value).lower())


def _draft(value: object) -> object:
    return _switch(value) if _switch(value) in ("auto", "off", *DRAFTERS) else value


def _quant(text: str) -> str:
    return "auto" if text.lower() == "auto" else text.upper()


def _number(value: object) -> object:
    """Turns "auto" into None, and refuses true and false, which would pass for 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return None if isinstance(value, str) and value.lower() == "auto" else value


def _split_flags(value: object) -> object:
    return split_words(value) if isinstance(value, str) else value


def _split_at_commas(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _join_with_commas(value: object) -> object:
    return ",".join(value) if isinstance(value, list) and all(isinstance(item, str) for item in value) else value


def _origin(text: str) -> str:
    """Returns a web origin as a browser sends it, since servers compare the two as text."""
    origin = text.lower().removesuffix("/")
    if origin != "*" and not re.fullmatch(r"[a-z][a-z\d+.-]*://(\[[\da-f:]+\]|[\w.-]+)(:\d{1,5})?", origin):
        raise ValueError(f"{text!r} is not an origin. Write its scheme, host and port, like http://localhost:3000")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _indices(value: object) -> object:
    if str(value).lower() == "auto":
        return None
    return value if isinstance(value, list) else str(value).split(",")


def _variables(value: object) -> object:
    """Strips the variables' names, and turns true and false into 1 and 0."""
    if not isinstance(value, dict):
        return value
    return {name.strip(): int(item) if isinstance(item, bool) else item for name, item in value.items()}


Lower = BeforeValidator(lambda value: str(value).lower())
Text = Annotated[str, Field(min_length=1), AfterValidator(_no_controls)]
Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Switch = Annotated[
    Literal["auto", "on", "off"], BeforeValidator(_switch, json_schema_input_type=Literal["auto", "on", "off"] | bool)
]
IntOrAuto = BeforeValidator(_number, json_schema_input_type=int | Literal["auto"])
FloatOrAuto = BeforeValidator(_number, json_schema_input_type=float | Literal["auto"])
Count = Annotated[Annotated[int, Field(ge=0, le=100_000)] | None, IntOrAuto]
Gib = Annotated[Annotated[float, Field(ge=0, le=1e6)] | None, FloatOrAuto]
Share = Annotated[Annotated[float, Field(ge=0, le=1)] | None, FloatOrAuto]
Tokens = Annotated[
    Annotated[int, Field(ge=1, le=1 << 26)] | None,
    BeforeValidator(lambda value: units.tokens(_number(value)), json_schema_input_type=int | str),
]


def _plain_relative_path(name: str) -> str:
    if re.search(r"[\\:\x00-\x1f]", name) or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"{name!r} is not a plain path inside the folder")
    return name


class ListedFile(Strict):
    path: Annotated[str, AfterValidator(_plain_relative_path)]
    bytes: Annotated[int, Field(ge=0)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$"), Lower]


ListedFiles = Annotated[list[ListedFile], Field(max_length=MOST_ARGS)]


def key(description: str) -> Any:
    """Declares an optional key with its description."""
    return Field(None, description=description)


class EngineKeys(Strict):
    name: Annotated[str, BeforeValidator(_engine)] = Field(
        "", description="The engine; llama.cpp by default", json_schema_extra=_list_engines
    )
    version: Annotated[
        Text, BeforeValidator(lambda v: v, json_schema_input_type=str | int), AfterValidator(_version)
    ] = key("One version or a range; the newest by default")
    path: Text = key("Use this install instead of downloading one")
    backend: Annotated[Literal["auto", "cpu", "cuda", "vulkan", "metal", "rocm"], Lower] = key(
        "llama.cpp: what it computes on"
    )
    source: Annotated[Literal["auto", "upstream", "debian", "conda-forge", "compile"], Lower] = key(
        "Where the build comes from"
    )
    releases_url: Annotated[str, Field(pattern=r"^(https?://\S+|auto)$")] = key(
        "llama.cpp: a mirror of upstream's releases API"
    )
    source_archive: Text = key("llama.cpp: the source archive or folder to compile")
    gpus: Annotated[list[int] | None, BeforeValidator(_indices)] = key("The GPUs to use, numbered as nvidia-smi does")
    cuda: Annotated[
        Literal["auto", "12", "13"],
        BeforeValidator(lambda v: str(v).lower(), json_schema_input_type=Literal["auto", 12, 13]),
    ] = key("llama.cpp and Strata: the CUDA generation")
    data_dir: Text = key("Strata: the folder of its models and packs")
    run_upstream_setup: bool = key(
        "Strata: allow git and upstream's setup, which may compile, call sudo and move models"
    )
    platform: Annotated[str, Field(pattern=r"^(auto|\w+-\w+)$"), Lower] = key(
        "Of an export: the system and processor that its build is for, such as linux-x86_64"
    )
    files: ListedFiles = key("Of an export: the build's own programs and libraries, which must be exactly these")


class ModelKeys(Strict):
    id: Annotated[Text, AfterValidator(lambda text: BEST if text.lower() == BEST else text)] = key(
        "best, a catalogue id or hub repository[:quant], a hub address, ollama:NAME, or a local file or folder"
    )
    quant: Annotated[str, Field(pattern=r"^[\w.-]+$"), AfterValidator(_quant)] = key(
        "llama.cpp: auto, or a tag such as IQ4_XS"
    )
    use: Annotated[Literal["auto", "chat", "coding", "vision", "embedding"], Lower] = key("What the model is for")
    draft: Annotated[Text, BeforeValidator(_draft, json_schema_input_type=str | bool)] = key(
        "Speculative decoding: auto, off or mtp; for llama.cpp also ngram or a draft model's file, for Strata dflash2"
    )
    chat_template: Text = key("llama.cpp: a Jinja file to use in place of the model's own chat template")
    lora: Annotated[list[Text], Field(max_length=64), BeforeValidator(_as_list)] = key("llama.cpp: LoRA adapter files")
    reasoning: Annotated[
        Literal["auto", "on", "off", "low", "medium", "high"],
        BeforeValidator(_switch, json_schema_input_type=Literal["auto", "on", "off", "low", "medium", "high"] | bool),
    ] = key("Whether the model reasons before it answers, or how much")
    revision: Text = key("A hub branch, tag or full commit; main by default")
    context: Tokens = key('Tokens of context, such as 8192, "128K" or "1M"')
    images: Annotated[Literal["auto", "on", "off", "gpu", "cpu"], BeforeValidator(_switch)] = key(
        "Strata: image input, and where its encoder runs"
    )
    repository: Annotated[str, Field(pattern=r"^\w[\w.-]*/[\w.-]+$")] = key("Of an export: where model.files come from")
    files: ListedFiles = key("Of an export: the hub model's files, which must be exactly these")


class SamplingKeys(Strict):
    temperature: Annotated[Annotated[float, Field(ge=0, le=5)] | None, FloatOrAuto] = key(
        "Higher is more varied, and 0 always takes the likeliest token"
    )
    top_p: Share = key("Sample only among the likeliest tokens that add up to this probability")
    top_k: Count = key("Sample only among this many of the likeliest tokens")
    min_p: Share = key("Leave out tokens below this share of the likeliest one's probability")


class MemoryKeys(Strict):
    kv_type: Annotated[str, Lower] = key("The KV cache's type, such as f16, int8 or q4_0")
    kv_streaming: Switch = key("Strata: keep the KV cache in pinned RAM, and only its newest cells in VRAM")
    kv_resident: Tokens = key("Strata: cells kept in VRAM while streaming")
    low_ram: Annotated[Literal["auto", "on", "off", "resident", "mmap"], BeforeValidator(_switch)] = key(
        "Strata: hold only a part of the experts in RAM"
    )
    ram_budget_gib: Gib = key("Strata: RAM for the experts in budget mode")
    gpu_layers: Count = key("llama.cpp: layers on the GPU")
    cpu_layers: Count = key("llama.cpp and FreeToken: layers whose experts stay on the CPU")
    pin_experts: Switch = key("llama.cpp: pin the weights that stay in RAM instead of mapping them")
    pin_limit_gib: Gib = key("Plan to pin no more than this")
    vram_limit_gib: Gib = key("Plan to use no more than this on each GPU")


class ServerKeys(Strict):
    host: Annotated[str, Field(pattern=r"^[\w.:%][\w.:%-]*(, ?[\w.:%-]+)*$"), AfterValidator(_check_hosts)] = key(
        "The address to listen on; llama.cpp takes several, with commas"
    )
    port: Annotated[
        Annotated[int, Field(ge=1, le=65535)] | None, BeforeValidator(_number, json_schema_input_type=int)
    ] = key("The port to listen on")
    api_key: Annotated[Text, BeforeValidator(_join_with_commas, json_schema_input_type=str | list[str])] = key(
        "Clients must send this key, or one of these"
    )
    allow_unauthenticated: bool = key("Serve with no API key, even on a host that is not loopback")
    allowed_origins: Annotated[
        list[Annotated[str, AfterValidator(_origin)]], Field(max_length=64), BeforeValidator(_split_at_commas)
    ] = key("The web origins that may call the server, such as http://localhost:3000, or * for any")
    profiles: Annotated[
        list[Annotated[str, AfterValidator(check_name)]], Field(max_length=64), BeforeValidator(_split_at_commas)
    ] = key("llama.cpp: serve these profiles at one address, each under its own name")
    slots: Annotated[Annotated[int, Field(ge=1, le=64)] | None, IntOrAuto] = key(
        "How many requests are served at once. Each gets the whole of model.context"
    )
    idle_minutes: Annotated[Annotated[int, Field(ge=1, le=100_000)] | None, IntOrAuto] = key(
        "After this long with no request, the model gives its memory back"
    )
    keep_cache: Switch = key("llama.cpp and Strata: keep the prompt cache on disk across restarts; auto is for coding")
    autostart: bool = key("Start the profile now and at each login, as `service enable` does")


class ChatKeys(Strict):
    system: Argument = key("The system prompt with which `chat` starts")


class ValidationKeys(Strict):
    check_answer: bool = key("Require the right answer in the smoke decode; turn it off for random weights")
    max_slowdown: Annotated[float, Field(ge=0, le=1)] = key("The share of speed that an update to the newest may lose")
    timeout_seconds: Annotated[float, Field(gt=0, le=86400)] = key(
        "How long the engine may take to load, and again to answer"
    )


class ExtraKeys(Strict):
    args: Annotated[list[Argument], Field(max_length=MOST_ARGS), BeforeValidator(_split_flags)] = key(
        "Flags passed to the engine"
    )
    env: Annotated[dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Argument], BeforeValidator(_variables)] = key(
        "Variables set for the engine"
    )
    without: Annotated[list[Argument], Field(max_length=MOST_ARGS), BeforeValidator(_split_flags)] = key(
        "Flags that Pinwright would set, and must leave out"
    )
    files: ListedFiles = key("Of an export: the files in its folder, which setup checks and copies")


class Keys(Strict):
    """A Pinwright request. Every key is optional."""

    model_config = ConfigDict(title="Request")

    schema_: int = Field(SCHEMA, alias="schema", description="The version of this format")
    name: Annotated[str, AfterValidator(check_name)] = key("The profile's name")
    engine: EngineKeys = key("Which engine")
    model: ModelKeys = key("Which model")
    sampling: SamplingKeys = key("The server's defaults for sampling")
    memory: MemoryKeys = key("Where things are kept")
    server: ServerKeys = key("How clients reach it")
    chat: ChatKeys = key("For the command `chat`")
    validation: ValidationKeys = key("How it is checked")
    extra: ExtraKeys = key("Passed to the engine as it is")


def json_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a request, for editors."""
    schema = _without_null_defaults(Keys.model_json_schema())
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _without_null_defaults(node: Any) -> Any:
    """Drops each null default from a schema. TOML has no null, so it would only mislead an editor."""
    if not isinstance(node, dict):
        return node
    return {name: _without_null_defaults(value) for name, value in node.items() if (name, value) != ("default", None)}
