"""Whether a build can load a model, known before the model is downloaded."""

import shlex

from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.errors import Finding, hint
from pinwright.request.mode import Mode
from pinwright.store import gguf

SEARCHED = ("5649", "6191", "7880", "9222", "11669", "12359")  # the builds whose architectures the catalogue lists
OLLAMA_ONLY_TENSORS = ("v.", "a.", "mm.", "mtp.")


def _by_table(architecture: str, version: str) -> bool | None:
    """Whether a build knows an architecture, by the catalogue. None means that the catalogue cannot tell."""
    first = CATALOGUE.first_builds.get(architecture)
    if first and TEMPLATE.reaches(version, first):
        return True
    if first and first not in SEARCHED:
        return False
    lacked = [build for build in SEARCHED if not (first and TEMPLATE.reaches(build, first))]
    return False if any(TEMPLATE.reaches(build, version) for build in lacked) else None


def findings(mode: Mode, build: Build, model: Model) -> list[Finding]:
    """Returns an error if the build does not know the model's architecture, and otherwise nothing."""
    if not model.shape:
        return []
    architecture = model.shape.architecture
    first = CATALOGUE.first_builds.get(architecture)
    known = _by_table(architecture, build.version) if build.version else None
    if build.ready and mode.runs_programs and not known:
        answer = binary.knows_architecture(build.exe, architecture)
        known = known if answer is None else answer
    # Setup asks the build itself, once that is installed. A plan cannot.
    if known or (known is None and (first or mode.installs or build.ready)):
        return []
    message = f"{build} cannot load {model.id}: it does not know the architecture {architecture}."
    if not first:
        remedy = hint(f"No build up to {SEARCHED[-1]} does. If the model is newer, try the newest", "setup", "--update")
    else:
        managed = [] if build.managed else ["--set", "engine.path=auto"]
        flags = shlex.join(["--set", f"engine.version=>={first}", *managed])
        remedy = hint(
            f"Build {first} and newer can. Add {flags}, and where no ready-made one is so new, --set "
            "engine.source=compile."
        )
    return [Finding("unsupported_model", "error", message, remedy)]


def ollama_findings(model_id: str, header: gguf.Header) -> list[Finding]:
    """Returns an error if only Ollama can load this file.

    Ollama repairs its own files as it loads them, and upstream does not.
    """
    architecture = header.metadata.get("general.architecture")
    sections = header.metadata.get(f"{architecture}.rope.dimension_sections")
    if architecture not in CATALOGUE.first_builds:
        why = f"the architecture {architecture} is Ollama's own"
    elif any(name.startswith(OLLAMA_ONLY_TENSORS) for name in header.tensors):
        why = "it holds a projector or draft head inside, which upstream keeps in a file of its own"
    elif isinstance(sections, list) and len(sections) != 4:
        why = f"its rope has {len(sections)} sections where upstream needs 4"
    else:
        return []
    message = f"{model_id} is a file that only Ollama can load, and upstream llama.cpp cannot: {why}."
    return [Finding("unsupported_model", "error", message, hint("Take the same model from the hub", "models"))]
