"""Read a rule. Its text is only ever parsed, never run.

rule       = "if" any "then" any | any
any        = all {"or" all}           all     = single {"and" single}
single     = "not" single | "(" rule ")" | sum comparison sum {comparison sum}
sum        = product {("+" | "-") product}
product    = factor {("*" | "/") factor}
factor     = number | 'level' | name | `name` | "old(" name ")" | "-" factor | "(" sum ")"
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from lightning_ncf.errors import InputError, listing
from lightning_ncf.recourse.rules import COMPARISONS, ROUNDING, Comparison, Junction, Rule, Term
from lightning_ncf.recourse.space import FeatureSpace

_MOST_CHARACTERS, _MOST_NESTING = 1000, 50
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(rf"""{_NUMBER}|\w+|`[^`]*`|'[^']*'|"[^"]*"|[<>=!]=|\S""")


@dataclass(frozen=True)
class _Sum:
    weights: dict[Term, float] = field(default_factory=dict)
    constant: float = 0.0

    def times(self, factor: float) -> "_Sum":
        return _Sum({t: w * factor for t, w in self.weights.items()}, self.constant * factor)

    def plus(self, other: "_Sum") -> "_Sum":
        added = {term: _add(self.weights.get(term, 0), w) for term, w in other.weights.items()}
        return _Sum(self.weights | added, _add(self.constant, other.constant))


def _add(first: float, second: float) -> float:
    return 0.0 if abs(first + second) < ROUNDING * abs(first) else first + second


def parse_rule(text: str, space: FeatureSpace) -> Rule:
    return _Parser(text, space).whole()


class _Parser:
    def __init__(self, text: str, space: FeatureSpace) -> None:
        self.text, self.space = text, space
        if len(text) > _MOST_CHARACTERS:
            self.fail(f"it is over {_MOST_CHARACTERS} characters long. Split it")
        self.tokens = _TOKEN.findall(text)
        if sum(token in ("(", "not", "-") for token in self.tokens) > _MOST_NESTING:
            self.fail(f"it has over {_MOST_NESTING} brackets and negations. Split it")

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"Cannot read the rule {self.text[:200]!r}: {problem}.")

    def take(self, *wanted: str) -> str | None:
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else None

    def expect(self, *wanted: str) -> str:
        found = repr(self.tokens[0]) if self.tokens else "the end"
        return self.take(*wanted) or self.fail(f"expected {' or '.join(wanted)}, not {found}")

    def whole(self) -> Rule:
        rule = self.rule()
        return self.fail(f"{self.tokens[0]!r} is left over") if self.tokens else rule

    def rule(self) -> Rule:
        if not self.take("if"):
            return self.any_of()
        condition = self.any_of()
        self.expect("then")
        return Junction((condition.negated(), self.any_of()), needs_all=False)

    def any_of(self) -> Rule:
        return self.joined("or", lambda: self.joined("and", self.single))

    def joined(self, word: str, part: Callable[[], Rule]) -> Rule:
        parts = [part()]
        while self.take(word):
            parts.append(part())
        return parts[0] if len(parts) == 1 else Junction(tuple(parts), word == "and")

    def single(self) -> Rule:
        if self.take("not"):
            return self.single().negated()
        if self.brackets_hold_a_rule():
            self.expect("(")
            rule = self.rule()
            self.expect(")")
            return rule
        left, sign, parts = self.side(), self.expect(*COMPARISONS), []
        while sign:
            right = self.side()
            parts.append(self.comparison(left, sign, right))
            left, sign = right, self.take(*COMPARISONS) or ""
        return parts[0] if len(parts) == 1 else Junction(tuple(parts), needs_all=True)

    def brackets_hold_a_rule(self) -> bool:
        depth = 0
        for token in self.tokens:
            depth += (token == "(") - (token == ")")
            if depth <= 0 or token in COMPARISONS:
                break
        return depth > 0

    def comparison(self, left: _Sum | str, sign: str, right: _Sum | str) -> Comparison:
        gap = self.resolved(left, right).plus(self.resolved(right, left).times(-1))
        if not gap.weights:
            self.fail("a comparison names no feature")
        if not all(map(math.isfinite, (gap.constant, *gap.weights.values()))):
            self.fail("a number is too large")
        for feature in (self.space.features[j] for j, _ in gap.weights):
            is_plain = all(abs(weight) == 1 for weight in gap.weights.values())
            is_alone = len({j for j, _ in gap.weights}) == 1
            if feature.levels and not (is_plain and is_alone):
                self.fail(f"compare {feature.name!r} only with a level or with its old value")
            if not feature.is_ordered and sign not in ("==", "!="):
                self.fail(f"{feature.name!r} has no order. Use == or !=, or declare it ordinal")
        return Comparison(gap.weights, gap.constant, sign)

    def resolved(self, side: _Sum | str, other: _Sum | str) -> _Sum:
        """Beside a levelled feature, a text or a number is one of its levels."""
        if isinstance(side, _Sum) and side.weights:
            return side
        named = [] if isinstance(other, str) else [self.space.features[j] for j, _ in other.weights]
        if named and named[0].levels:
            level = side if isinstance(side, str) else side.constant
            return _Sum(constant=named[0].position(level, f"the rule {self.text!r}"))
        return self.fail(f"{side!r} is no level here") if isinstance(side, str) else side

    def side(self) -> _Sum | str:
        if self.tokens and self.tokens[0][0] in "'\"" and len(self.tokens[0]) > 1:
            return self.tokens.pop(0)[1:-1]
        return self.take("true", "false", "True", "False") or self.sum()

    def sum(self) -> _Sum:
        total = self.product()
        while sign := self.take("+", "-"):
            total = total.plus(self.product().times(1 if sign == "+" else -1))
        return total

    def product(self) -> _Sum:
        total = self.factor()
        while sign := self.take("*", "/"):
            other = self.factor()
            if sign == "*" and not total.weights:
                total, other = other, total
            if other.weights:
                self.fail("it must be linear. Write a / b <= 2 as a <= 2 * b")
            if sign == "/" and not other.constant:
                self.fail("it divides by zero")
            total = total.times(other.constant if sign == "*" else 1 / other.constant)
        return total

    def factor(self) -> _Sum:
        if self.take("-"):
            return self.factor().times(-1)
        if self.take("("):
            inner = self.sum()
        elif self.tokens[:2] == ["old", "("]:
            del self.tokens[:2]
            inner = _Sum({(self.feature(), True): 1.0})
        elif self.tokens and re.fullmatch(_NUMBER, self.tokens[0]):
            return _Sum(constant=float(self.tokens.pop(0)))
        else:
            return _Sum({(self.feature(), False): 1.0})
        self.expect(")")
        return inner

    def feature(self) -> int:
        token = self.tokens.pop(0) if self.tokens else self.fail("it ends too early")
        name = token[1:-1] if token[0] == "`" else token
        if name not in self.space.names:
            self.fail(
                f"{name!r} is not a feature. Put `backticks` around a name with other signs, and "
                f"'quotes' around a level. The features are {listing(self.space.names)}"
            )
        return self.space.names.index(name)
