"""An image cannot be pulled from its registry."""

from validator.judging.causes.messages import REGISTRY_REQUEST, UNREACHABLE
from validator.judging.causes.model import Cause, certain, likely, possible

_NO_ACCESS = ("pull access denied", "requested access to the resource is denied")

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
            certain(*(rf"{request} .{{0,400}} too many requests" for request in REGISTRY_REQUEST)),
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
                *(rf"{request} .{{0,400}} (?:unauthorized|403 forbidden|denied: )" for request in REGISTRY_REQUEST),
            ),
        ),
    ),
    Cause(
        "registry-unreachable",
        "infrastructure",
        summary="the engine cannot reach the image registry",
        fix="check the engine's own DNS, proxy and CA settings, or point base_image at a mirror",
        signs=(certain(*(rf"{request} .{{0,400}} {UNREACHABLE}" for request in REGISTRY_REQUEST)),),
    ),
)
