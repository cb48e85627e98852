"""Which files of a repository or folder are the model, by llama.cpp's own rule."""

import re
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
    return name.lower().endswith(".gguf") and not any(mark in _base(name) for mark in NOT_MODELS)


def role_of(name: str) -> str | None:
    return next((role for role, mark in SIDECAR_MARKS.items() if mark in _base(name)), None)


def _with_quant(names: list[str], quant: str) -> list[str]:
    """Q4_K_M also finds UD-Q4_K_M, but a file with exactly that tag comes first."""
    matching = filter(re.compile(rf"(^|[-./]){re.escape(quant)}[-./]", re.IGNORECASE).search, names)
    return sorted(matching, key=lambda name: tag_of(name) != quant.upper())


def model_files(listed: list[HubFile], where: str, quant: str) -> list[HubFile]:
    """First shard first. `quant` may also be a file's whole name."""
    by_name = {file.name: file for file in listed}
    firsts = [name for name in by_name if is_model(name) and gguf.shard_names(name)[0] == name]
    if quant.lower().endswith(".gguf"):
        matching = [quant] if quant in by_name else []
    elif quant:
        matching = _with_quant(firsts, quant)
    else:
        matching = _with_quant(firsts, "Q4_K_M") or _with_quant(firsts, "Q8_0") or firsts
    if not matching:
        if pieces := [name for name in by_name if gguf.PIECE.search(name) and quant.lower() in name.lower()]:
            raise gguf.needs_joining(f"{where}/{pieces[0]}")
        message = (
            f"{where} holds no {f'{quant} file' if quant else 'model'}. Its GGUF files: "
            f"{', '.join(firsts[:30]) or 'none'}."
        )
        raise BadInput("unknown_model", message, "Name one, as repository:quant or by its path.")
    names = gguf.shard_names(matching[0])
    if absent := [name for name in names if name not in by_name]:
        raise BadInput("model_missing", f"{where} lacks {absent[0]}, a part of this split model.")
    return [by_name[name] for name in names]


def tag_of(name: str) -> str | None:
    """The quant that a file's name states, such as UD-Q4_K_XL."""
    found = TAG.findall(PureWindowsPath(name).name)
    return found[-1].upper() if found else None


def _quants_beside(listed: list[HubFile], model: str) -> dict[str, str]:
    """By quant, the first file of each complete copy of the same model as the file `model`."""

    def without_quant(name: str) -> str:
        return TAG.sub("", gguf.SHARD.sub(".gguf", _base(name))).lower()

    names, found = {file.name for file in listed}, dict[str, str]()
    for name in [model, *(file.name for file in listed if is_model(file.name))]:
        tag, parts = tag_of(name), gguf.shard_names(name)
        is_candidate = name == model or (tag and MODERN.fullmatch(tag) and without_quant(name) == without_quant(model))
        if tag and is_candidate and names.issuperset(parts):
            found.setdefault(tag, parts[0])
    return found


def sizes_by_quant(listed: list[HubFile], model: str) -> dict[str, int]:
    sizes = {file.name: file.size for file in listed}
    return {
        tag: sum(map(sizes.__getitem__, gguf.shard_names(name))) for tag, name in _quants_beside(listed, model).items()
    }


def file_of(listed: list[HubFile], model: str, quant: str) -> str:
    return _quants_beside(listed, model)[quant]


def _quant(name: str) -> tuple[str, int]:
    found = re.findall(r"(?<![a-z0-9])((?:[it]?q|b?f|mxfp|nvfp)(\d+)\w*)", _base(name), re.IGNORECASE)
    return (found[-1][0].upper(), int(found[-1][1])) if found else ("", 16)


def sidecar(listed: list[HubFile], model: str, role: str) -> HubFile | None:
    """In the model's folder or above: the deepest, then the same quant, then the nearest bit width."""
    tag, bits = _quant(model)

    def rank(file: HubFile) -> tuple[int, bool, int]:
        return -file.name.count("/"), role == "draft" and _quant(file.name)[0] != tag, abs(_quant(file.name)[1] - bits)

    near = [
        file
        for file in listed
        if role_of(file.name) == role
        and file.name.lower().endswith(".gguf")
        and PurePosixPath(model).is_relative_to(PurePosixPath(file.name).parent)
    ]
    return min(near, key=rank, default=None)
