"""Which other models and engines a plan names."""

import pytest

from machines_table import MACHINES


@pytest.mark.parametrize("machine", ["RTX 3090, 64 GB", "RTX 5090, 96 GB"])
def test_a_smaller_model_is_never_offered_as_the_better_large_one(cli, machine):
    plan = cli("plan", "--engine", "strata", "--model", "best", machine=MACHINES[machine])
    assert "other_engine" not in plan.causes
