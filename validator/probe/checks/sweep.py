"""The sweep's checks, one for each family of cases."""

from __future__ import annotations

from .. import needs
from ..context import Context, Failure, Mismatch, Unsupported
from ..registry import check
from ..sweep.families import FAMILIES, shares
from ..sweep.family import Family, Target

_HANG_SHARE = 0.25
"""A case counts as hung after this part of the time that a check gets."""
_MOST_UNJUDGED = 0.1


def _sweep(ctx: Context, family: Family, need: needs.Need) -> None:
    """Runs one family's share of the sweep, and records its findings.

    This process forks the others, so it must never use the GPU itself.
    """
    from ..sweep import pool, search  # Every worker imports this module, and few of them sweep.

    plan, target = ctx.plan, Target(**ctx.plan.stand_ins)
    count = shares(plan.sweep)[family.name]
    if not count:
        raise Unsupported(f"a sweep of {plan.sweep} has no case of this kind")
    if "pool" not in ctx.shared:
        processes = pool.Pool(1, plan.check_timeout * _HANG_SHARE)
        (machine,) = processes.run([pool.Job(search.look_at_the_machine, (target,))], float("inf"))
        if not isinstance(machine, search.Machine):
            raise Failure(f"no process could be started for the cases: {machine.message}")
        processes.size = 1 if plan.serial else search.processes(machine)
        ctx.shared.update(pool=processes, setup=machine.setup)
    if reason := need(ctx.shared["setup"]):
        raise Unsupported(reason)
    run = search.Search(family, target, ctx.shared["setup"], ctx.shared["pool"], plan.sweep_seconds(count))
    findings = ctx.result.findings = run.findings(plan.seed, count)
    unjudged = [outcome for outcome in run.outcomes if outcome.kind == "unjudged"]
    declined = sum(outcome.kind == "declined" for outcome in run.outcomes)
    judged, failed = count - declined - len(unjudged), sum(finding["count"] for finding in findings)
    ctx.facts.update(cases=count, judged=judged, declined=declined, failed=failed, processes=ctx.shared["pool"].size)
    ctx.result.detail = f"{failed} of {judged} cases failed" if failed else f"{judged} cases are right"
    if declined:
        ctx.result.detail += f"; torch keeps {declined} more off cuDNN"
    if unjudged:
        ctx.result.detail += f"; {len(unjudged)} could not be judged ({unjudged[-1].message or 'they overflow'})"
    if findings:
        raise Mismatch(ctx.result.detail)
    if len(unjudged) > _MOST_UNJUDGED * count:
        raise Failure(f"the sweep is incomplete: {ctx.result.detail}")
    if not judged:
        raise Unsupported("torch sends none of these cases to cuDNN")


def _register(family: Family) -> None:
    @check(f"sweep-{family.name}", suite="sweep", feature="sweep", optional=True, cause="cudnn-wrong-results")
    def body(ctx: Context) -> None:
        _sweep(ctx, family, needs.cudnn_attention if family.forces_cudnn else needs.torch_2)


for _family in FAMILIES.values():
    _register(_family)
