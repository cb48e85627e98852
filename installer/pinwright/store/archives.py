"""Unpacks an archive from elsewhere, which may write nothing outside its folder."""

import gzip
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from pinwright.errors import BadInput, Failed
from pinwright.system.units import GIB, MIB, size

LARGEST_UNPACKED = 16 * GIB
BROKEN = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def damaged(name: str, why: str) -> Failed:
    """Makes the error for a download that cannot be used."""
    remedy = "Run the command again. If it repeats, a proxy or mirror is at fault."
    return Failed("damaged_download", f"{name} was discarded, and nothing was installed: {why}.", remedy)


def unpack(archive: Path, folder: Path) -> None:
    """Unpacks a zip or tar archive into a folder. Raises if it is damaged, too large or unsafe."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if zipfile.is_zipfile(archive):
            _unzip(archive, folder)
            return
        with tarfile.open(archive) as tar:
            _require_safe(archive, [(member.name, member.size) for member in tar])
            tar.extractall(folder, filter="data")
    except BROKEN as error:
        raise damaged(
            archive.name, f"the archive is cut short, damaged or unsafe ({str(error).splitlines()[0]})"
        ) from None


def _require_safe(archive: Path, members: list[tuple[str, int]]) -> None:
    """Raises if the members, given by name and size, would leave the folder or fill the disk."""
    for name, _ in members:
        path = PureWindowsPath(name)  # this reads both kinds of separator
        if path.anchor or ".." in path.parts:
            raise damaged(archive.name, f"it contains the path {name}, which is outside the archive")
    if sum(length for _, length in members) > LARGEST_UNPACKED:
        raise damaged(archive.name, f"it unpacks to more than the limit of {size(LARGEST_UNPACKED)}")


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _require_safe(archive, [(member.filename, member.file_size) for member in zipped.infolist()])
        for member in zipped.infolist():
            path = Path(zipped.extract(member, folder))
            if member.external_attr >> 16 & 0o100:  # the Unix mode says that its owner may run it
                path.chmod(0o755)


def folder_with(name: str, unpacked: Path) -> Path:
    """Returns the shallowest folder under `unpacked` that contains a file of this name."""
    found = [path.parent for path in unpacked.rglob(Path(name).name) if path.as_posix().endswith(f"/{name}")]
    if not found:
        raise damaged("The archive", f"it holds no {name}")
    return min(found, key=lambda folder: len(folder.parts))


def read_all(archive: Path, name: str) -> list[bytes]:
    """Returns the first MiB of each file whose path ends in `name`, without unpacking the archive."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return [zipped.open(each).read(MIB) for each in zipped.namelist() if each.endswith(name)]
        with tarfile.open(archive) as tar:
            members = (tar.extractfile(member) for member in tar if member.isfile() and member.name.endswith(name))
            return [member.read(MIB) for member in members if member]
    except BROKEN as error:
        raise BadInput(
            "broken_file", f"{archive} is not a valid tar or zip archive: {str(error).splitlines()[0]}"
        ) from None
