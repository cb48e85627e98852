"""How long-running steps report their progress, without printing anything themselves."""


class Progress:
    """Receives reports of progress, and ignores them. The cli's subclass draws bars."""

    def update(self, label: str, done: float = 0, total: float | None = None) -> None:
        """Starts or advances the step with this label. `done` and `total` are bytes."""

    def advance(self, label: str, share: float) -> None:
        """Starts or advances a step that is counted as a share from 0 to 1."""

    def finish(self, label: str) -> None:
        """Ends the step."""

    def say(self, line: str) -> None:
        """Passes on one line, such as another program's output."""
