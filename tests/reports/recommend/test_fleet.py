"""The answer for a fleet, held against a search through every possibility."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from validator.model import CellResult, Report
from validator.reports import fleet

DRIVERS = ["550", "570", "580"]
ORDER = ["fail", "unverified", "limited", "pass"]


@st.composite
def fleets(draw):
    """For each cell and host, the verdict today and then on each newer driver, which is never worse."""
    hosts, cells = draw(st.integers(2, 5)), draw(st.integers(1, 6))
    course = st.lists(st.integers(0, 3), min_size=4, max_size=4).map(sorted)
    return {f"cell{c}": {f"host{h}": draw(course) for h in range(hosts)} for c in range(cells)}


def answer_for(table):
    records = [
        CellResult(id=cell, host=host, verdict=ORDER[levels[0]], predicted=True)
        for cell, hosts in table.items()
        for host, levels in hosts.items()
    ]

    def verdict_on(record, driver):
        return ORDER[table[record.id][record.host][1 + DRIVERS.index(driver)]]

    return fleet.answer(Report(cells=records), lambda _: DRIVERS, verdict_on)


@given(fleets())
def test_no_fewer_images_would_serve_the_fleet(table):
    answer, hosts = answer_for(table), list(table["cell0"])
    assert answer.suits_all == any(all(levels[0] >= 2 for levels in row.values()) for row in table.values())

    def reached(cells):
        best = [max((table[cell][host][0] for cell in cells), default=0) for host in hosts]
        return [min(level, 3 if answer.suits_all else 2) for level in best]

    chosen = [choice.cell for choice in answer.fewest_images or filter(None, [answer.best])]
    assert reached(chosen) == reached(table)
    assert not chosen or all(
        reached(fewer) != reached(table) for fewer in itertools.combinations(table, len(chosen) - 1)
    )
    assert answer.unserved == [host for host, level in zip(hosts, reached(table), strict=True) if not level]
    if answer.fewest_images:
        served = [host for image in answer.fewest_images for host in image.verdicts]
        assert sorted(served + answer.unserved) == hosts


@given(fleets())
def test_no_smaller_upgrade_would_do(table):
    answer = answer_for(table)
    worst = max(min(levels[0] for levels in row.values()) for row in table.values())

    def costs(goal):
        for row in table.values():
            if all(levels[-1] >= goal for levels in row.values()):
                steps = [next(step for step, level in enumerate(levels) if level >= goal) for levels in row.values()]
                yield sum(map(bool, steps)), max(steps)

    goal = next((goal for goal in {0: (2, 1), 1: (2,), 2: (3,), 3: ()}[worst] if any(costs(goal))), None)
    assert bool(answer.upgrade) == bool(goal)
    if goal:
        steps = {move.host: 1 + DRIVERS.index(move.driver) for move in answer.upgrade.moves}
        assert (len(steps), max(steps.values())) == min(costs(goal))
        after = {host: ORDER[levels[steps.get(host, 0)]] for host, levels in table[answer.upgrade.cell].items()}
        assert answer.upgrade.verdicts == after
        assert min(map(ORDER.index, after.values())) >= goal
