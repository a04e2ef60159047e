"""The rule language: what it means, and that any text gives a rule or a plain refusal."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.rule_parser import parse_rule
from lightning_ncf.recourse.space import FeatureSpace

RNG = np.random.default_rng(0)
GRADES = pd.CategoricalDtype(["low", "mid", "top"], ordered=True)
NEW, OLD = (
    pd.DataFrame(
        {
            "a": RNG.integers(-4, 5, 200),
            "b": RNG.integers(-4, 5, 200),
            "größe in-cm": RNG.integers(0, 9, 200),
            "job": RNG.choice(["x", "y z", "or"], 200),
            "grade": pd.Series(RNG.choice(GRADES.categories, 200), dtype=GRADES),
            "flag": RNG.random(200) < 0.5,
        }
    )
    for _ in range(2)
)
SPACE = FeatureSpace.of(NEW, RecourseSettings())
VALUES = SPACE.values(NEW), SPACE.values(OLD)
FUZZ = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def holds(text):
    return (parse_rule(text, SPACE).breach(*VALUES, SPACE.span) == 0).tolist()


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("a <= 0.5 * b", NEW.a <= NEW.b / 2),
        ("-(a - 1) / 2 > b * 3", (1 - NEW.a) / 2 > 3 * NEW.b),
        ("-1 < a <= b", (NEW.a > -1) & (NEW.a <= NEW.b)),
        ("`größe in-cm` < old(`größe in-cm`)", NEW["größe in-cm"] < OLD["größe in-cm"]),
        ("job == 'y z' or not (a > 0 and b > 0)", (NEW.job == "y z") | (NEW.a <= 0) | (NEW.b <= 0)),
        ('job != "or" and flag == true', (NEW.job != "or") & NEW.flag),
        (
            "if grade > old(grade) then a >= old(a) + 2",
            (NEW.grade <= OLD.grade) | (NEW.a >= OLD.a + 2),
        ),
        ("'mid' <= grade", NEW.grade >= "mid"),
        ("0.1 * a + 0.2 * a == 0.3 * a + 0 * b", NEW.a == NEW.a),
    ],
)
def test_rules_mean_what_they_say(text, truth):
    assert holds(text) == truth.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a * b < 3", "must be linear"),
        ("a / 0 < 3", "divides by zero"),
        ("c < 3", "'c' is not a feature"),
        ("job < 'x'", "no order"),
        ("job == 'w'", "'w' .* is not a level of 'job'"),
        ("grade + a > 1", "level"),
        ("a = 3", "expected <"),
        ("a < 1e999", "too large"),
        ("1 < 2", "names no feature"),
        ("print(a) < 1", "'print' is not a feature"),
        ("(" * 400 + "a < 1" + ")" * 400, "brackets"),
        ("a < 1 " * 1000, "characters"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_rule(text, SPACE)


WORDS = "a b job grade flag old ( ) ( ) < <= > == != + - * / 0 2 .5 1e308 and or not if then"
PIECES = st.sampled_from([*WORDS.split(), "'x'", "'mid'", "`", "'", "true", "`größe in-cm`"])
SIDES = st.lists(PIECES, min_size=1, max_size=3).map(" ".join)
ATTEMPTS = st.tuples(SIDES, st.sampled_from(["<", "==", ">="]), SIDES).map(" ".join)


@FUZZ
@given(st.text() | st.lists(PIECES).map(" ".join) | ATTEMPTS)
def test_any_text_is_a_rule_or_is_refused(text):
    try:
        constraints = Constraints(SPACE, RecourseSettings.parse({"rules": [text]}))
    except InputError:
        return
    breach = constraints.breach(*VALUES)
    assert ((breach == 0) | (breach >= 1)).all()


SUMS = st.recursive(
    st.sampled_from(["a", "b", "old(a)"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-"), inner | st.integers(0, 5))
        | st.builds("{} * -{}".format, st.integers(0, 3), inner)
    ),
    max_leaves=3,
)
RULES = st.recursive(
    st.builds("{} {} {}".format, SUMS, st.sampled_from(["<", "<=", "==", "!=", ">"]), SUMS),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
        | st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
    ),
    max_leaves=4,
)


@settings(FUZZ, max_examples=80)
@given(RULES)
def test_rules_agree_with_python(text):
    code = compile(text.replace("old(a)", "c"), "rule", "eval")
    rows = zip(NEW.a, NEW.b, OLD.a, strict=True)
    assert holds(text) == [eval(code, dict(zip("abc", row, strict=True))) for row in rows]


def test_an_empty_cell_breaks_no_rule():
    new = VALUES[0].clone()
    new[:, 0] = torch.nan
    assert not parse_rule("a > 99", SPACE).breach(new, new, SPACE.span).any()
