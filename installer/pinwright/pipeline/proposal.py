"""Plans a request. A refusal comes with the nearest request that fits, and a file with all its mistakes."""

from pinwright.engines import registry
from pinwright.engines.datatypes import Measured
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, Finding, Unmet
from pinwright.machine.facts import Machine
from pinwright.pipeline import joining, nearest, observe
from pinwright.pipeline.plan import planned, trial_plan
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.request.mode import Mode
from pinwright.request.request import Request

MODEL_MISTAKES = ("unknown_model", "model_missing", "damaged_model")


def propose(mode: Mode, machine: Machine, request: Request, profile: Profile, measured: Measured | None = None) -> Plan:
    """Observes and plans a request for a profile."""
    if profile.filed(request).values.get("server.profiles") == members.ALL:
        return joining.plan_for_all(mode, machine, request, profile, measured)
    intent = observe.intent(mode, machine, request, profile, measured)
    try:
        return planned(intent)
    except Unmet as refusal:
        fallbacks = nearest.fallbacks_for(registry.get(intent.template.name), intent.request.values, refusal.cause)
        nearest.offer_nearest(refusal, fallbacks, machine, request, profile, measured)
        raise
    except BadInput as error:
        if error.cause in MODEL_MISTAKES and request.from_files:
            error.findings += [each for each in mistakes_in(machine, request) if each.cause not in MODEL_MISTAKES]
        raise


def mistakes_in(machine: Machine, request: Request) -> list[Finding]:
    """Returns what planning finds wrong with a request. It plans again without the model, to see what else is."""
    without_model = {key: value for key, value in request.values.items() if not key.startswith("model.")}
    found = []
    for asked in (request.values, without_model):
        result = trial_plan(machine, asked)
        if isinstance(result, BadInput):
            found += result.findings
        if not isinstance(result, Failed):
            break
    return list(dict.fromkeys(found))
