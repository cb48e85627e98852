"""From a model's id to its files and shape: a catalogue id, a hub repository, a local file, or another program's."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path, PurePath

from pinwright import disk
from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import Build
from pinwright.engines.interface import Intent
from pinwright.engines.llamacpp import shape, speculative
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE, Entry
from pinwright.engines.llamacpp.models import other_programs, picking, starter, support
from pinwright.engines.llamacpp.models.starter import STARTER
from pinwright.engines.values import Model, Sidecar
from pinwright.errors import BadInput, Finding, hint
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.models import gguf, hub
from pinwright.models.hub import remote_header
from pinwright.progress import Progress
from pinwright.request.reading import looks_like_path
from pinwright.request.settings import Settings, Values
from pinwright.store import models
from pinwright.store.hub_files import Download, HubFile
from pinwright.texts import suggestion
from pinwright.units import GB


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    if model_id.lower().startswith(other_programs.OLLAMA):
        model = _from_ollama(intent, model_id)
    elif looks_like_path(model_id):
        model = _local(intent, model_id, spelled(intent.machine, model_id))
    else:
        model = _from_hub(replace(intent, settings=_with_draft_choice(intent, build)), model_id)
    model = _with_named_files(intent, _without_costly_draft(intent, build, model))
    findings = list(model.findings or support.findings(intent, build, model))
    has_projector = "projector" in model.sidecars or "--mmproj" in intent.fixed
    if intent.settings["model.use"] == "vision" and model.shape and not has_projector:
        remedy = hint("Put its mmproj file beside it, or take one of these", "models", "--use", "vision")
        findings.append(
            Finding("no_projector", "error", f"{model_id} has no projector, so it cannot see images.", remedy)
        )
    if model.download and not model.ready and model.download is not STARTER:
        findings += hub.unhashed(model.download)
    return replace(
        model,
        findings=findings,
        embeds=intent.settings["model.use"] == "embedding" or bool(model.shape and model.shape.embeds),
    )


def _roles(intent: Intent) -> list[str]:
    wanted = {"projector": intent.settings["model.use"] == "vision", "draft": intent.settings["model.draft"] == "auto"}
    return [role for role, is_wanted in wanted.items() if is_wanted]


def _with_draft_choice(intent: Intent, build: Build) -> Settings:
    choice = "auto" if speculative.possible(intent.settings, build) else "off"
    return intent.settings.recommending({"model.draft": (choice, "")})


def _without_costly_draft(intent: Intent, build: Build, model: Model) -> Model:
    """Leaves out an MTP file that would not fit, so that it is not downloaded."""
    draft, download = model.sidecars.get("draft"), model.download
    if not draft or intent.mode.keeps_config or not model.shape:
        return model
    if speculative.possible(intent.settings, build) and speculative.affordable(
        intent.machine, intent.settings, build, model.shape, draft.bytes
    ):
        return model
    model = replace(model, sidecars={role: file for role, file in model.sidecars.items() if role != "draft"})
    if not download:
        return replace(model, download_bytes=max(0, model.download_bytes - draft.bytes))
    download = download.model_copy(update={"files": [f for f in download.files if picking.role_of(f.name) != "draft"]})
    missing = models.missing(download)
    return replace(model, download=download, download_bytes=sum(file.size for file in missing), ready=not missing)


def _with_named_files(intent: Intent, model: Model) -> Model:
    """The projector and the draft model that the user names take memory too."""
    named = {"projector": intent.fixed.get("--mmproj"), "draft": intent.fixed.get("--model-draft")}
    if (asked := intent.settings["model.draft"]) not in (None, "off"):
        named["draft"] = named["draft"] or asked
        if not os.path.isfile(os.path.expanduser(asked)) and not intent.mode.allows_missing_files:
            raise BadInput(
                "model_missing", f"model.draft: there is no file {asked}.", "Name a GGUF file, or auto or off."
            )
    sidecars = dict(model.sidecars)
    for role, text in named.items():
        if text:
            path, found = Path(beside(intent.config, text)), None
            with contextlib.suppress(BadInput):
                found = shape.from_header(gguf.read_local(path), text) if role == "draft" else None
            sidecars[role] = Sidecar(path, disk.size_of(path), found)
    findings = list(model.findings)
    for flag in TEMPLATE.file_flags if model.shape and model.ready and intent.mode.is_local else ():
        text = intent.fixed.get(flag) if flag != "--model" else ""
        if text and not os.path.exists(beside(intent.config, text)):
            findings.append(
                Finding(
                    "model_missing", "error", f"{flag}: there is no {text}.", "Correct the path, or take the flag out."
                )
            )
    return replace(model, sidecars=sidecars, findings=findings)


def _choose(intent: Intent, listed: list[HubFile], where: str, quant: str) -> list[HubFile]:
    shards = picking.model_files(listed, where, quant)
    return shards + [file for role in _roles(intent) if (file := picking.sidecar(listed, shards[0].name, role))]


def _sidecars(folder: PurePath, chosen: list[HubFile]) -> dict[str, Sidecar]:
    return {role: Sidecar(folder / file.name, file.size) for file in chosen[1:] if (role := picking.role_of(file.name))}


def _from_hub(intent: Intent, model_id: str) -> Model:
    entry = CATALOGUE.entry(model_id)
    repo, _, quant = (part.strip() for part in model_id.partition(":"))
    if entry:
        repo, quant = entry.repo, entry.quant
    elif repo.count("/") != 1:
        message = f"model.id: {model_id} is not a file, a hub repository (owner/name:quant) or a catalogue id."
        likely = suggestion(model_id, [each.id for each in CATALOGUE.models])
        raise BadInput("unknown_model", message, hint(f"{likely} To list them".strip(), "models"))
    download = STARTER if repo == STARTER.repo else intent.download_of(model_id)
    if download is None and intent.mode.is_local and (found := _already_here(intent, model_id, repo, quant)):
        return found
    if download is None and entry and not intent.mode.installs:
        return _assumed(intent, model_id, entry)
    if download is None or (
        download is not STARTER and intent.mode.installs and intent.changed & {"model.use", "model.draft"}
    ):
        revision = download.revision if download else intent.settings["model.revision"]
        download = hub.resolve(repo, revision, lambda listed: _choose(intent, listed, repo, quant))
    folder, missing = download.under(home_on(intent.machine)), models.missing(download)
    found_shape: shape.Shape | None
    try:
        found_shape = shape.from_header(gguf.read_local(models.folder_of(download) / download.files[0].name), model_id)
    except BadInput:
        missing = missing or download.files  # damaged since it was downloaded
        if entry and (download is STARTER or not intent.mode.installs):
            found_shape = shape.from_entry(entry)
        else:
            found_shape = shape.from_header(remote_header(download), model_id) if intent.mode.replans else None
    to_download = 2 * STARTER.size if missing and download is STARTER else sum(file.size for file in missing)
    sidecars = _sidecars(folder, download.files)
    if entry and not intent.mode.installs and "model.use" in intent.changed:
        sidecars = {**_assumed(intent, model_id, entry).sidecars, **sidecars}
    return Model(model_id, folder / download.files[0].name, found_shape, download, to_download, not missing, sidecars)


def _assumed(intent: Intent, model_id: str, entry: Entry) -> Model:
    """A catalogue model as the catalogue describes it, so that a plan needs no network."""
    folder = home_on(intent.machine) / "models" / entry.repo.replace("/", "--") / "main"
    sizes = {"projector": entry.projector_gb, "draft": entry.draft_gb}
    sidecars = {
        role: Sidecar(folder / f"{picking.SIDECAR_MARKS[role].rstrip('-')}-{entry.id}.gguf", int(sizes[role] * GB))
        for role in _roles(intent)
        if sizes[role]
    }
    to_download = entry.bytes + sum(each.bytes for each in sidecars.values())
    return Model(
        model_id, folder / f"{entry.id}-{entry.quant}.gguf", shape.from_entry(entry), None, to_download, False, sidecars
    )


def _already_here(intent: Intent, model_id: str, repo: str, quant: str) -> Model | None:
    """A complete copy that another program has downloaded. A profile keeps the copy that it already uses."""
    revision, used = intent.settings["model.revision"], Path(intent.previous.model_path or ".")
    for folder, listed in sorted(other_programs.copies_of(repo), key=lambda copy: not used.is_relative_to(copy[0])):
        with contextlib.suppress(BadInput):
            chosen = _choose(intent, listed, repo, quant or "Q4_K_M")
            sidecars, path = _sidecars(folder, chosen), folder / chosen[0].name
            if revision in (None, folder.name) and ("projector" in sidecars or "projector" not in _roles(intent)):
                found = shape.from_header(gguf.read_local(path), str(path))
                return Model(model_id, path, found, sidecars=sidecars)
    return None


def _local(intent: Intent, model_id: str, path: PurePath) -> Model:
    if os.path.isdir(path):
        path /= picking.model_files(other_programs.listing(Path(path), "*"), str(path), "")[0].name
    path = path.with_name(gguf.shard_names(path.name)[0]) if path.name else path
    if not os.path.exists(path) and intent.mode.allows_missing_files:
        return Model(model_id, path, None)
    found = shape.from_header(gguf.read_local(Path(path)), str(path))
    # A folder of many models may hold another one's draft head, so only a projector that is asked for is sought.
    wanted = "projector" in _roles(intent) and picking.sidecar(
        other_programs.listing(Path(path.parent), "*"), path.name, "projector"
    )
    return Model(
        model_id, path, found, sidecars={"projector": Sidecar(path.parent / wanted.name, wanted.size)} if wanted else {}
    )


def _from_ollama(intent: Intent, model_id: str) -> Model:
    stored = {name.lower(): blobs for name, blobs in other_programs.ollama_models().items()}
    if not (blobs := stored.get(model_id.lower()) or stored.get(f"{model_id.lower()}:latest")):
        if not intent.mode.replans and intent.previous.model_path:
            return Model(model_id, intent.machine.path(intent.previous.model_path), None)
        remedy = (
            suggestion(model_id, stored) or f"It has: {', '.join(stored) or 'none'}. OLLAMA_MODELS names its folder."
        )
        raise BadInput("unknown_model", f"Ollama's store has no GGUF named {model_id}.", remedy)
    header = gguf.read_local(blobs["model"])
    sidecars = {role: Sidecar(blobs[role], blobs[role].stat().st_size) for role in _roles(intent) if role in blobs}
    found, findings = shape.from_header(header, model_id), support.ollama_findings(model_id, header)
    return Model(model_id, blobs["model"], found, sidecars=sidecars, findings=findings)


def read_config(config: Config) -> Values:
    model = flags_of(config, TEMPLATE).get("--model")
    return {"model.id": beside(config, model)} if model else {}


def download_files(download: Download, progress: Progress) -> None:
    if download == STARTER:
        starter.download(progress)
    else:
        hub.download_files(download, progress)
