"""An index that offers less than PyPI does, as nightly indexes and plain web servers do."""

import hashlib
import io
import json
import zipfile

from tests.support import fakes

ABILITIES = ("hashes", "sizes", "metadata", "ranges", "etags", "head")


class PlainIndex(fakes.Index):
    """It has only those of ABILITIES that are named."""

    def __init__(self, folder, *abilities):
        assert set(abilities) <= set(ABILITIES)
        super().__init__(folder, ranges="ranges" in abilities)
        self.abilities = abilities

    def answer(self, request):
        if request.method == "HEAD" and "head" not in self.abilities:
            return 405, {}, b""
        if request.path.endswith(".whl.metadata") and "metadata" in self.abilities:
            *_, data = super().answer(fakes.Request("GET", request.path.removesuffix(".metadata"), {}))
            with zipfile.ZipFile(io.BytesIO(data)) as wheel:
                return 200, {}, wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA")))
        return super().answer(request)

    def _file(self, request, data):
        status, headers, body = super()._file(request, data)
        etag = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'} if "etags" in self.abilities else {}
        return status, headers | etag, body

    def _page(self, request, project, paths):
        status, headers, body = super()._page(request, project, paths)
        page = json.loads(body)
        for file in page["files"]:
            file["core-metadata"] = "metadata" in self.abilities
            file["hashes"] = file["hashes"] if "hashes" in self.abilities else {}
            file["size"] = file["size"] if "sizes" in self.abilities else None
        return status, headers, json.dumps(page).encode()
