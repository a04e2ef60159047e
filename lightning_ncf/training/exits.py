"""How a rank ends when the whole job stops. This module imports no torch."""

import os
import sys

from lightning_ncf.errors import NOT_FINISHED, Interrupted

# The variable that holds the id of the process that spawned the others on its node.
PARENT = "NCF_PARENT_PID"


def is_spawned() -> bool:
    """Whether Lightning's launcher started this process."""
    return PARENT in os.environ and os.environ.get("LOCAL_RANK", "0") != "0"


def report_stop(reason: BaseException) -> int:
    """Say why the job stops, and return this process's exit status."""
    if is_spawned():
        # The parent speaks for the job, and Lightning kills it if a child's status is not 0.
        return 0
    is_interrupted = isinstance(reason, Interrupted)
    print(f"ncf: {'' if is_interrupted else 'error: '}{reason}", file=sys.stderr, flush=True)
    return NOT_FINISHED if is_interrupted else 1
