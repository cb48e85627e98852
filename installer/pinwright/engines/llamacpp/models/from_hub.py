"""A model from the catalogue or from a hub repository: which quants it has, and where their files are."""

import contextlib
from dataclasses import replace
from pathlib import Path, PurePath

from pinwright.engines.datatypes import Model, Sidecar
from pinwright.engines.installs import folder_at_hand
from pinwright.engines.interface import Intent
from pinwright.engines.llamacpp import shape
from pinwright.engines.llamacpp.catalogue import CATALOGUE, Entry
from pinwright.engines.llamacpp.models import file_names, other_programs, quants
from pinwright.engines.llamacpp.models.starter import STARTER
from pinwright.errors import BadInput, Failed, hint
from pinwright.machine.paths import home_on
from pinwright.store import gguf, hub, models
from pinwright.store.hub_files import Download, HubFile
from pinwright.system.text_tools import suggestion
from pinwright.system.units import GB


class HubModel:
    """Finds the files and the shape of one hub model, using the network only where it must."""

    def __init__(self, intent: Intent, model_id: str) -> None:
        self.intent = intent
        self.id = model_id
        self.entry = CATALOGUE.entry(model_id)
        repo, _, in_id = (part.strip() for part in model_id.partition(":"))
        self.repo = self.entry.repo if self.entry else repo
        if self.repo.count("/") != 1:
            message = f"model.id: {model_id} is not a file, a hub repository (owner/name:quant) or a catalogue id."
            likely = suggestion(repo, [each.id for each in CATALOGUE.models])
            raise BadInput("unknown_model", message, hint(f"{likely} To list them".strip(), "models"))
        kept = file_names.tag_of(intent.previous.model_path or "") if intent.keeps(model_id) else None
        # The quant that is already decided, if any.
        self.quant: str = in_id or intent.settings["model.quant"] or kept or ""
        if self.entry and self.entry.single_quant:
            self.quant = self.quant or self.entry.quant

    def read(self) -> Model:
        """Reads the named or the usual quant, with the sizes of the other available ones."""
        intent = self.intent
        if self.repo == STARTER.repo:
            file_names.model_files(STARTER.files, self.id, self.quant)  # it has only one quant
            return self._from_download(STARTER)
        if kept := intent.download_of(self.id):
            may_need_sidecars = intent.changed & {"model.use", "model.draft"} and "model.files" not in intent.changed
            if intent.mode.installs and may_need_sidecars:
                self.quant = kept.files[0].name
                return self._from_listing(kept.revision)
            return replace(self._from_download(kept), quants=self._known_sizes)
        copy = self._other_programs_copy(self.quant or (self.entry.quant if self.entry else "Q4_K_M"))
        if copy and (self.quant or not intent.mode.replans):
            return replace(copy, quants=self._known_sizes)
        try:
            if self.entry and not intent.mode.installs:
                model = self._assumed(self.entry, self.quant or self.entry.quant, self._roles)
                model = replace(model, quants=self._known_sizes)
            else:
                model = self._from_listing(intent.settings["model.revision"])
        except Failed:
            if not copy:
                raise
            return copy
        return replace(copy or model, quants=model.quants, listing=model.listing, quant_is_open=not self.quant)

    def read_quant(self, offered: Model, tag: str, with_draft: bool) -> Model:
        """Reads the quant that the planner chose. An MTP head that is not used is not downloaded."""
        is_other = tag not in ("", offered.quant)
        copy = self._other_programs_copy(tag) if is_other else None
        if copy:
            return copy
        roles = [role for role in self._roles if role != "draft" or with_draft]
        is_settled = not offered.listing if offered.download else offered.ready
        if not is_other and (is_settled or set(offered.sidecars) <= set(roles)):
            return offered
        if listing := offered.listing:
            name = listing.files[0].name
            if is_other:
                name = file_names.files_by_quant(listing.files, name)[tag]
            return self._in_listing(listing, name, roles)
        return self._assumed(self.entry, tag, roles) if self.entry else offered

    @property
    def _known_sizes(self) -> dict[str, int]:
        return quants.estimated_sizes(self.entry) if self.entry else {}

    @property
    def _roles(self) -> list[str]:
        """The sidecars that the request may need."""
        settings = self.intent.settings
        wanted = {"projector": settings["model.use"] == "vision", "draft": settings["model.draft"] in (None, "mtp")}
        return [role for role, is_wanted in wanted.items() if is_wanted]

    def _assumed(self, entry: Entry, quant: str, roles: list[str]) -> Model:
        """Returns the model as the catalogue describes it, so that a plan needs no network."""
        tag = entry.tag_named(quant)
        if not tag:
            raise _no_such_quant(entry, quant)
        count = entry.sizes[tag]
        folder = home_on(self.intent.machine) / "models" / entry.repo.replace("/", "--") / "main"
        sizes = {"projector": entry.projector_gb, "draft": entry.draft_gb}
        sidecars = {
            role: Sidecar(
                folder / f"{file_names.SIDECAR_MARKS[role].rstrip('-')}-{entry.id}.gguf", int(sizes[role] * GB)
            )
            for role in roles
            if sizes[role]
        }
        return Model(
            id=self.id,
            path=folder / f"{entry.id}-{tag}.gguf",
            shape=shape.resized(shape.from_entry(entry), count / entry.bytes),
            download_bytes=count + sum(each.bytes for each in sidecars.values()),
            ready=False,
            sidecars=sidecars,
            quant=tag,
        )

    def _from_listing(self, revision: str | None) -> Model:
        """Reads one file's header, and takes the other quants' sizes from the repository's list of files."""
        listing = hub.resolve(self.repo, revision, self._gguf_files)
        first = listing.files[0].name
        model = self._in_listing(listing, first, self._roles)
        return replace(model, quants=file_names.sizes_by_quant(listing.files, first), listing=listing)

    def _in_listing(self, listing: Download, name: str, roles: list[str]) -> Model:
        return self._from_download(listing.model_copy(update={"files": self._files(listing.files, name, roles)}))

    def _gguf_files(self, listed: list[HubFile]) -> list[HubFile]:
        """Lists a repository's GGUF files: those of the named or the usual quant first, then the others."""
        files = [file for file in listed if file.name.lower().endswith(".gguf")]
        if not files and any(file.name.endswith((".safetensors", ".bin")) for file in listed):
            raise _not_gguf(self.repo)
        quant = self.quant
        if not quant and self.entry and any(file_names.tag_of(file.name) == self.entry.quant for file in files):
            quant = self.entry.quant
        first = file_names.model_files(files, self.repo, quant)
        return first + [file for file in files if file not in first]

    def _files(self, listed: list[HubFile], quant: str, roles: list[str]) -> list[HubFile]:
        """Lists the shards of one quant, and then its sidecars for these roles."""
        shards = file_names.model_files(listed, self.repo, quant)
        sidecars = [file_names.sidecar(listed, shards[0].name, role) for role in roles]
        return shards + [file for file in sidecars if file]

    def _from_download(self, download: Download) -> Model:
        """Describes a model whose files are known, whether or not they have arrived."""
        intent = self.intent
        entry = self.entry
        name = download.files[0].name
        tag = file_names.tag_of(name)
        folder = download.under(home_on(intent.machine))
        missing = models.missing(download)
        found = None
        try:
            found = shape.from_header(gguf.read_local(folder_at_hand(intent, download) / name), self.id)
        except BadInput:
            missing = missing or download.files  # damaged since it was downloaded
            if entry and (download is STARTER or not intent.mode.installs):
                size = CATALOGUE.bytes_at(entry, tag or "") or entry.bytes
                found = shape.resized(shape.from_entry(entry), size / entry.bytes)
            elif intent.mode.replans:
                found = shape.from_header(hub.remote_header(download), self.id)
        to_download = 2 * STARTER.size if missing and download is STARTER else sum(file.size for file in missing)
        sidecars = _sidecars(folder, download.files)
        if entry and not intent.mode.installs and "model.use" in intent.changed and not intent.request.models_folder:
            sidecars = {**self._assumed(entry, entry.quant, self._roles).sidecars, **sidecars}
        return Model(
            self.id,
            folder / name,
            found,
            download,
            download_bytes=to_download,
            ready=not missing,
            sidecars=sidecars,
            quant=tag,
        )

    def _other_programs_copy(self, quant: str) -> Model | None:
        """Finds a complete copy that another program has downloaded. A profile keeps the copy that it already uses."""
        if not (self.intent.mode.is_local and quant):
            return None
        revision = self.intent.settings["model.revision"]
        used = Path(self.intent.previous.model_path or ".")
        copies = other_programs.copies_of(self.repo)
        for folder, listed in sorted(copies, key=lambda copy: not used.is_relative_to(copy[0])):
            with contextlib.suppress(BadInput):
                files = self._files(listed, quant, self._roles)
                sidecars = _sidecars(folder, files)
                path = folder / files[0].name
                lacks_projector = "projector" in self._roles and "projector" not in sidecars
                if revision in (None, folder.name) and not lacks_projector:
                    found = shape.from_header(gguf.read_local(path), str(path))
                    return Model(self.id, path, found, sidecars=sidecars, quant=file_names.tag_of(path.name))
        return None


def _sidecars(folder: PurePath, files: list[HubFile]) -> dict[str, Sidecar]:
    by_role = {file_names.role_of(file.name): file for file in files[1:]}
    return {role: Sidecar(folder / file.name, file.size) for role, file in by_role.items() if role}


def _no_such_quant(entry: Entry, quant: str) -> BadInput:
    remedy = f"The nearest that it has: {', '.join(entry.quants_near(quant))}."
    for other in CATALOGUE.models:
        tag = other.tag_named(quant)
        if tag and other.model_name == entry.model_name:
            remedy += f" Another edition has it: {other.id}:{tag}."
    return BadInput("unknown_model", f"{entry.id} has no quant {quant}.", remedy)


def _not_gguf(repo: str) -> BadInput:
    """Returns the error for a repository with no GGUF file, which lists the hub's conversions of it.

    Anyone can publish a conversion, so the user chooses whom to trust.
    """
    message = f"{repo} holds no GGUF file, and llama.cpp loads no other kind."
    found = hub.gguf_versions(repo)
    if not found:
        return BadInput("unknown_model", message, "The hub lists no GGUF version of it. Convert it, and name the file.")
    message += " The hub lists these GGUF versions of it, the most downloaded first:"
    listed = "".join(f"\n  {name}" for name in found)
    return BadInput("unknown_model", message + listed, "Name one whose publisher you trust, with --model.")
