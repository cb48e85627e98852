"""What a command returns, and how that is shown as text or as JSON."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from pinwright.checks.check import worst
from pinwright.errors import Finding, errors_in
from pinwright.pipeline.outcome import Outcome, finding_json
from pinwright.ui.terminal import Terminal

EXIT_CODES_WORST_FIRST = (2, 1, 3, 77)


@dataclass
class Result:
    data: dict[str, Any]  # the JSON, without its findings
    findings: list[Finding] = field(default_factory=list)
    show: Callable[[Terminal], None] | None = None  # the text. By default that is only the findings
    exit_code: int = 0
    then: Callable[[], int] | None = None  # runs once the result is shown, and gives the exit code in its place
    are_problems: bool = True  # False where the findings are the answer, and not the reason for having none

    @classmethod
    def of(
        cls,
        outcomes: list[Outcome],
        show: Callable[[Terminal, Outcome], None],
        listed_as: str | None = None,
        strict: bool = False,
        required: Collection[str] = (),
    ) -> "Result":
        """Builds the result of one outcome, or of any number under the JSON key `listed_as`.

        The worst exit code counts.
        """

        def show_each(terminal: Terminal) -> None:
            for outcome in outcomes:
                show(terminal, outcome)

        each_json = [outcome.as_json() for outcome in outcomes]
        data = dict(each_json[0]) if len(outcomes) == 1 else {}
        if listed_as:
            data |= {listed_as: each_json, "changed": any(outcome.changed for outcome in outcomes)}
            verdicts = [outcome.verdict for outcome in outcomes if outcome.checks or outcome.error]
            if verdicts:
                data["verdict"] = worst(verdicts)
        findings = list(dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings))
        findings.sort(key=lambda finding: finding.severity != "error")
        codes = {outcome.exit_code(strict, required) for outcome in outcomes}
        return cls(data, findings, show_each, next((code for code in EXIT_CODES_WORST_FIRST if code in codes), 0))

    def render(self, terminal: Terminal) -> None:
        """Prints the result as JSON or as text."""
        if terminal.as_json:
            findings = [finding_json(terminal.scope.addressed(finding)) for finding in self.findings]
            terminal.json(self.data | {"findings": findings})
            if self.are_problems:
                terminal.findings(errors_in(self.findings))
        elif self.show:
            self.show(terminal)
        else:
            terminal.findings(self.findings, err=True)
