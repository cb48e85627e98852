"""From a model's id to its files and shape: a catalogue id, a hub repository[:quant], or a local file or folder."""

import os
import re
from pathlib import Path

from pinwright.builds.build import Build
from pinwright.config.flags import Config, flags_of
from pinwright.engines.interface import Intent
from pinwright.engines.llamacpp import shape
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.values import Model
from pinwright.errors import BadInput
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.models import gguf, hub, starter, store
from pinwright.models.download import Download, HubFile
from pinwright.models.starter import STARTER
from pinwright.progress import Progress
from pinwright.request.reading import looks_like_path
from pinwright.request.settings import Values
from pinwright.texts import suggestion


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    if looks_like_path(model_id):
        return _local(intent, model_id)
    machine = intent.machine
    entry = next(
        (e for e in CATALOGUE.models if model_id.lower() in (e.id, e.repo.lower(), f"{e.repo}:{e.quant}".lower())), None
    )
    repo, _, quant = (part.strip() for part in model_id.partition(":"))
    if entry:
        repo, quant = entry.repo, entry.quant
    elif repo.count("/") != 1:
        ids = [e.id for e in CATALOGUE.models]
        message = f"model.id: {model_id} is not a file, a hub repository (owner/name:quant) or one of {', '.join(ids)}."
        raise BadInput("unknown_model", message, suggestion(model_id, ids))
    download = STARTER if repo == STARTER.repo else intent.download_of(model_id)
    if download is None and entry and not intent.online:
        path = home_on(machine) / "models" / repo.replace("/", "--") / "main" / f"{entry.id}-{quant}.gguf"
        return Model(model_id, path, shape.from_entry(entry), None, entry.bytes, ready=False)
    download = download or hub.resolve(
        repo, intent.settings["model.revision"], lambda listed: choose(listed, repo, quant)
    )
    path, missing = download.under(home_on(machine)) / download.files[0].name, store.missing(download)
    found: shape.Shape | None
    try:
        found = shape.from_header(gguf.read_local(store.folder_of(download) / download.files[0].name), str(path))
    except BadInput:
        missing = missing or download.files  # damaged since it was fetched
        if entry and (download is STARTER or not intent.online):
            found = shape.from_entry(entry)
        else:
            found = None if (intent.mode != "change") else shape.from_header(_remote_header(download), model_id)
    to_fetch = 2 * STARTER.size if missing and download is STARTER else sum(file.size for file in missing)
    return Model(model_id, path, found, download, to_fetch, ready=not missing)


def _remote_header(download: Download) -> gguf.Header:
    return gguf.join(
        [gguf.read_header(hub.reader(download, f), f.size, f"{download.repo}/{f.name}") for f in download.files]
    )


def _local(intent: Intent, model_id: str) -> Model:
    path = spelled(intent.machine, model_id)
    if os.path.isdir(path):
        listed = [HubFile(name=file.name, size=0) for file in sorted(Path(path).iterdir())]
        path /= choose(listed, str(path), "")[0].name
    path = path.with_name(gguf.shard_names(path.name)[0]) if path.name else path
    if not os.path.exists(path) and intent.tolerates_absence:
        return Model(model_id, path, None)
    return Model(model_id, path, shape.from_header(gguf.read_local(Path(path)), str(path)))


def choose(listed: list[HubFile], where: str, quant: str) -> list[HubFile]:
    """The files of one quant, first shard first."""
    by_name = {file.name: file for file in listed}
    firsts = [
        n for n in by_name if n.lower().endswith(".gguf") and "mmproj" not in n.lower() and gguf.shard_names(n)[0] == n
    ]
    pattern = re.compile(rf"(^|[-./_]){re.escape(quant or 'Q4_K_M')}([-./]|$)", re.IGNORECASE)
    matching = firsts if len(firsts) == 1 and not quant else sorted(filter(pattern.search, firsts), key=len)
    if not matching:
        wanted = f"no {quant} file" if quant else "no single model"
        raise BadInput(
            "unknown_model",
            f"{where} holds {wanted}. Its GGUF files: {', '.join(firsts[:30]) or 'none'}.",
            "Name one, as repository:quant or by its path.",
        )
    names = gguf.shard_names(matching[0])
    if absent := [name for name in names if name not in by_name]:
        raise BadInput("model_missing", f"{where} lacks {absent[0]}, a part of this split model.")
    return [by_name[name] for name in names]


def read_config(config: Config) -> Values:
    model = flags_of(config, TEMPLATE).get("--model")
    return {"model.id": beside(config, model)} if model else {}


def fetch(download: Download, progress: Progress) -> None:
    if download == STARTER:
        starter.fetch(progress)
    else:
        hub.fetch(download, progress)
