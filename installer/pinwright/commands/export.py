"""Write a profile to a folder, for another machine.

`setup --from FOLDER/pinwright.toml` then installs the same build and the same model, or names the file that differs.
"""

from pathlib import Path

import click

from pinwright.errors import hint
from pinwright.exports import description, pack
from pinwright.machine import detect
from pinwright.profiles import transaction
from pinwright.profiles.profile import REQUEST, Profile
from pinwright.system.units import size
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("export coder team-setup", "export coder /media/usb/coder --with-files")
@click.argument("profile", shell_complete=options.complete_profile)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--with-files", is_flag=True, help="Also copy the engine, the model and your own files, for no network.")
def export(terminal: Terminal, profile: str, folder: Path, with_files: bool) -> Result:
    machine = detect.detect()
    own = Profile.existing(profile)
    owners: dict[str, Path] = {}
    profiles = [own, *map(Profile.existing, own.state.members)]
    with transaction.exclusive("export", terminal.progress):
        exports = [description.describe(machine, each, with_files, owners, terminal.progress) for each in profiles]
        sizes = pack.write(folder, exports, with_files, terminal.progress)
    notes = [note for each in exports for note in each.notes]

    def show(terminal: Terminal) -> None:
        terminal.prose(f"Exported {profile} to {folder}:")
        for name, length in sizes.items():
            terminal.prose(f"{name}, {size(length)}", indent=2)
        terminal.findings(notes)
        terminal.line()
        terminal.invocation = "pinwright"  # this machine's home and program mean nothing there
        terminal.hint(hint("On the other machine", "setup", "--from", str(folder / REQUEST)))

    return Result({"files": [str(folder / name) for name in sizes]}, notes, show)
