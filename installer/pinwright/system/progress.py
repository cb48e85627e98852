"""How long steps say where they are, without printing."""


class Progress:
    """Says nothing. The cli's subclass draws bars."""

    def update(self, label: str, done: float = 0, total: float | None = None) -> None:
        """Starts or advances the step with this label. `done` and `total` are bytes."""

    def advance(self, label: str, share: float) -> None:
        """The same for a step that is not counted in bytes."""

    def finish(self, label: str) -> None:
        """Ends the step."""

    def say(self, line: str) -> None:
        """Passes on one line, such as another program's output."""
