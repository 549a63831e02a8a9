"""Stand-in wheels, a tiny stack that passes the probe's checks that need no GPU, and an index to serve them.

The stand-in torch misbehaves as FAKE_TORCH says, when it is imported:

    segfault, hang, flood (megabytes of output), fork (leaves a child that holds its output open), slow:SECONDS,
    lone-cublas (takes libcublasLt from the loader's path, as torch 2.10 does)

`hang` and `fork` add the ids of their lingering processes to the file that FAKE_TORCH_PIDS names, if it is set.
"""

import base64
import functools
import hashlib
import html
import json
import platform
import re
import shutil
import struct
import subprocess
import tempfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from tests.support.services import Unavailable
from validator.catalog.wheels import cudnn_releases
from validator.util import versions

ARCH = platform.machine()
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
TORCH_PINS = {"2.11.0": "9.19.0.56", "2.14.1": "9.24.0.43"}
CUDNNS = [v for v in cudnn_releases("13.0", "x86_64") if (9, 19) <= versions.parts(v)[:2] <= (9, 29)]
TOOLKITS = ("13.0.88", "13.1.80")
_TOOLKIT_EXTRAS = {"nvrtc": "nvrtc", "runtime": "cudart"}

_BLANK = 0x7A6B5C4D  # Stands for the version in a compiled library, so that one compilation serves them all.
_C = {
    "libtorch_cuda.so": "int fakeTorch(void) { return version; }",
    "libcublas.so.13": "int fakeCublas(void) { return version; }",
    "libcublasLt.so.13": "int fakeCublasLt(void) { return version; }",
    "libcudnn.so.9": """
        unsigned long cudnnGetVersion(void) { return version; }
        int cudnnGraphVersionCheck(void) { return 0; }
        int cudnnOpsVersionCheck(void) { return 0; }
    """,
    "libnvrtc.so.13": r"""
        static const char ptx[] = ".visible .entry axpy()\n";
        int nvrtcVersion(int *major, int *minor) { *major = version / 10000; *minor = version / 100 % 100; return 0; }
        int nvrtcGetNumSupportedArchs(int *count) { *count = 2; return 0; }
        int nvrtcGetSupportedArchs(int *archs) { archs[0] = 75; archs[1] = 90; return 0; }
        int nvrtcCreateProgram(const void **program) { *program = ptx; return 0; }
        int nvrtcCompileProgram(void) { return 0; }
        int nvrtcGetPTXSize(void *program, unsigned long *size) { *size = sizeof ptx; return 0; }
        int nvrtcGetPTX(void *program, volatile char *out) {
            for (unsigned i = 0; i < sizeof ptx; i++) out[i] = ptx[i];
            return 0;
        }
    """,
}

_TORCH = """
import ctypes, os, sys, time
from types import SimpleNamespace as _Names

def _linger():
    if os.environ.get("FAKE_TORCH_PIDS"):
        with open(os.environ["FAKE_TORCH_PIDS"], "a") as file:
            print(os.getpid(), file=file)
    time.sleep(600)
    os._exit(0)

_fault, _, _seconds = os.environ.get("FAKE_TORCH", "").partition(":")
if _fault == "segfault":
    ctypes.string_at(0)
elif _fault == "hang" or (_fault == "fork" and not os.fork()):
    _linger()
elif _fault == "slow":
    time.sleep(float(_seconds))
elif _fault == "flood":
    for _stream in (sys.stdout, sys.stderr):
        print(("noise " * 20 + "\\n") * 20_000, "x" * 3_000_000, file=_stream, flush=True)

_here = os.path.dirname(os.path.abspath(__file__))
ctypes.CDLL(os.path.join(_here, "lib", "libtorch_cuda.so"))
_blas = os.path.join(os.path.dirname(_here), "nvidia", "cu13", "lib", "libcublas%s.so.13")
if os.path.exists(_blas % ""):
    ctypes.CDLL("libcublasLt.so.13" if _fault == "lone-cublas" else _blas % "Lt")
    ctypes.CDLL(_blas % "")
try:  # As with a real RUNPATH, the loader's own path is the fallback.
    _cudnn = ctypes.CDLL(os.path.join(os.path.dirname(_here), "nvidia", "cudnn", "lib", "libcudnn.so.9"))
except OSError:
    try:
        _cudnn = ctypes.CDLL("libcudnn.so.9")
    except OSError as error:
        raise ImportError(str(error)) from None

def _loaded():
    number = _cudnn.cudnnGetVersion()
    return number // 10000, number // 100 % 100, number % 100

class Tensor:
    def __init__(self, array): self._array = array
    def __mul__(self, factor): return Tensor(self._array * factor)
    def to(self, device): return self
    def cpu(self): return self
    def numpy(self): return self._array

from_numpy = Tensor
version = _Names(cuda=_CUDA)
cuda = _Names(is_initialized=lambda: False, is_available=lambda: False)
backends = _Names(cudnn=_Names(is_available=lambda: True, version=_cudnn.cudnnGetVersion))
_C = _Names(
    _cuda_getArchFlags=lambda: "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
    _cudnn=_Names(getCompileVersion=lambda: _COMPILED, getRuntimeVersion=_loaded),
)
"""

_NUMPY = """
__version__ = "2.2.6"

class ndarray(list):
    def __mul__(self, factor): return ndarray(value * factor for value in self)
    def __eq__(self, other): return ndarray(a == b for a, b in zip(self, other))
    def all(self): return all(self)

def arange(length, dtype=None): return ndarray(range(length))
"""

_NVRTC_BINDINGS = """
import ctypes, re
from ctypes import byref, c_char_p, c_size_t, c_void_p

with open("/proc/self/maps") as _maps:
    _library = ctypes.CDLL(re.search(r"/.*/libnvrtc\\.so.*", _maps.read())[0])

class _Status(int):
    name = "NVRTC_ERROR"

def nvrtcCreateProgram(source, name, *headers):
    program = c_void_p()
    return _Status(_library.nvrtcCreateProgram(byref(program), source, name, 0, None, None)), program

def nvrtcCompileProgram(program, count, options):
    return (_Status(_library.nvrtcCompileProgram(program, count, (c_char_p * count)(*options))),)

def __getattr__(name):
    function = getattr(_library, name)
    def size(program):
        value = c_size_t()
        return _Status(function(program, byref(value))), value.value
    def fetch(program, buffer):
        return (_Status(function(program, (ctypes.c_char * len(buffer)).from_buffer(buffer))),)
    return size if name.endswith("Size") else fetch
"""


def wheel(folder, name, version, files=None, requires=(), tag="py3-none-any"):
    """Writes a valid wheel, the same bytes every time, and gives its path. `files` maps names to text or bytes."""
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    contents = {
        **(files or {}),
        f"{info}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {needed}" for needed in requires), ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    contents = {member: data.encode() if isinstance(data, str) else data for member, data in contents.items()}
    record = [
        f"{member},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}"
        for member, data in contents.items()
    ]
    contents[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    path = Path(folder, f"{stem}-{tag}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in contents.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


_BACKEND = """
import glob, os, shutil

def build_wheel(folder, *_, **__):
    for module in {imports!r}:
        __import__(module)
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))
"""


def source_archive(folder, name, version, files=None, requires=(), stated=None, build_requires=(), more=None):
    """Writes a source archive whose build gives a wheel with `files` and `requires`. Its PKG-INFO has `stated`."""
    stem = f"{name.replace('-', '_')}-{version}"
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, stem)
        wheel(project, name, version, files, requires)
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {text}" for text in stated or ())]
        system = f'requires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]'
        texts = {
            "PKG-INFO": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
            "pyproject.toml": f"[build-system]\n{system}\n",
            "backend.py": _BACKEND.format(imports=list(build_requires)),
        }
        for member, text in {**texts, **(more or {})}.items():
            (project / member).write_text(text)
        return Path(shutil.make_archive(str(Path(folder, stem)), "gztar", scratch, stem))


def linux_tag(python=None, arch=ARCH):
    abi = f"cp{python.replace('.', '')}" if python else None
    return f"{abi or 'py3'}-{abi or 'none'}-manylinux_2_28_{arch}"


@functools.cache
def _compiled(name):
    if not shutil.which("cc"):
        raise Unavailable("the stand-in libraries need a C compiler")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-s", f"-Wl,-soname,{name}"]
        source = f"static volatile int version = {_BLANK};\n{_C[name]}"
        subprocess.run([*command, "-o", f"{folder}/{name}", "-x", "c", "-"], input=source, text=True, check=True)
        return Path(folder, name).read_bytes()


def library(name, version):
    """A real shared object, one of those in _C."""
    major, minor, patch = (*versions.parts(version), 0)[:3]
    return _compiled(name).replace(struct.pack("i", _BLANK), struct.pack("i", major * 10000 + minor * 100 + patch))


def torch_wheels(folder, version, cudnn, pythons=PYTHONS):
    """A CUDA 13.0 build, unless `version` spells out another of that major."""
    release, _, build = version.partition("+")
    build = build or "cu130"
    facts = f"__version__ = '{release}+{build}'\n_CUDA = '{versions.cuda_of(build)}'\n"
    facts += f"_COMPILED = {versions.parts(cudnn)[:3]}\n"
    files = {"torch/__init__.py": facts + _TORCH, "torch/lib/libtorch_cuda.so": library("libtorch_cuda.so", release)}
    requires = [f"nvidia-cudnn-cu13=={cudnn}", f"nvidia-cuda-runtime=={versions.cuda_of(build)}.*"]
    return [wheel(folder, "torch", version, files, requires, linux_tag(python)) for python in pythons]


def stack(folder):
    """Fills `folder` with all that cells of CUDA 13.0 and 13.1, TORCH_PINS and CUDNNS need, and gives it back."""
    for version, cudnn in TORCH_PINS.items():
        torch_wheels(folder, version, cudnn)
    for version in CUDNNS:
        files = {"nvidia/cudnn/lib/libcudnn.so.9": library("libcudnn.so.9", version)}
        wheel(folder, "nvidia-cudnn-cu13", version, files, tag=linux_tag())
    for version in TOOLKITS:
        files = {"nvidia/cu13/lib/libnvrtc.so.13": library("libnvrtc.so.13", version)}
        wheel(folder, "nvidia-cuda-nvrtc", version, files, tag=linux_tag())
        wheel(folder, "nvidia-cuda-runtime", version, {"nvidia/cu13/include/cuda_runtime.h": ""}, tag=linux_tag())
        extras = [f'nvidia-cuda-{part}=={version} ; extra == "{extra}"' for part, extra in _TOOLKIT_EXTRAS.items()]
        wheel(folder, "cuda-toolkit", version, requires=extras)
    modules = {"__init__": "", "driver": "", "nvrtc": _NVRTC_BINDINGS}
    wheel(folder, "cuda-bindings", "13.0.3", {f"cuda/bindings/{name}.py": text for name, text in modules.items()})
    wheel(folder, "numpy", "2.2.6", {"numpy/__init__.py": _NUMPY})
    return Path(folder)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    status: int = 0
    sent: int = 0
    query: str = ""


@dataclass
class Fault:
    pattern: str
    status: int | None = None
    body: bytes = b""
    stall: float = 0
    cut: bool = False
    corrupt: bool = False
    whole_only: bool = False
    times: float = float("inf")


class Index:
    """A simple index on loopback. Folders are read at each request, so wheels may come and go.

        with Index(folder, {"whl/cu126": other}, login=("user", "secret")) as index:
            index.url               for index_url; index.login_url has the login in it
            index.torch_url         for torch_index_url
            index.fail(r"torch-.*whl$", status=503, times=2)

    Pages are at /simple/NAME/ and files at /simple/files/FILE, and likewise for each sub-index.
    """

    def __init__(self, folder=None, more=None, *, login=None, ranges=True, json_pages=True):
        self.folders = {"simple": folder} if folder else {}
        self.folders.update({prefix.strip("/"): path for prefix, path in (more or {}).items()})
        self.login, self.ranges, self.json_pages = login, ranges, json_pages
        self.requests, self.faults, self.yanked = [], [], set()
        self.counts_downloads = True
        self.closing, self._lock = threading.Event(), threading.Lock()

    def __enter__(self):
        self._answer_for(_Server(("127.0.0.1", 0), _Handler))
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer_for(self, server):
        self._server, server.index = server, self
        self.address = f"127.0.0.1:{server.server_port}"
        self.root = f"http://{self.address}"
        self.url, self.torch_url = f"{self.root}/simple", f"{self.root}/whl"

    @contextmanager
    def in_place_of(self, running):
        """Answers at the address of another index, so that the locks which were saved for that one apply."""
        before = running._server.index
        self._answer_for(running._server)
        try:
            yield self
        finally:
            self.closing.set()
            self._server.index = before

    @property
    def login_url(self):
        return self.url.replace("://", "://{}:{}@".format(*(quote(word, safe="") for word in self.login)))

    @property
    def bytes_served(self):
        return sum(request.sent for request in self.requests)

    @property
    def downloads(self):
        """The name of each wheel that was asked for whole, once for every time."""
        assert self.counts_downloads, "the store has wheels already; mark this test with empty_store"
        whole = [r for r in self.requests if r.method == "GET" and r.status == 200 and r.path.endswith(".whl")]
        return [request.path.rpartition("/")[2] for request in whole]

    def fail(self, pattern, **how):
        """For paths in which `pattern` is found, `times` times or always: answer `status` with `body`, or be silent
        for `stall` seconds first. `cut`, `corrupt` and `whole_only` leave range requests alone."""
        self.faults.append(Fault(pattern, **how))

    def _fault_for(self, request):
        whole = request.method == "GET" and "range" not in request.headers
        with self._lock:
            for fault in self.faults:
                if (
                    fault.times
                    and re.search(fault.pattern, request.path)
                    and (whole or not (fault.cut or fault.corrupt or fault.whole_only))
                ):
                    fault.times -= 1
                    return fault
        return Fault("")

    def answer(self, request):
        """The status, headers and body. A subclass may serve other things."""
        expected = self.login and "Basic " + base64.b64encode(":".join(self.login).encode()).decode()
        if expected and request.headers.get("authorization") != expected:
            return 401, {"WWW-Authenticate": 'Basic realm="tests"'}, b""
        for prefix, folder in self.folders.items():
            found = re.fullmatch(f"/{re.escape(prefix)}/(?:files/([^/]+)|([^/]+)/)", request.path)
            if found and found[1] and Path(folder, found[1]).is_file():
                return self._file(request, Path(folder, found[1]).read_bytes())
            if found and found[2] and (paths := sorted(Path(folder).glob(f"{found[2].replace('-', '_')}-*"))):
                return self._page(request, found[2], paths)
        return 404, {}, b"not found"

    def _file(self, request, data):
        headers = {"Content-Type": "application/octet-stream"} | ({"Accept-Ranges": "bytes"} if self.ranges else {})
        found = self.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))
        if not found:
            return 200, headers, data
        start = int(found[1]) if found[1] else max(0, len(data) - int(found[2]))
        part = data[start : int(found[2]) + 1 if found[1] and found[2] else None]
        return 206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part

    def _page(self, request, project, paths):
        files = [
            {
                "filename": path.name,
                "url": f"../files/{quote(path.name)}",
                "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
                "size": path.stat().st_size,
                "yanked": path.name in self.yanked,
            }
            for path in paths
        ]
        kind = "application/vnd.pypi.simple.v1+json"
        if self.json_pages and kind in request.headers.get("accept", ""):
            page = {"meta": {"api-version": "1.1"}, "name": project, "versions": [], "files": files}
            return 200, {"Content-Type": kind}, json.dumps(page).encode()
        links = "".join(
            f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}"{" data-yanked" * file["yanked"]}>'
            f"{html.escape(file['filename'])}</a>\n"
            for file in files
        )
        return 200, {"Content-Type": "text/html"}, f"<!DOCTYPE html><html><body>\n{links}</body></html>".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(urlsplit(self.path).path), headers, query=urlsplit(self.path).query)
        index.requests.append(request)
        fault = index._fault_for(request)
        if index.closing.wait(fault.stall):
            return
        canned = (fault.status, {"Content-Type": "text/html"}, fault.body)
        request.status, headers, body = canned if fault.status else index.answer(request)
        sent = body[: len(body) // 2] if fault.cut else body[:-1] + b"?" if fault.corrupt else body
        sent = b"" if self.command == "HEAD" else sent
        request.sent = len(sent)
        try:
            self.send_response(request.status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(sent)
        except ConnectionError:  # The client gave up.
            pass

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
