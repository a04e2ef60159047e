"""YAML as a config needs it: plain data of a bounded size, with no key given twice."""

import re
from typing import Any

import yaml
from yaml.composer import ComposerError

from lightning_ncf.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 20

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would turn the levels no, 010, 12:30 and 2024-01-31 into False, 8, 750 and a date.
_STAYS_TEXT = re.compile(r"(?i:yes|no|on|off)|[-+]?0[\d_]+|.*:.*|\d{4}-\d\d?-\d.*", re.DOTALL)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {source} as YAML: {' '.join(str(error).split())}") from None


class _Loader(yaml.SafeLoader):
    _depth = _values = _characters = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and _STAYS_TEXT.fullmatch(value):
            return f"{_TAG}str"
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            raise _fault(event, "tags such as !!set are not read. Write plain values")
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _too_deep(event)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(node, self._depth + 1)
        else:
            self._count(node)
            _check(node)
        return node

    def _count(self, node: yaml.Node) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise _fault(
                node,
                f"with its aliases spelled out, it has over {MAX_VALUES:,} values or "
                f"{MAX_BYTES:,} characters. Shorten it, or give the graph as a file",
            )

    def _count_alias(self, node: yaml.Node, depth: int) -> None:
        """An alias costs as much as what it stands for, since validation copies it."""
        # A node with no end yet holds this very alias.
        if depth > MAX_DEPTH or node.end_mark is None:
            raise _too_deep(node)
        self._count(node)
        for entry in () if isinstance(node, yaml.ScalarNode) else node.value:
            for child in entry if isinstance(node, yaml.MappingNode) else (entry,):
                self._count_alias(child, depth + 1)


def _check(node: yaml.Node) -> None:
    if node.tag == f"{_TAG}int" and abs(int(node.value.replace("_", "")[:100], 0)) >= 2**63:
        raise _fault(node, "a whole number is 2^63 or more. Shorten it, or put it in quotes")
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise _fault(key, f"the key {key.value!r} is given twice. Join the two")
                seen.add(key.value)


def _too_deep(place: Any) -> ComposerError:
    return _fault(place, f"it is nested over {MAX_DEPTH} levels deep. Flatten it")


def _fault(place: Any, problem: str) -> ComposerError:
    return ComposerError(problem=f"on line {place.start_mark.line + 1}, {problem}.")
