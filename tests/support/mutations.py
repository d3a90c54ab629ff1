"""Valid messages, spoiled in a few places: these get further into a parser than noise does."""

import copy

from hypothesis import strategies as st

ODD_VALUES = [None, True, 0, -1, 2**63, 10**400, 1.5, float("inf"), float("nan"), "", "\0", "\ud800", "..", "x" * 9000, [], {}, [None], [[]], [{}]]  # fmt: skip
VALUES = st.sampled_from(ODD_VALUES) | st.recursive(
    st.integers() | st.text(max_size=5), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3
)
MISSING = object()


def places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


def changed(message, place, value):
    part = message = copy.deepcopy(message)
    for key in place[:-1]:
        part = part[key]
    if value is MISSING:
        del part[place[-1]]
    else:
        part[place[-1]] = value
    return message


@st.composite
def spoiled(draw, message):
    for _ in range(draw(st.integers(1, 2))):
        if found := list(places(message)):
            message = changed(message, draw(st.sampled_from(found)), draw(st.just(MISSING) | VALUES))
    return message


@st.composite
def spliced(draw, originals, pieces):
    """One of the originals, with some stretches of it replaced."""
    data = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from(pieces) | st.binary(max_size=4))
        data = data[:at] + piece + data[at + draw(st.sampled_from([0, 0, 1, 5, len(data)])) :]
    return data
