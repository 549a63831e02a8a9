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
def test_an_unchanged_page_gives_the_same_wheels_and_its_html_is_parsed_once(tmp_path, monkeypatch, json_pages):
    fakes.wheel(tmp_path, "demo", "1.0")
    with fakes.Index(tmp_path, json_pages=json_pages) as index:
        first = offered(index)
        monkeypatch.delattr(indexes, "_links_in_html")
        assert offered(index) == first
    assert [(str(wheel.version), len(wheel.sha256), wheel.listed) for wheel in first] == [("1.0", 64, True)]


def test_a_new_release_and_a_damaged_copy_are_both_seen(tmp_path):
    fakes.wheel(tmp_path, "demo", "1.0")
    with fakes.Index(tmp_path, json_pages=False) as index:
        offered(index)
        fakes.wheel(tmp_path, "demo", "2.0")
        assert [str(wheel.version) for wheel in offered(index)] == ["1.0", "2.0"]
        (copy,) = home().glob("cache/locks/pages/*")
        copy.write_bytes(copy.read_bytes()[:50])
        assert len(offered(index)) == 2


@pytest.mark.parametrize("json_pages", [True, False])
def test_wheels_for_other_systems_are_left_out_unless_a_release_has_no_other(tmp_path, json_pages):
    kept = ["demo-1.0-cp312-cp312-manylinux_2_28_aarch64.whl", "demo-2.0-cp312-cp312-win_amd64.whl"]
    foreign = ["cp312-cp312-macosx_11_0_arm64", "cp312-cp312-musllinux_1_2_x86_64", "pp310-pypy310_pp73-linux_x86_64"]
    for name in [*kept, *(f"demo-1.0-{tag}.whl" for tag in foreign)]:
        (tmp_path / name).write_bytes(b"")
    with fakes.Index(tmp_path, json_pages=json_pages) as index:
        assert [indexes.filename(wheel.url) for wheel in offered(index)] == kept
