"""The files of a hub repository that make up a model."""

from pathlib import PurePath

from pinwright.system.schemas import Strict


class HubFile(Strict):
    name: str
    size: int
    sha256: str | None = None


class Download(Strict):
    repo: str
    revision: str
    files: list[HubFile]

    def under(self, root: PurePath) -> PurePath:
        """Returns the folder of these files in the Pinwright home at `root`."""
        return root / "models" / self.repo.replace("/", "--") / self.revision[:12]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)
