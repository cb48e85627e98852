"""What a run may do. A command picks one mode, and all the code below it asks that mode and nothing else."""

from dataclasses import dataclass, replace

from pinwright.machine.facts import Machine


@dataclass(frozen=True)
class Mode:
    replans: bool = False  # generates new flags, and refuses a request that cannot be met
    keeps_config: bool = False  # takes the config exactly as it is
    is_local: bool = True  # this machine's files and variables belong to the machine that is planned for
    runs_programs: bool = True
    looks_up_versions: bool = False
    installs: bool = False  # may use the network, and download

    def on(self, machine: Machine, update: bool = False) -> "Mode":
        """Returns the mode as it applies to this machine, and to a run with or without --update.

        Nothing is run, looked up or installed for a machine that a file describes.
        """
        if machine.file:
            return replace(self, is_local=False, runs_programs=False, looks_up_versions=False, installs=False)
        return replace(self, looks_up_versions=self.looks_up_versions or (update and self.replans))

    @property
    def allows_missing_files(self) -> bool:
        return not (self.is_local and self.replans)


SETUP = Mode(replans=True, looks_up_versions=True, installs=True)
PLAN = Mode(replans=True)
ADOPT = Mode()  # migrates the flags, and changes only those that the request calls for
CHECK = Mode(keeps_config=True)
LINT = Mode(keeps_config=True, runs_programs=False)
