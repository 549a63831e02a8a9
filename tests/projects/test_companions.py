"""The releases of torchvision and torchaudio that go with a torch."""

import pytest
from packaging.requirements import Requirement

from tests.support import fakes
from validator.libraries import companions
from validator.matrix.model import Cell, Site
from validator.projects import dockerfile_cells
from validator.sources import site_settings
from validator.sources.indexes import Indexes
from validator.util.versions import parts

PAIRS = [
    ("1.12.1", "0.13.1", "0.12.1"),
    ("2.0.1", "0.15.2", "2.0.2"),
    ("2.7.0", "0.22.0", "2.7.0"),
    ("2.7.1", "0.22.1", "2.7.1"),
    ("2.12.1", "0.27.1", "2.11.1"),
    ("2.15.0", "0.29.2", "2.11.1"),
]


@pytest.mark.parametrize(("torch", "vision", "audio"), PAIRS)
def test_every_answer_agrees_with_the_published_pairs(torch, vision, audio):
    for name, release in (("torchvision", vision), ("torchaudio", audio)):
        assert companions.release(name, parts(torch)) == release
        for text in (companions.requirement(name, parts(torch)), companions.constraint(name, parts(torch))):
            assert [Requirement(text).specifier.contains(v) for v in (release, "0.1", "3.0")] == [True, False, False]
    assert companions.torch_of("torchvision", parts(vision)) == (None if torch == "2.15.0" else torch)


def test_a_dockerfile_gets_the_releases_that_the_index_has(tmp_path):
    for name, versions in (("torchvision", "0.28.0 0.29.7 0.31.0"), ("torchaudio", "2.10.0 2.11.4 2.11.5rc1")):
        for version in versions.split():
            fakes.wheel(tmp_path, name, version)
    with fakes.Index(tmp_path) as index:
        indexes = Indexes(site_settings.prepare(Site(index_url=index.url)))
        values = dockerfile_cells.goal_of(Cell(torch="2.15.0"), None, "x86_64", indexes).placeholders
    assert (values["torchvision"], values["torchaudio"]) == ("0.29.7", "2.11.4")
