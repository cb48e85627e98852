"""Which files of a repository or folder are the model, by llama.cpp's own rule."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath, PureWindowsPath

from pinwright.errors import BadInput
from pinwright.store import gguf
from pinwright.store.hub_files import HubFile

NOT_MODELS = ("mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-")
SIDECAR_MARKS = {"projector": "mmproj", "draft": "mtp-"}
TAG = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z\d]+)*|B?F16|F32|MXFP4(?:_MOE)?|NVFP4)(?=[-.])", re.IGNORECASE
)
# The older types lose more at the same size, and other tags belong to forks of llama.cpp.
MODERN = re.compile(r"(UD-)?(IQ[234]_(XXS|XS|S|M|NL)|Q[2-6]_K(_(S|M|L|XL))?|Q8_0)")


def _base(name: str) -> str:
    return PurePosixPath(name).name


def is_model(name: str) -> bool:
    """Whether a file's name is that of a model, and not of a projector, a draft head or other data."""
    return name.lower().endswith(".gguf") and not any(mark in _base(name) for mark in NOT_MODELS)


def first_shards(names: Iterable[str]) -> list[str]:
    """Returns the names by which models are loaded: whole files, and the first shards of split ones."""
    return [name for name in names if is_model(name) and gguf.shard_names(name)[0] == name]


def role_of(name: str) -> str | None:
    """Returns which sidecar a file is by its name: projector, draft or None."""
    return next((role for role, mark in SIDECAR_MARKS.items() if mark in _base(name)), None)


def _with_quant(names: list[str], quant: str) -> list[str]:
    """Returns the names that have this quant. Q4_K_M also finds UD-Q4_K_M, but an exact tag comes first."""
    matching = filter(re.compile(rf"(^|[-./]){re.escape(quant)}[-./]", re.IGNORECASE).search, names)
    return sorted(matching, key=lambda name: tag_of(name) != quant.upper())


def model_files(listed: list[HubFile], where: str, quant: str) -> list[HubFile]:
    """Returns the shards of the model with this quant, in order. `quant` may also be a file's whole name.

    With no quant, it takes Q4_K_M, else Q8_0, else the first model. `where` names the listing in errors.
    """
    by_name = {file.name: file for file in listed}
    firsts = first_shards(by_name)
    if quant.lower().endswith(".gguf"):
        matching = [quant] if quant in by_name else []
    elif quant:
        matching = _with_quant(firsts, quant)
    else:
        matching = _with_quant(firsts, "Q4_K_M") or _with_quant(firsts, "Q8_0") or firsts
    if not matching:
        pieces = [name for name in by_name if gguf.PIECE.search(name) and quant.lower() in name.lower()]
        if pieces:
            raise gguf.needs_joining(f"{where}/{pieces[0]}")
        wanted = f"{quant} file" if quant else "model"
        message = f"{where} holds no {wanted}. Its GGUF files: {', '.join(firsts[:30]) or 'none'}."
        raise BadInput("unknown_model", message, "Name one, as repository:quant or by its path.")
    names = gguf.shard_names(matching[0])
    if absent := [name for name in names if name not in by_name]:
        raise BadInput("model_missing", f"{where} lacks {absent[0]}, a part of this split model.")
    return [by_name[name] for name in names]


def tag_of(name: str) -> str | None:
    """Returns the quant that a file's name states, such as UD-Q4_K_XL."""
    found = TAG.findall(PureWindowsPath(name).name)
    return found[-1].upper() if found else None


def files_by_quant(listed: list[HubFile], model: str) -> dict[str, str]:
    """Maps each quant to its first file, for every complete copy of the same model as the file `model`."""

    def without_quant(name: str) -> str:
        return TAG.sub("", gguf.SHARD.sub(".gguf", _base(name))).lower()

    names = {file.name for file in listed}
    found: dict[str, str] = {}
    for name in [model, *(file.name for file in listed if is_model(file.name))]:
        tag = tag_of(name)
        parts = gguf.shard_names(name)
        is_candidate = name == model or (tag and MODERN.fullmatch(tag) and without_quant(name) == without_quant(model))
        if tag and is_candidate and names.issuperset(parts):
            found.setdefault(tag, parts[0])
    return found


def sizes_by_quant(listed: list[HubFile], model: str) -> dict[str, int]:
    """Maps each quant of the same model as the file `model` to the size of all its shards."""
    sizes = {file.name: file.size for file in listed}
    firsts = files_by_quant(listed, model)
    return {tag: sum(sizes[shard] for shard in gguf.shard_names(name)) for tag, name in firsts.items()}


def _quant_and_bits(name: str) -> tuple[str, int]:
    found = re.findall(r"(?<![a-z0-9])((?:[it]?q|b?f|mxfp|nvfp)(\d+)\w*)", _base(name), re.IGNORECASE)
    return (found[-1][0].upper(), int(found[-1][1])) if found else ("", 16)


def sidecar(listed: list[HubFile], model: str, role: str) -> HubFile | None:
    """Picks the projector or the draft head for a model, from the model's folder or one above it.

    The deepest folder wins, then for a draft the same quant, then the nearest bit width.
    """
    tag, bits = _quant_and_bits(model)

    def rank(file: HubFile) -> tuple[int, bool, int]:
        own_tag, own_bits = _quant_and_bits(file.name)
        is_other_quant = role == "draft" and own_tag != tag
        return -file.name.count("/"), is_other_quant, abs(own_bits - bits)

    near = [
        file
        for file in listed
        if role_of(file.name) == role
        and file.name.lower().endswith(".gguf")
        and PurePosixPath(model).is_relative_to(PurePosixPath(file.name).parent)
    ]
    return min(near, key=rank, default=None)
