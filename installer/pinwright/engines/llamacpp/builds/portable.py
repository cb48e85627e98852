"""What an export takes of a build, and what a copy needs to run from another folder."""

import re
import struct
from pathlib import Path

from pinwright.engines.build import Build
from pinwright.engines.datatypes import Portable
from pinwright.engines.llamacpp.builds import managed
from pinwright.store import builds

OWN_FILE = re.compile(r"llama-server(\.exe)?|(lib)?(llama|ggml|mtmd)[\w.-]*\.(so[\d.]*|dll|dylib)")
CUDA_RUNTIME = re.compile(r"^(?:libcudart\.so\.|cudart64_)(1[23])")
LIMITS = {
    "debian": "Debian keeps only its current build, so this one can be had later only from an export --with-files.",
    "compile": "This build was compiled for this processor. Without its files, the other machine compiles its own.",
}
PT_INTERP = 3


def portable(build: Build) -> Portable:
    """Describes what an export can take of this build, and the settings that ask for it again."""
    files = [path for path in builds.files_of(Path(build.root)) if not path.is_symlink()]
    settings = {"engine.source": build.source, "engine.backend": build.backend}
    # Upstream has an archive for each CUDA generation, and another driver might get the other one.
    runtimes = [generation for path in files for generation in CUDA_RUNTIME.findall(path.name)]
    if build.source == "upstream" and runtimes:
        settings["engine.cuda"] = runtimes[0]
    label = managed.label_of(str(build.version), build.backend, build.source, settings.get("engine.cuda"))
    own = [path for path in files if OWN_FILE.fullmatch(path.name)]
    return Portable(settings, own, label, LIMITS.get(build.source, ""), is_repeatable=build.source != "compile")


def relocate(root: Path) -> list[Path]:
    """Points a copied build's programs at the loader in their new folder, and returns the loaders found there.

    Only Debian's builds have one. Their programs name it by its absolute path.
    """
    loaders = list(root.resolve().glob("ld-linux*"))
    if loaders:
        for program in root.glob("llama-*"):
            _set_loader(program, loaders[0])
    return loaders


def _set_loader(program: Path, loader: Path) -> None:
    """Appends the path to a 64-bit ELF file and points its PT_INTERP header there. patchelf may be missing."""
    data = bytearray(program.read_bytes())
    path = bytes(loader) + b"\0"
    table, entry_size, count = struct.unpack_from("<Q14xHH", data, 32)
    for header in range(table, table + count * entry_size, entry_size):
        if struct.unpack_from("<I", data, header)[0] == PT_INTERP:
            start, length = struct.unpack_from("<Q16xQ", data, header + 8)
            data[start : start + length] = bytes(length)  # the old path may name another user's home
            struct.pack_into("<Q", data, header + 8, len(data))  # p_offset
            struct.pack_into("<Q", data, header + 32, len(path))  # p_filesz
    program.write_bytes(data + path)
