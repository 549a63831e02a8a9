"""Names the cause when an index or a registry refuses a request, or does not answer."""

from typing import Literal
from urllib.parse import urlsplit

from validator.cause_ids import CauseId
from validator.errors import CellProblem

Service = Literal["index", "registry"]
_REFUSED: dict[Service, CauseId] = {"index": "index-auth-failed", "registry": "registry-auth-failed"}
_RATE_LIMITED: dict[Service, CauseId] = {"index": "index-rate-limit", "registry": "registry-rate-limit"}
_UNREACHABLE: dict[Service, CauseId] = {"index": "index-unreachable", "registry": "registry-unreachable"}


def http_problem(kind: Service, url: str, status: int) -> CellProblem:
    causes = _REFUSED if status in (401, 403, 407) else _RATE_LIMITED if status == 429 else _UNREACHABLE
    return CellProblem(causes[kind], f"{url} answered HTTP {status}")


def network_problem(kind: Service, url: str, error: Exception) -> CellProblem:
    reasons = {
        "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted; set ca_bundle",
        "ProxyError": "the proxy refused",
        "NameResolution": "its name does not resolve",
        "refused": "connection refused",
        "timed out": "timed out",
    }
    reason = next((text for sign, text in reasons.items() if sign in repr(error)), type(error).__name__)
    return CellProblem(_UNREACHABLE[kind], f"{urlsplit(url).netloc} did not answer: {reason}")
