"""The entry point of the archive, in which the plan lies too.

probe.pyz [work CHECK... | package TARGET_FILE alone|after-torch | confine online|offline COMMAND... | uuids]
"""

from __future__ import annotations

import os
import platform
import sys
import zipfile

from .events import Begin, End, emit
from .plan import Plan


def main() -> None:
    archive = os.path.abspath(sys.argv[0])
    with zipfile.ZipFile(archive) as files:
        plan = Plan.from_json(files.read("plan.json"))
    if sys.argv[1:2] == ["work"]:
        from .worker import work

        work(plan, sys.argv[2:])
        sys.stdout.flush()
        os._exit(0)  # Unloading the CUDA libraries takes time and tests nothing.
    if sys.argv[1:2] == ["package"]:
        from .packages import attempt

        attempt.main(plan, sys.argv[2], after_torch=sys.argv[3] == "after-torch")
    if sys.argv[1:2] == ["confine"]:
        from .child import confine

        confine(str(plan.protect), network=sys.argv[2] == "online")
        os.execvp(sys.argv[3], sys.argv[3:])
    if sys.argv[1:2] == ["uuids"]:
        from .driver import ask_cuda

        return print(*(gpu.uuid for gpu in ask_cuda().gpus))
    visible = os.environ.get("NVIDIA_VISIBLE_DEVICES")
    # The controller picks the GPU, and judges the image's own choice apart from the checks.
    images_choice = os.environ.pop("CUDA_VISIBLE_DEVICES", None) if plan.in_image else None
    emit(plan.token, Begin(platform.python_version(), sys.executable, visible, images_choice))
    if plan.survey:
        from .driver import survey

        emit(plan.token, survey())
    else:
        from .supervisor import drop_inherited, supervise

        drop_inherited(plan)
        supervise(plan, archive)
    emit(plan.token, End())
