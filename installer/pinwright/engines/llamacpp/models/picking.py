"""Which files of a repository or folder are the model, by llama.cpp's own rule."""

import re
from pathlib import PurePosixPath

from pinwright.errors import BadInput
from pinwright.models import gguf
from pinwright.store.hub_files import HubFile

NOT_MODELS = ("mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-")
SIDECAR_MARKS = {"projector": "mmproj", "draft": "mtp-"}


def _base(name: str) -> str:
    return PurePosixPath(name).name


def is_model(name: str) -> bool:
    return name.lower().endswith(".gguf") and not any(mark in _base(name) for mark in NOT_MODELS)


def role_of(name: str) -> str | None:
    return next((role for role, mark in SIDECAR_MARKS.items() if mark in _base(name)), None)


def _with_quant(names: list[str], quant: str) -> list[str]:
    return list(filter(re.compile(rf"(^|[-./]){re.escape(quant)}[-./]", re.IGNORECASE).search, names))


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
        message = (
            f"{where} holds no {f'{quant} file' if quant else 'model'}. Its GGUF files: "
            f"{', '.join(firsts[:30]) or 'none'}."
        )
        raise BadInput("unknown_model", message, "Name one, as repository:quant or by its path.")
    names = gguf.shard_names(matching[0])
    if absent := [name for name in names if name not in by_name]:
        raise BadInput("model_missing", f"{where} lacks {absent[0]}, a part of this split model.")
    return [by_name[name] for name in names]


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
