"""Reads every binary of the environment. The controller decides what the findings mean for the cell."""

from __future__ import annotations

from ..context import Context
from ..registry import check


@check("binaries", group="binaries", gpu=False, feature="binaries", optional=True, slow=True)
def binaries(ctx: Context) -> None:
    from ...binaries import scan  # The probe's other processes need not pay for importing the reader.

    inventory = scan.shared_inventory(whole_image=ctx.plan.whole_image)
    ctx.facts["inventory"] = inventory.packed()
    if ctx.plan.gpu and inventory.own_device_code():
        from .. import fatbin_samples

        seconds = max(ctx.plan.check_timeout, fatbin_samples.SECONDS)
        ctx.facts["driver_answers"] = fatbin_samples.ask_driver(inventory, seconds)
