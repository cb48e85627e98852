"""Hands a request that may be an export to the pipeline, which knows only plain requests."""

from dataclasses import replace

from pinwright.checks.engine_decode import NO_KERNELS
from pinwright.errors import Failed, Finding, Unmet, errors_in
from pinwright.exports import manifest
from pinwright.exports.unpack import Unpacking
from pinwright.pipeline import nearest
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.run import Setup
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile


def set_up(setup: Setup) -> Outcome:
    """Runs a setup. For an export, it first takes the files into the store and sets a router's members up."""
    prepared = Outcome(setup.name, setup.name)
    with prepared.catching():
        if manifest.export_in(setup.request):
            _prepare(setup, prepared)
    if prepared.error:
        return prepared
    setup = replace(setup, request=manifest.resolved(setup.request))
    outcome = setup.run()
    outcome.notes[:0] = prepared.notes
    with outcome.catching():
        _refuse_unfit_build(setup, outcome)
    return outcome


def _prepare(setup: Setup, outcome: Outcome) -> None:
    """Copies an export's files into the store, and sets up each member if it is a router."""
    requests = manifest.members_of(setup.request)
    if not setup.machine.file:
        with transaction.exclusive("setup", setup.progress):
            Unpacking(setup.machine, setup.progress).run([*requests, setup.request])
    for request in requests:
        member = set_up(replace(setup, request=request, name=str(request.name)))
        if member.exit_code(setup.strict):
            failure = member.error or Failed("member_failed", f"The member {member.name} is {member.verdict}.")
            failure.findings = list(dict.fromkeys([*failure.findings, *member.findings]))
            raise failure
        if member.changed:
            outcome.notes.append(Finding("member_installed", "info", f"The member {member.name} was set up."))


def _refuse_unfit_build(setup: Setup, outcome: Outcome) -> None:
    """Offers another build where the run showed that this one lacks a library, or code for this processor or GPU."""
    errors = errors_in(finding for check in outcome.checks for finding in check.findings)
    is_unfit = any(error.cause in (*NO_KERNELS, "missing_library") for error in errors)
    if is_unfit and outcome.plan and outcome.plan.settings["engine.files"]:
        refusal = Unmet("no_usable_build", f"The exported build, {outcome.plan.build}, cannot run on this machine.")
        nearest.offer_nearest(refusal, nearest.OTHER_BUILDS, setup.machine, setup.request, Profile(setup.name))
        raise refusal
