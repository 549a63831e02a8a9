"""A page that is remembered in its parsed form never hides what the index offers now."""

import pytest

from tests.support import fakes
from validator.sources import indexes
from validator.sources.indexes import Indexes
from validator.sources.site_settings import Sources
from validator.util.disk import home


def offered(index):
    return Indexes(Sources(index=index.url)).main("demo")


@pytest.mark.parametrize("json_pages", [True, False])
def test_an_unchanged_page_is_parsed_once_and_gives_the_same_wheels(tmp_path, monkeypatch, json_pages):
    fakes.wheel(tmp_path, "demo", "1.0")
    with fakes.Index(tmp_path, json_pages=json_pages) as index:
        first = offered(index)
        monkeypatch.delattr(indexes, "parse")
        assert offered(index) == first
    assert [(str(wheel.version), len(wheel.sha256), wheel.listed) for wheel in first] == [("1.0", 64, True)]


def test_a_new_release_and_a_damaged_copy_are_both_seen(tmp_path):
    fakes.wheel(tmp_path, "demo", "1.0")
    with fakes.Index(tmp_path) as index:
        offered(index)
        fakes.wheel(tmp_path, "demo", "2.0")
        assert [str(wheel.version) for wheel in offered(index)] == ["1.0", "2.0"]
        (copy,) = home().glob("cache/locks/pages/*")
        copy.write_bytes(copy.read_bytes()[:50])
        assert len(offered(index)) == 2
