"""What every config section has in common."""

import difflib
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lightning_ncf.errors import InputError

Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel):
    """Frozen, and strict about its keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def parse(cls, raw: Any, source: str = "the settings") -> Self:
        """Validate, and report what is wrong as one message that names each key."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            problems = {_key(each): _explain(each, cls) for each in error.errors()[:5]}
            raise InputError(f"In {source}: {' '.join(problems.values())}") from None


def _key(problem: Any) -> str:
    return ".".join(str(part) for part in problem["loc"])


def _explain(problem: Any, root: type[BaseModel]) -> str:
    key = _key(problem)
    if problem["type"] == "extra_forbidden":
        schema = root.model_json_schema()
        sections = [schema, *schema.get("$defs", {}).values()]
        known = {name for section in sections for name in section.get("properties", ())}
        name = str(problem["loc"][-1])
        close = difflib.get_close_matches(name, known - {name}, n=1)
        return f"unknown key {key!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    if problem["type"] == "missing":
        return f"the key {key!r} is missing."
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(problem["input"], dict):
        return f"{key}: {reason}." if key else f"{reason}."
    return f"{key} is {problem['input']!r:.80}: {reason}."
