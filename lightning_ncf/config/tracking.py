"""Where a run's curves and figures are logged."""

from typing import Literal

from pydantic import Field

from lightning_ncf.config.base import Section


class WandbConfig(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = Field(default="lightning-ncf", pattern=r"^[^/\\#?%:]{1,128}$")
    entity: str | None = None
    name: str | None = None
    log_model: bool = False
    timeout: float = Field(
        default=120, gt=0, le=86_400, description="Seconds that a finished job waits for W&B."
    )


class LoggingConfig(Section):
    csv: bool = True
    tensorboard: bool = False
