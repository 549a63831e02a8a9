"""An image in a real engine, held against what that engine itself makes of the layers."""

import gzip
import io
import secrets
import tarfile

import pytest

from tests.support.layered import PROGRAM, TRICKY, TRICKY_MARKS, Blobs, marked, marks
from validator.backends.docker import transfers
from validator.binaries import trees
from validator.commands.image_reading import read_image, read_saved
from validator.sources.site_settings import Sources
from validator.util.errors import UsageError
from validator.util.tasks import Task

pytestmark = pytest.mark.engine


@pytest.fixture
def pulled(session_engine, registry, monkeypatch):
    client, name = session_engine[0], f"{registry}/test/{secrets.token_hex(4)}:1"
    for variable, value in session_engine[1].items():
        monkeypatch.setenv(variable, value)

    def pull(blobs, image, **options):
        client.images.pull(blobs.push(name, image), **options)
        return name

    yield pull
    for image in client.images.list(name):
        image.remove(force=True)


def test_the_files_are_those_that_a_container_sees(pulled, session_engine, monkeypatch):
    client, blobs = session_engine[0], Blobs()
    image = blobs.image(*TRICKY, config={"Env": ["A=1"]})
    name = pulled(blobs, image)
    found = read_image(name, Sources(), Task())
    assert (found.image.origin, found.image.digest) == ("engine", image["digest"])
    assert found.image.configuration.env == {"A": "1"}
    assert client.containers.list(all=True, filters={"ancestor": name}) == []

    container = client.containers.create(name, ["/never-run"])
    with tarfile.open(fileobj=io.BytesIO(b"".join(container.export()))) as exported:
        members = [m for m in exported if not trees.is_left_out(f"/{m.name}") and m.name != "etc/mtab"]
        files = {f"/{m.name}": exported.extractfile(m).read() for m in members if m.isfile() or m.islnk()}
    container.remove()
    seen = {path: len(data) - len(PROGRAM) for path, data in files.items() if data.startswith(PROGRAM)}
    assert marks(found.listing) == seen == TRICKY_MARKS
    assert dict(found.listing.links) == {f"/{m.name}": m.linkname for m in members if m.issym()}

    monkeypatch.setattr(transfers, "_saved", lambda *_: pytest.fail("the image was read again"))
    assert read_image(name, Sources(), Task()) == found


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_what_the_engine_saves_can_be_read(pulled, session_engine, tmp_path, pack):
    blobs = Blobs()
    name = pulled(blobs, blobs.image(*TRICKY, compression="zstd"))
    (tmp_path / "saved").write_bytes(pack(b"".join(session_engine[0].api.get_image(name))))
    assert [marks(found.listing) for found in read_saved(tmp_path / "saved", Task())] == [TRICKY_MARKS]


def test_the_registry_supplies_what_the_engine_lacks_and_nothing_is_pulled(pulled, session_engine):
    blobs = Blobs()
    index = blobs.index(blobs.image({"a.so": marked(1)}), blobs.image({"a.so": marked(2)}, arch="arm64"))
    name = pulled(blobs, index, platform="linux/arm64")
    other = blobs.push(f"{name}0", index)

    def read(image, arch):
        found = read_image(image, Sources(), Task(), arch)
        return found.image.origin, marks(found.listing)["/a.so"]

    assert [read(name, "aarch64"), read(name, "x86_64")] == [("engine", 2), ("registry", 1)]
    assert (read(other, None), session_engine[0].images.list(other)) == (("registry", 1), [])
    with pytest.raises(UsageError, match=r"the Docker engine does not have it, and .* has no such image"):
        read(f"{name}-absent", None)
