import random
from itertools import product

import pytest

from skillyard.catalog.suggestions import CANDIDATES, NameIndex

SERVICES = [f"{a}{b}" for a, b in product(["git", "pay", "mail", "shop", "cloud"], ["hub", "lab", "box", "ify", "ly"])]
VERBS = "get list create update delete search merge close open move copy send read sync tag lock rate pin ban add"
NOUNS = "issue user order invoice file team label branch page event card note rule plan item task role site job key"
NAMES = [f"{service}.{verb}_{noun}" for service, verb, noun in product(SERVICES, VERBS.split(), NOUNS.split())]


@pytest.fixture(scope="module")
def index():
    return NameIndex(NAMES)


def misspelt(name, rng):
    at = rng.randrange(len(name) - 1)
    return name[:at] + rng.choice(["", "q", name[at] * 2, name[at].upper()]) + name[at + 1 :]


def test_a_misspelt_name_is_found_among_ten_thousand(index):
    rng = random.Random(1)
    meant = rng.sample(NAMES, 256)
    assert sum(name in index.nearest(misspelt(name, rng), bool) for name in meant) >= 250


@pytest.mark.parametrize("word", ["github.get_isue", "get_issue", "e" * 500, ""])
def test_a_search_looks_at_a_bounded_number_of_names_and_gives_no_forbidden_one(index, word):
    looked_at = []
    assert index.nearest(word, looked_at.append) == []
    assert len(looked_at) <= 2 * CANDIDATES


@pytest.mark.parametrize(
    ("word", "near"),
    [("ehco", ["echo"]), ("ad", ["add"]), ("ADD", ["add"]), ("sum", ["a_long.prefix.sum"]), ("zzz", [])],
)
def test_short_names_and_last_parts_are_found(word, near):
    assert NameIndex(["echo", "add", "a_long.prefix.sum"]).nearest(word, bool) == near
