"""Grouping and pairing things by a key."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Returns the items by their key. The groups, and the items in each, keep their order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def paired(
    old: Sequence[T], new: Sequence[T], keys: Iterable[Callable[[T], Hashable]]
) -> tuple[list[tuple[T, T]], list[T], list[T]]:
    """Pairs old items with new ones by the first key, those that are left by the second key, and so on.

    Returns the pairs in the order of the new items, the old items that are left, and the new ones that are left.
    """
    partners: dict[int, T] = {}
    for key in keys:
        taken = set(map(id, partners.values()))
        waiting = grouped((item for item in old if id(item) not in taken), key)
        for item in new:
            if id(item) not in partners and (alike := waiting.get(key(item))):
                partners[id(item)] = alike.pop(0)
    taken = set(map(id, partners.values()))
    pairs = [(partners[id(item)], item) for item in new if id(item) in partners]
    return pairs, [item for item in old if id(item) not in taken], [item for item in new if id(item) not in partners]
