"""Questions on the terminal."""

import os
from typing import Any

import questionary
from prompt_toolkit.output import ColorDepth

from pinwright.cli.terminal import clean


def style() -> dict[str, Any]:
    return {"color_depth": ColorDepth.MONOCHROME} if os.environ.get("NO_COLOR") else {}


def confirm(question: str, default: bool = True) -> bool:
    return bool(questionary.confirm(clean(question), default, auto_enter=False, **style()).unsafe_ask())
