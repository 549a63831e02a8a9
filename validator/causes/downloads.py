"""Downloads and installs.

An image, a wheel or a Python cannot be found, fetched or installed.
"""

from . import messages
from .model import Cause, certain, likely, possible

_NO_ACCESS = ("pull access denied", "requested access to the resource is denied")
_FETCH = r"failed to (?:fetch|download) (?:and build)? :? `? (?:https?:|[\w.-]{1,60} (?:==|@))"
_REQUEST = (_FETCH, "could not fetch url", "could not install packages due to")
_APT_FAILED = ("unable to locate package", "unable to fetch some archives", "has no installation candidate")
_LOOKS_ABSENT = ("no-matching-wheel", "dependency-conflict")

CAUSES = (
    Cause(
        "image-tag-not-found",
        "infrastructure",
        summary="the registry has no such image: the tag never existed, or was deleted",
        fix="pick a tag that the registry lists; nvidia/cuda tags have three numbers, as in 12.8.1-runtime-ubuntu24.04",
        signs=(
            certain(
                "manifest[_ ]?unknown",
                "manifest for .{1,250} not found",
                "no matching manifest for",
                "no match for platform in manifest",
                r"failed to resolve (?:source metadata for|reference|image) .{1,400}: not found",
                r"docker\.io/[\w./-]{1,120}:[\w.-]{1,128}: not found",
                r"nvcr\.io/[\w./-]{1,120}:[\w.-]{1,128}: not found",
                r"tag [\w.-]{1,128} not found in repository",
                r"error: image [\w./:-]{1,200} not found",
                "code = notfound desc = failed to pull",
                "no image found in (?:manifest list|image index) for architecture",
                "requested image not found",
            ),
            likely("no such image:", r"failed to solve: [\w./-]{1,120}:[\w.-]{1,128}: not found"),
            possible(*_NO_ACCESS, r"error \[[\w-]{0,40} internal\] load metadata for", "errimagepull"),
        ),
    ),
    Cause(
        "registry-rate-limit",
        "infrastructure",
        summary="the registry's pull quota is used up",
        fix="run `docker login`, wait for the quota to renew, or point base_image at a mirror",
        signs=(
            certain(
                "reached your (?:unauthenticated)? pull rate limit",
                "increase the limit by authenticating",
                "toomanyrequests: (?:you|rate|retry|too|data)",
                "error response from daemon: toomanyrequests",
                r"reading manifest .{1,250} toomanyrequests",
            ),
            certain(*(rf"{request} .{{0,400}} too many requests" for request in messages.REGISTRY_REQUEST)),
        ),
        explains=("index-rate-limit", "image-tag-not-found"),
    ),
    Cause(
        "registry-auth-failed",
        "infrastructure",
        summary="the registry refused access: the credentials are missing or wrong, or there is no such repository",
        fix="check the image's name, and run `docker login` for its registry",
        signs=(
            certain(
                "unauthorized: (?:authentication required|incorrect username)",
                "no basic auth credentials",
                "error getting credentials - err",
            ),
            likely(
                *_NO_ACCESS,
                *(
                    rf"{request} .{{0,400}} (?:unauthorized|403 forbidden|denied: )"
                    for request in messages.REGISTRY_REQUEST
                ),
            ),
        ),
    ),
    Cause(
        "registry-unreachable",
        "infrastructure",
        summary="the engine cannot reach the image registry",
        fix="check the engine's own DNS, proxy and CA settings, or point base_image at a mirror",
        signs=(certain(*(rf"{request} .{{0,400}} {messages.UNREACHABLE}" for request in messages.REGISTRY_REQUEST)),),
    ),
    Cause(
        "no-matching-wheel",
        "combination",
        summary=(
            "the index has no wheel of this release for this CUDA build, Python {python} and platform",
            "the index has no wheel of this release for this CUDA build, Python and platform",
        ),
        fix="pick a release, a CUDA build and a Python that were published together; `validator plan` checks them",
        signs=(
            likely(
                "could not find a version that satisfies the requirement",
                "no matching distribution found for",
                "is not a supported wheel on this platform",
                "because there (?:is no version|are no versions) of",
                "ha(?:s|ve) no wheels with a matching",
                "no wheels are available with a matching",
                "doesn't have a source distribution or wheel for the current platform",
                "was not found in the (?:package registry|provided package locations)",
                "unable to find installation candidates for",
                "only has wheels (?:for|with) the following",
                "packagesnotfounderror: the following packages are not available",
                "resolvepackagenotfound:",
                "candidatenotfound.{0,3} (?:unable to find|no candidate)",
                "requires a different python:",
                r"python version \([^)]{1,30}\) does not satisfy python",
                r"because only [\w.\[\]{}<>=!,+'-]{1,200} (?:is|are) available and you require",
            ),
        ),
        explains=("dependency-conflict",),
    ),
    Cause(
        "dependency-conflict",
        "combination",
        summary="the requested packages need versions of a dependency that exclude each other",
        fix="loosen or drop one of the pins that the resolver's message names",
        signs=(
            likely(
                "resolutionimpossible",
                "package versions have conflicting dependencies",
                "no solution found when resolving",
                "requirements are unsatisfiable",
                "version solving failed",
                "unsatisfiableerror: (?:the following specifications|encountered problems)",
                "could not solve for environment specs",
            ),
        ),
    ),
    Cause(
        "pip-externally-managed",
        "image",
        summary="the system's Python refuses installs by pip (PEP 668), as on Ubuntu 24.04",
        fix="install into a virtual environment: `python3 -m venv /opt/venv`, with /opt/venv/bin first on PATH",
        signs=(
            certain(
                "error: externally-managed-environment",
                "this environment is externally managed",
                "at the risk of breaking your python installation or os, by passing",
                "the interpreter at .{1,200} is externally managed",
            ),
        ),
    ),
    Cause(
        "index-unreachable",
        "infrastructure",
        summary="a package index cannot be reached",
        fix="check the network, the proxy and the CA bundle, or set a mirror or a folder of wheels",
        signs=(
            certain(
                *(rf"{request} .{{0,600}} {messages.UNREACHABLE}" for request in _REQUEST),
                r"retrying \(retry\(total=0, .{0,80} after connection broken by",
                r"pip\._vendor\.urllib3\.exceptions\.readtimeouterror",
                "failed to download distribution due to network timeout",
                without=("some index files failed to download",),
            ),
            likely("after connection broken by", beside=("no matching distribution", "could not find a version")),
            likely(
                "temporary failure resolving '",
                "could not resolve '",
                "could not connect to .{1,80}:(?:80|443)",
                beside=_APT_FAILED,
            ),
            likely("packages were unavailable because the network was disabled"),
            possible("temporary failure resolving '", "error sending request for url"),
        ),
        explains=_LOOKS_ABSENT,
    ),
    Cause(
        "index-auth-failed",
        "infrastructure",
        summary="a package index refused access",
        fix="give the index valid credentials, in its URL or in ~/.netrc",
        signs=(
            certain(
                "lack of valid authentication credentials",
                r"an index .{0,250} returned a 403 forbidden",
                "401 error, credentials not correct for",
                "http error 40[13] while getting",
                *(
                    rf"{request} .{{0,600}} (?:401 unauthorized|403 forbidden|40[13] client error)"
                    for request in _REQUEST
                ),
            ),
        ),
        explains=(*_LOOKS_ABSENT, "index-unreachable"),
    ),
    Cause(
        "index-rate-limit",
        "infrastructure",
        summary="a package index is refusing requests because there were too many",
        fix="wait and run again with fewer --jobs, or set a mirror",
        signs=(
            certain(
                "http error 429 while getting",
                *(rf"{request} .{{0,600}} (?:too many requests|too many 429 error)" for request in _REQUEST),
            ),
        ),
        explains=(*_LOOKS_ABSENT, "index-unreachable"),
    ),
    Cause(
        "mirror-incomplete",
        "infrastructure",
        summary="the mirror lacks a file that is known to exist",
        fix="sync the mirror or add the wheel to the folder of wheels, or use the upstream index",
        signs=(likely("http error 404 while getting", rf"{_FETCH} .{{0,600}} \(404 not found\)"),),
    ),
    Cause(
        "download-corrupt",
        "infrastructure",
        summary="a download is cut short or does not match its hash",
        fix="run again; if it recurs, clear that file from the proxy's or the mirror's cache",
        signs=(
            certain(
                "do not match the hashes from the requirements file",
                "hash mismatch for",
                "hash sum mismatch",
                "filesystem layer verification failed",
                "unexpected commit digest",
            ),
            likely(
                r"wheel '[\w.-]{1,80}' located at .{1,300} is invalid",
                "failed to (?:extract archive|unzip wheel|read from zip file)",
                "has an invalid package format",
                r"\.whl .{0,200} (?:invalid zip|not a zip file|bad crc)",
            ),
        ),
        explains=("dependency-conflict",),
    ),
    Cause(
        "python-unavailable",
        "infrastructure",
        summary=("Python {python} cannot be found or fetched", "the requested Python cannot be found or fetched"),
        fix="pick the Python that the base system ships, or set a mirror for Python downloads",
        signs=(
            certain(
                "no interpreter found for",
                "no download found for request",
                "failed to (?:download|install) .{0,200} cpython-\\d",
            ),
        ),
        explains=("index-unreachable", "mirror-incomplete", "index-auth-failed"),
    ),
    Cause(
        "install-failed",
        "infrastructure",
        summary="the installer failed",
        fix="read the installer's output in the log; `validator clean` discards a damaged store",
        signs=(possible("error: failed to (?:install|prepare distributions)", "could not install packages due to"),),
        catch_all=True,
    ),
)
