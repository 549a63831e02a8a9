"""This machine's driver, GPUs, toolkit and disk."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace

from validator.catalog.compatibility import Driver
from validator.cause_ids import CauseId
from validator.commands.doctor.observations import Observation, trouble
from validator.diagnosis.facts import Facts
from validator.disk import home
from validator.launch.machine import Machine, hardware_present, survey_fault
from validator.probe import toolkit
from validator.probe.events import Survey
from validator.wording import size_text

ONE_CELL_BYTES = 8e9
A_MATRIX_BYTES = 25e9


def observe_driver(survey: Survey, machine: Machine, facts: Facts) -> Iterator[Observation]:
    if not survey.usable:
        if survey.gpus or hardware_present():
            fault = survey_fault(survey, "gpu-not-attached" if survey.driver else "driver-not-loaded")
            yield Observation("driver", "problem", fault.summary, fault.id, fault.fix)
        else:
            yield trouble("driver", "no-gpu", facts)
        return
    yield Observation("driver", "ok", f"{facts.driver}, which implements CUDA {facts.driver_cuda}")
    for device in machine.devices:
        detail = f"{device.name}, compute capability {device.compute_capability}, {size_text(device.memory_bytes or 0)}"
        seen = Observation(f"gpu {device.index}", "ok", detail)
        if device.busy and device.exclusive_mode:
            seen = trouble(seen.name, "gpu-busy-exclusive", facts)
        elif device.busy:
            fix = "wait for it, or pick another GPU with --gpus; timings taken now do not count"
            seen = replace(seen, status="warning", detail=f"{detail}; another process is using it", fix=fix)
        yield seen


def observe_nvcc(facts: Facts, machine: Machine) -> Observation:
    path = toolkit.find_nvcc()
    if not path:
        return Observation("nvcc", "ok", "none on PATH; cells need none")
    try:
        said = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = ""
    found = re.search(r"release (\d+\.\d+)", said)
    if not found:
        return Observation("nvcc", "warning", f"{path} does not tell its version", fix="reinstall that toolkit")
    driver = Driver.of(facts.driver, facts.driver_cuda, facts.wsl)
    too_old = driver.is_too_old_for(found[1])
    if too_old or driver.rejects_ptx_of(found[1]):
        cause: CauseId = "driver-too-old" if too_old else "ptx-unsupported-toolchain"
        capability = machine.devices[0].compute_capability if machine.devices else None
        seen = trouble("nvcc", cause, replace(facts, cuda=found[1], capability=capability))
        return replace(seen, status="warning", detail=f"{path}: {seen.detail}")
    return Observation(
        "nvcc", "ok", f"{found[1]} at {path}" + ("" if driver.cuda else "; there is no driver to compare with")
    )


def observe_disk(free: int, where: str) -> Observation:
    seen = Observation("disk", "ok", f"{size_text(free)} free for {where}")
    if free < A_MATRIX_BYTES:
        seen = trouble(
            "disk", "disk-full", Facts(), f"{seen.detail}; one torch needs about {size_text(ONE_CELL_BYTES)}"
        )
    return replace(seen, status="warning") if ONE_CELL_BYTES <= free < A_MATRIX_BYTES else seen


def observe_home_disk() -> Observation:
    nearest = next(folder for folder in (home(), *home().parents) if folder.exists())
    return observe_disk(shutil.disk_usage(nearest).free, str(home()))
