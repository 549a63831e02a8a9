"""As much of NVIDIA's driver as it takes to list GPUs. It computes nothing."""

import json
import subprocess
from uuid import UUID

_SOURCE = r"""
#include <stdlib.h>
#include <string.h>
static const struct { const char *name; int major, minor; } gpus[] = {GPUS};
/* CUDA_VISIBLE_DEVICES may name one GPU, by its index or by its UUID. */
static int chosen(void) {
    const char *value = getenv("CUDA_VISIBLE_DEVICES");
    return !value ? -1 : value[0] == 'G' ? value[4] - '1' : atoi(value);
}
int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuDeviceGetCount(int *count) { *count = chosen() < 0 ? sizeof gpus / sizeof *gpus : 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = chosen() < 0 ? index : chosen(); return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, gpus[device].name); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x11 * (device + 1), 16); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? gpus[device].major : which == 76 ? gpus[device].minor : 0;
    return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = 80ul << 30; return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 0; return 0; }
int nvmlSystemGetDriverVersion(char *version) { strcpy(version, VERSION); return 0; }
"""


def uuid(index):
    return f"GPU-{UUID(bytes=bytes([0x11 * (index + 1)]) * 16)}"


def stand_in(folder, gpus, version, cuda=13000):
    """Fills `folder` with libcuda and NVML, and gives it back. `gpus` has a name and a compute capability for each."""
    rows = ",".join(f"{{{json.dumps(name)},{capability.replace('.', ',')}}}" for name, capability in gpus)
    facts = [f"-DGPUS={rows}", f"-DCUDA={cuda}", f'-DVERSION="{version}"']
    folder.mkdir(exist_ok=True)
    for name in ("libcuda.so", "libnvidia-ml.so"):
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}.1", *facts, "-o", folder / f"{name}.{version}"]
        subprocess.run([*command, "-xc", "-"], input=_SOURCE, text=True, check=True)
        (folder / f"{name}.1").symlink_to(f"{name}.{version}")
    return folder
