"""Finding, fetching and installing wheels and Pythons."""

from validator.judging.causes.messages import UNREACHABLE
from validator.judging.causes.model import Cause, certain, likely, possible
from validator.util.cause_ids import CauseId

_FETCH = r"failed to (?:fetch|download) (?:and build)? :? `? (?:https?:|[\w.-]{1,60} (?:==|@))"
_REQUEST = (_FETCH, "could not fetch url", "could not install packages due to")
_APT_FAILED = ("unable to locate package", "unable to fetch some archives", "has no installation candidate")
_LOOKS_ABSENT: tuple[CauseId, ...] = ("no-matching-wheel", "dependency-conflict")

CAUSES = (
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
                *(rf"{request} .{{0,600}} {UNREACHABLE}" for request in _REQUEST),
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
