"""The one way in which a command that changes a running profile offers to restart it."""

import click

from pinwright.pipeline.restart import Consent
from pinwright.ui.terminal import Terminal

option = click.option("--restart", is_flag=True, help="Restart a running profile that this changes, without asking.")


def consent(terminal: Terminal, restart: bool, unattended: bool) -> Consent:
    """Returns a function that says whether a running profile may be restarted.

    Consent comes from --restart, or from the user's answer. --yes alone never interrupts a server.
    """

    def may_restart(name: str) -> bool:
        if restart or unattended or not terminal.can_ask:
            return restart
        terminal.close()
        return terminal.confirm(f"{name} is running. Restart it with this change?")

    return may_restart
