"""From a model's id to its files and shape: a catalogue id, a hub repository, a local file, or another program's."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path, PurePath

from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model, Sidecar
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp import shape, speculative
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.models import file_names, ollama_defaults, other_programs, starter, support
from pinwright.engines.llamacpp.models.from_hub import HubModel
from pinwright.engines.llamacpp.models.starter import STARTER
from pinwright.errors import BadInput, Finding, errors_in, hint
from pinwright.machine.paths import beside, spelled
from pinwright.request.paths import looks_like_path
from pinwright.request.settings import Values
from pinwright.store import gguf, hub
from pinwright.store.hub_files import Download
from pinwright.system import disk
from pinwright.system.progress import Progress
from pinwright.system.text_tools import suggestion


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    """Finds a model by its id, and reads its shape and whatever would stop this build from loading it."""
    if model_id.lower().startswith(other_programs.OLLAMA):
        model = _from_ollama(intent, model_id)
    elif looks_like_path(model_id):
        model = _local(intent, model_id, spelled(intent.machine, model_id))
    else:
        model = HubModel(intent, model_id).read()
    return _completed(intent, build, model)


def read_chosen(facts: Facts) -> Model:
    """Finds the files of the quant that the planner chose."""
    offered = facts.model
    if not offered.choice or not (offered.listing or offered.quants):
        return offered
    intent = replace(facts.intent, settings=facts.settings)
    with_draft = offered.choice.layout.mtp_depth > 0
    model = HubModel(intent, offered.id).read_quant(offered, offered.choice.quant.tag, with_draft)
    if model is offered:
        return offered
    model = _completed(intent, facts.build, model)
    warnings = [finding for finding in offered.findings if finding.cause == "low_bit_quant"]
    return replace(
        model,
        findings=[*warnings, *model.findings],
        choice=offered.choice,
        alternatives=offered.alternatives,
        reasons=offered.reasons,
    )


def _completed(intent: Intent, build: Build, model: Model) -> Model:
    """Adds the files that the user names, and whatever stands in the way of loading the model."""
    model = _with_named_files(intent, model)
    findings = list(model.findings)
    if not errors_in(findings):
        findings += support.findings(intent.mode, build, model)
    has_projector = "projector" in model.sidecars or "--mmproj" in intent.fixed
    if intent.settings["model.use"] == "vision" and model.shape and not has_projector:
        remedy = hint("Put its mmproj file beside it, or take one of these", "models", "--use", "vision")
        findings.append(
            Finding("no_projector", "error", f"{model.id} has no projector, so it cannot see images.", remedy)
        )
    if model.download and not model.ready and model.download is not STARTER:
        findings += hub.unhashed(model.download)
    return replace(
        model,
        findings=findings,
        quant=model.quant or file_names.tag_of(model.path.name),
        embeds=intent.settings["model.use"] == "embedding" or bool(model.shape and model.shape.embeds),
    )


def _with_named_files(intent: Intent, model: Model) -> Model:
    """Adds the projector and the draft model that the user names, and checks that named files exist."""
    named = {"projector": intent.fixed.get("--mmproj"), "draft": intent.fixed.get("--model-draft")}
    if asked := speculative.named_file(intent.settings):
        named["draft"] = named["draft"] or asked
        if not os.path.isfile(os.path.expanduser(asked)) and not intent.mode.allows_missing_files:
            raise BadInput(
                "model_missing", f"model.draft: there is no file {asked}.", "Name a GGUF file, or auto or off."
            )
    for adapter in intent.settings["model.lora"] or ():
        if not os.path.isfile(adapter) and not intent.mode.allows_missing_files:
            raise BadInput("model_missing", f"model.lora: there is no file {adapter}.", "Name a GGUF adapter.")
    sidecars = dict(model.sidecars)
    for role, text in named.items():
        if text:
            path = Path(beside(intent.config, text))
            found = None
            if role == "draft":
                with contextlib.suppress(BadInput):
                    found = shape.from_header(gguf.read_local(path), text)
            sidecars[role] = Sidecar(path, disk.size_of(path), found)
    findings = list(model.findings)
    if model.shape and model.ready and intent.mode.is_local:
        for flag in TEMPLATE.file_flags:
            text = intent.fixed.get(flag)
            if text and flag != "--model" and not os.path.exists(beside(intent.config, text)):
                message = f"{flag}: there is no {text}."
                findings.append(Finding("model_missing", "error", message, "Correct the path, or take the flag out."))
    return replace(model, sidecars=sidecars, findings=findings)


def _local(intent: Intent, model_id: str, path: PurePath) -> Model:
    """Reads a model from a file, from any of its shards, or from a folder that holds it."""
    if os.path.isdir(path):
        listed = other_programs.listing(Path(path), "*")
        path /= file_names.model_files(listed, str(path), intent.settings["model.quant"] or "")[0].name
    if path.name:
        path = path.with_name(gguf.shard_names(path.name)[0])
    if not os.path.exists(path) and intent.mode.allows_missing_files:
        return Model(model_id, path, None)
    found = shape.from_header(gguf.read_local(Path(path)), str(path))
    # A folder of many models may hold another one's draft head, so the only sidecar looked for is a needed projector.
    sidecars = {}
    if intent.settings["model.use"] == "vision":
        projector = file_names.sidecar(other_programs.projectors_in(Path(path.parent)), path.name, "projector")
        if projector:
            sidecars["projector"] = Sidecar(path.parent / projector.name, projector.size)
    return Model(model_id, path, found, sidecars=sidecars)


def _from_ollama(intent: Intent, model_id: str) -> Model:
    stored = {name.lower(): blobs for name, blobs in other_programs.ollama_models().items()}
    blobs = stored.get(model_id.lower()) or stored.get(f"{model_id.lower()}:latest")
    if not blobs:
        if not intent.mode.replans and intent.previous.model_path:
            return Model(model_id, intent.machine.path(intent.previous.model_path), None)
        remedy = (
            suggestion(model_id, stored) or f"It has: {', '.join(stored) or 'none'}. OLLAMA_MODELS names its folder."
        )
        raise BadInput("unknown_model", f"Ollama's store has no GGUF named {model_id}.", remedy)
    header = gguf.read_local(blobs["model"])
    sidecars = {}
    if "projector" in blobs and intent.settings["model.use"] == "vision":
        sidecars["projector"] = Sidecar(blobs["projector"], blobs["projector"].stat().st_size)
    found = shape.from_header(header, model_id)
    defaults = ollama_defaults.read(model_id, blobs, found.trained_context)
    findings = [*support.ollama_findings(model_id, header), *defaults.findings]
    model = Model(model_id, blobs["model"], found, sidecars=sidecars, findings=findings)
    return replace(model, flags=defaults.flags, reasons=defaults.reasons)


def read_config(config: Config) -> Values:
    """Returns the model that a config names, and the context of one request where slots divide it."""
    flags = flags_of(config, TEMPLATE)
    found: Values = {"model.id": beside(config, flags.get("--model"))} if flags.get("--model") else {}
    slots = flags.count("--parallel", 1)
    if slots > 1 and "--ctx-size" in flags and "--kv-unified" not in flags:
        found["model.context"] = flags.count("--ctx-size", 0) // slots
    return found


def download_files(download: Download, progress: Progress) -> None:
    if download == STARTER:
        starter.download(progress)
    else:
        hub.download_files(download, progress)
