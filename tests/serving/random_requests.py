"""Requests that are nearly right, with anything in any place."""

from hypothesis import strategies as st

_ODD = [
    "2024-01-31",
    "31 Feb 2024",
    "1e999",
    "$5",
    "1,5",
    "a|b",
    "a:1",
    "\ud800",
    "\0",
    "9" * 400,
    "0000-00-00",
    10**400,
]
_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(_ODD)
ANYTHING = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["b64", "a"]), inner, max_size=1),
    max_leaves=5,
)


def requests(fields):
    """Pairs of a route and a body, for a model that reads these fields."""
    names = st.sampled_from(list(fields))
    row = st.dictionaries(names, ANYTHING, max_size=2).map(lambda some: dict.fromkeys(fields) | some)
    rows = st.lists(row | st.dictionaries(names | st.text(max_size=9), ANYTHING, max_size=3), max_size=3)
    plain = st.fixed_dictionaries(
        {"rows": st.lists(row, min_size=1, max_size=3) | rows | ANYTHING}, optional={"top": _SCALARS}
    )
    inputs = st.fixed_dictionaries({name.replace(" ", "_"): ANYTHING for name in fields})
    tensors = st.fixed_dictionaries(
        {},
        optional={
            "signature_name": st.just("from_columns") | ANYTHING,
            "inputs": inputs | ANYTHING,
            "instances": st.lists(inputs | ANYTHING, max_size=2),
        },
    )
    return st.tuples(st.just("/predict"), plain) | st.tuples(st.just("/v1/models/job:predict"), tensors)
