"""What the built-in facts lack is unknown, and is never called absent."""

import pytest

from validator import api


@pytest.mark.parametrize(
    "text",
    [
        "{cuda: 12.8.2, torch: '2.10'}",
        "{cuda: 12.9.2, torch: '2.8'}",
        "{cuda: 12.6, torch: nightly+cu126}",
        "{cuda: 11.7, torch: 1.13.1, python: 3.7}",
    ],
)
def test_a_cell_that_the_tables_do_not_describe_is_unverified(text):
    (cell,) = api.plan(api.parse_matrix(text), gpu="H100", driver="580", offline=True).cells
    assert cell.verdict == "unverified"
