import numpy as np
import pytest

import sparsetik as st
from tests.reference import draw, error, tikhonov

A, b = draw(np.random.default_rng(0), (12, 6)), draw(np.random.default_rng(1), 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l0"}, "stand-in"),
        ({"penalty": "l3"}, "a penalty must be"),
        ({"penalty": None}, "a penalty must be"),
        ({"penalty": "tv"}, "Gradient"),
        ({"penalty": "tv", "gamma": np.eye(6)}, "Gradient"),
        ({"penalty": []}, "one or more"),
        ({"penalty": ["l1"]}, "one or more"),
        ({"penalty": [st.Term(None, -1, "l1")]}, "nonnegative"),
        ({"penalty": [st.Term(None, "best", "l1")]}, "must be one of"),
        ({"penalty": [st.Term(np.eye(5), 1, "l1")]}, "6 columns"),
        ({"penalty": [st.Term(None, 1, "l1")], "lam": 2}, "own λ"),
        ({"penalty": [st.Term(None, 1, "l1")], "noise": 2}, "noise= has no use"),
        ({"penalty": [st.Term(np.eye(6), 1, "l1")], "gamma": np.eye(6)}, "own gamma"),
        ({"penalty": [st.Term(None, "gcv"), st.Term()]}, "one rule"),
        ({"bounds": 0}, "pair"),
        ({"bounds": [(0, 1)] * 6}, "pair"),
        ({"bounds": (1, 0)}, "above the upper"),
        ({"bounds": (np.nan, None)}, "NaN"),
        ({"bounds": (None, -np.inf)}, "-inf"),
        ({"bounds": (1j, None)}, "real"),
        ({"bounds": (np.zeros(5), None)}, "lower bound has shape"),
        ({"bounds": (np.zeros((6, 2)), None)}, "2 columns"),
    ],
)
def test_bad_penalties_and_bounds_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        st.solve(A, b, **options)


def test_infinite_bounds_are_no_bounds():
    assert np.array_equal(st.solve(A, b, 0.5, bounds=(None, np.inf)).x, st.solve(A, b, 0.5).x)


def test_squared_terms_add_up():
    difference = np.diff(np.eye(6), axis=0)
    result = st.solve(A, b, penalty=[st.Term(None, 0.5), st.Term(difference, 2.0)])
    assert result.lam == (0.5, 2.0)
    assert error(result.x, tikhonov(A, b, 1.0, np.vstack([0.5 * np.eye(6), 2 * difference]))) < 1e-6
