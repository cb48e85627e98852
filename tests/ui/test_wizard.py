"""The wizard's questions, answered without a terminal."""

from types import SimpleNamespace

import pytest
import questionary

from machines_table import MACHINES
from pinwright.machine.facts import Machine
from pinwright.request.request import Request
from pinwright.ui.wizard import Wizard


def offered(monkeypatch, machine, request):
    """Picks Strata's model if there is one. Returns the titles that were offered, and the engine afterwards."""
    titles = []

    def select(question, choices, default, **style):
        titles.extend(choice.title for choice in choices)
        picked = next((choice for choice in choices if "strata" in choice.title), default)
        return SimpleNamespace(unsafe_ask=lambda: picked.value)

    monkeypatch.setattr(questionary, "select", select)
    terminal = SimpleNamespace(line=lambda: None, prose=lambda text: None)
    wizard = Wizard(terminal, Machine.model_validate(MACHINES[machine] | {"file": "m.json"}), request)
    wizard._answer({"engine.name": "llama.cpp", "model.use": "chat"})
    wizard._answer({"model.id": wizard._ask_model()})
    return titles, wizard._plan_with({}).build.engine


def test_stratas_stronger_model_can_be_picked_among_the_others(monkeypatch):
    titles, engine = offered(monkeypatch, "RTX 3090, 64 GB", Request())
    assert engine == "strata" and any("tokens/s  stronger, on strata" in title for title in titles)


@pytest.mark.parametrize(
    ("machine", "given"), [("No GPU, 8 cores, 32 GB", {}), ("RTX 3090, 64 GB", {"engine.name": "llama.cpp"})]
)
def test_it_is_not_offered_where_it_cannot_run_or_the_engine_was_named(monkeypatch, machine, given):
    assert offered(monkeypatch, machine, Request().with_flags(given))[1] == "llama.cpp"
