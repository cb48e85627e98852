"""Observing chooses nothing, and the planner chooses once."""

import pytest

from machines_table import MACHINES, plan_on
from pinwright.engines.llamacpp import search
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request

MACHINE = MACHINES["RTX 3090, 64 GB"]


@pytest.fixture
def searches(monkeypatch):
    """Lists each `Search` that has searched. One that only scores a given layout does not count."""
    started = []

    def noting(method):
        def noted(self, *args):
            if not any(self is other for other in started):
                started.append(self)
            return method(self, *args)

        return noted

    for name in ("best", "above"):
        monkeypatch.setattr(search.Search, name, noting(getattr(search.Search, name)))
    return started


def test_observing_gathers_the_quants_and_does_not_search(searches):
    machine = Machine.model_validate(MACHINE | {"file": "machine.json"})
    intent = observe.intent(PLAN, machine, Request({"model.id": "qwen3.8-27b"}), Profile("default"))
    facts = observe.with_model(observe.build_for(intent))
    assert len(facts.model.quants) >= 10 and not facts.settings["model.quant"] and not searches


@pytest.mark.parametrize("model", ["qwen3.8-27b", "qwen3.8-27b:Q8_0", "qwen3.6-35b-a3b"])
def test_one_search_gives_the_quant_its_neighbours_and_the_flags(searches, model):
    plan = plan_on(MACHINE, **{"model.id": model})
    assert plan.model.alternatives and len(searches) == 1


def test_best_searches_each_model_at_most_once_and_then_the_files_of_the_winner(searches):
    plan = plan_on(MACHINE, **{"model.id": "best"})
    *considered, last = (each.situation.entry.id for each in searches)
    assert last == plan.model.id and len(set(considered)) == len(considered) <= 7
