"""A file that is read by range requests gives the same bytes as on disk, and a long read takes few requests."""

import io
import random

import pytest

from tests.support import fakes
from validator.sources.remote_files import RangeReader
from validator.sources.site_settings import Sources

NAME = "demo-1-py3-none-any.whl"
DATA = random.Random(1).randbytes(12_000_000)


@pytest.fixture
def index(tmp_path):
    (tmp_path / NAME).write_bytes(DATA)
    with fakes.Index(tmp_path) as serving:
        yield serving


def reader(index):
    return RangeReader(Sources(index=index.url), f"{index.url}/files/{NAME}", len(DATA))


def test_any_order_of_seeks_and_reads_gives_the_files_bytes(index):
    remote, local, choose = reader(index), io.BytesIO(DATA), random.Random(2).choice
    moves = [(0, io.SEEK_CUR), (9, io.SEEK_CUR), (-22, io.SEEK_END), (-70_000, io.SEEK_END), (0, 0), (5_000_000, 0)]
    for _ in range(80):
        move, size = choose(moves), choose([0, 1, 30, 65_536, 200_000, 1_500_000])
        assert remote.seek(*move) == local.seek(*move)
        assert remote.read(size) == local.read(size)
        local.seek(min(local.tell(), len(DATA)))


def test_reading_straight_on_takes_three_requests_and_fetches_each_byte_once(index):
    remote = reader(index)
    assert b"".join(iter(lambda: remote.read(100_000), b"")) == DATA
    assert (len(index.requests), index.bytes_served) == (3, len(DATA))
