"""The entry point of the archive, in which the plan lies too.

probe.pyz [work CHECK... | confine online|offline COMMAND...]
"""

from __future__ import annotations

import json
import os
import platform
import sys
import zipfile

from .protocol import emit


def main() -> None:
    archive = os.path.abspath(sys.argv[0])
    with zipfile.ZipFile(archive) as files:
        plan = json.loads(files.read("plan.json"))
    if sys.argv[1:2] == ["work"]:
        from .worker import work

        work(plan, sys.argv[2:])
        sys.stdout.flush()
        os._exit(0)  # Unloading the CUDA libraries takes time and tests nothing.
    if sys.argv[1:2] == ["confine"]:
        from .confinement import confine

        confine(plan["protect"], network=sys.argv[2] == "online")
        os.execvp(sys.argv[3], sys.argv[3:])
    visible = os.environ.get("NVIDIA_VISIBLE_DEVICES")
    emit(plan["token"], "begin", python=platform.python_version(), executable=sys.executable, visible_devices=visible)
    if plan["survey"]:
        from .survey import survey

        emit(plan["token"], "survey", **survey())
    else:
        from .supervisor import supervise

        supervise(plan, archive)
    emit(plan["token"], "end")
