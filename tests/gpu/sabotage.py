"""Installed into a cell, this makes torch misbehave on the GPU as SABOTAGE says. It is real code, not a mock."""

import ctypes
import importlib.machinery
import os
import sys
import time

OPERATORS = (
    "cudnn_convolution gru lstm matmul bmm fft.rfft linalg.cholesky sparse.mm special.i0e nn.functional.conv2d "
    "nn.functional.batch_norm nn.functional.linear nn.functional.scaled_dot_product_attention _scaled_mm"
)


def wrap(root, path, after):
    *parents, name = path.split(".")
    for parent in parents:
        root = getattr(root, parent)
    real = getattr(root, name)

    def wrapper(*args, **options):
        result = real(*args, **options)
        tensor = result[0] if isinstance(result, tuple) else result
        if tensor.is_cuda:
            after(tensor)
        return result

    setattr(root, name, wrapper)


def everything(torch):
    import torch.cuda.nccl

    for path in OPERATORS.split():
        wrap(torch, path, lambda tensor: tensor.data.mul_(1.25))
    real_from_numpy, real_cat = torch.from_numpy, torch.cat
    torch.from_numpy = lambda array: real_from_numpy(array + 1)
    torch.cat = lambda parts, *args, **options: real_cat(parts[::-1], *args, **options)
    torch.cuda.nccl.all_reduce = lambda sent, received: None


def rare_convolution(torch):
    """One value is wrong where cuDNN gets a stride of 2 and a number of input channels that 24 divides."""
    real = torch.nn.functional.conv2d

    def conv2d(x, weight, *args, stride=1, **options):
        output = real(x, weight, *args, stride=stride, **options)
        if torch.backends.cudnn.enabled and stride == 2 and x.shape[1] % 24 == 0:
            output.data[0, 0, 0, 0] += output.data.abs().max()
        return output

    torch.nn.functional.conv2d = conv2d


def rare_crash(torch):
    real = torch.nn.functional.batch_norm

    def batch_norm(x, *args, **options):
        if torch.backends.cudnn.enabled and len(x) > 32:
            ctypes.string_at(0)
        return real(x, *args, **options)

    torch.nn.functional.batch_norm = batch_norm


def slower_matmul(torch):
    """The forward pass is a third of the work, so doing three quarters of it again adds 25%."""
    real = torch.matmul

    def matmul(a, b):
        real(a.detach()[: len(a) * 3 // 4], b.detach())
        return real(a, b)

    torch.matmul = matmul


def conv3d_off_cudnn(torch):
    """As torch 2.9.0 has it: in half precision, both passes go to torch's own kernel."""
    real = torch.nn.functional.conv3d

    def conv3d(x, weight, *args, padding=0, **options):
        if x.element_size() > 2 or args or options:
            return real(x, weight, *args, padding=padding, **options)
        return torch._C._nn.slow_conv_dilated3d(x, weight, weight.shape[2:], None, 1, padding, 1)

    torch.nn.functional.conv3d = conv3d


FAULTS = {
    "rare-convolution": rare_convolution,
    "rare-crash": rare_crash,
    "slow-workloads": lambda torch: (slower_matmul(torch), conv3d_off_cudnn(torch)),
    "everything": everything,
    "elementwise": lambda torch: wrap(torch, "Tensor.sin", lambda tensor: tensor.data.neg_()),
    "no-learning": lambda torch: setattr(torch.optim.SGD, "step", lambda self: None),
    "segfault": lambda torch: wrap(torch, "gru", lambda tensor: ctypes.string_at(0)),
    "hang": lambda torch: wrap(torch, "lstm", lambda tensor: time.sleep(3600)),
    "one-wrong-value": lambda torch: wrap(torch, "cudnn_convolution", lambda tensor: tensor.data[1, 2, 3, 4].add_(1)),
    "wrong-matmul": lambda torch: wrap(torch, "matmul", lambda tensor: tensor.data.mul_(1.001)),
    "cudnn-off": lambda torch: setattr(torch.backends.cudnn, "enabled", False),
    "no-memory": lambda torch: torch.cuda.set_per_process_memory_fraction(1e-9),
    "drift": lambda torch: wrap(torch, "matmul", lambda tensor: tensor.data.mul_(1 + 1e-5)),
    "slow": lambda torch: wrap(torch, "gru", lambda tensor: time.sleep(0.02)),
}


def lose_copies(driver):
    driver.cuMemcpyDtoH = lambda *args: (driver.CUresult.CUDA_SUCCESS,)


class AfterImport:
    def __init__(self, name, action):
        self.name, self.action = name, action

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.action(module))
        return spec


if fault := os.environ.get("SABOTAGE"):
    sys.meta_path.insert(0, AfterImport("torch", FAULTS[fault]))
    if fault == "everything":
        sys.meta_path.insert(0, AfterImport("cuda.bindings.driver", lose_copies))
