"""Kills training jobs at random moments, and compares their final weights with undisturbed ones.

    python -m benchmarks.faults [--kills 50] [--per-run 5] [--ranks 1 2] [--seed 0]

Each run is killed several times, and started again with the same command. Every other run
accumulates gradients. A kill goes to one rank, and the others must stop by themselves.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice, product
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from benchmarks.jobs import FORKS, start, wait, weights, write_tiny_config
from lightning_ncf.errors import NOT_FINISHED
from lightning_ncf.training import heartbeat
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.run_folder import RunFolder
from lightning_ncf.training.stages import STAGES

PHASES = (*STAGES, "evaluation")
KINDS = list(product((False, True), (signal.SIGKILL, signal.SIGTERM)))


@dataclass(frozen=True, order=True)
class Kill:
    """Sent once the job is past a share of a phase: after a delay, or in its next save."""

    phase: int
    share: float
    in_save: bool
    signal: signal.Signals
    rank: int = 0
    delay: float = 0.0


def draw_kills(number: int, ranks: int, seed: int) -> list[Kill]:
    """Random moments, spread evenly over the phases and the kinds of kill."""
    draw = random.Random(seed)
    combinations = [
        (phase, KINDS[(turn + phase) % len(KINDS)])
        for turn in range(len(KINDS))
        for phase in range(len(PHASES))
    ]
    return [
        Kill(phase, draw.random(), *kind, draw.randrange(ranks), draw.uniform(0, 0.01))
        for phase, kind in islice(cycle(combinations), number)
    ]


def _arm(kill: Kill, lengths: dict[str, int], ready: Any, place: Any) -> None:
    """In the first rank: keep `place` at (phase, step), and set `ready` at the kill's moment."""
    if os.environ["LOCAL_RANK"] != "0":
        return
    begin_step, test, fsync = Plan.on_train_batch_start, pl.Trainer.test, os.fsync
    is_past = False

    def reach(phase: str, step: int) -> None:
        nonlocal is_past
        place[:] = PHASES.index(phase), step
        moment = int(kill.share * lengths.get(PHASES[kill.phase], 0))
        is_past = tuple(place) >= (kill.phase, moment)
        if is_past and not kill.in_save:
            ready.set()

    def slow_fsync(file: int) -> None:
        # A disk slow enough to be caught with the file still under its temporary name.
        if is_past and kill.in_save and not ready.is_set():
            ready.set()
            time.sleep(0.3)
        fsync(file)

    os.fsync = slow_fsync
    Plan.on_train_batch_start = lambda plan, *rest: (
        reach(plan.name, plan.global_step) or begin_step(plan, *rest)
    )
    pl.Trainer.test = lambda *given, **named: reach("evaluation", 0) or test(*given, **named)


def get_stuck(is_stuck: Any) -> None:
    """In each rank: never return from the first step, like one that waits for a dead GPU peer."""
    heartbeat._GRACE_SECONDS = 0
    Plan.on_train_batch_start = lambda *_: is_stuck.set() or time.sleep(3600)


def strike(
    command: Sequence[object], run: Path, ranks: int, kill: Kill, lengths: dict[str, int]
) -> tuple[str, float]:
    """Start the job and kill it. Returns the phase that it was in, and how long it took to stop."""
    ready, place, log = FORKS.Event(), FORKS.RawArray("i", 2), run.with_suffix(".log")
    processes = start(command, ranks, log, partial(_arm, kill, lengths, ready, place))
    while not ready.wait(1):
        if not all(process.is_alive() for process in processes):
            raise AssertionError(f"{wait(processes, 0)} before {kill}:\n{log.read_text()}")
    time.sleep(kill.delay)
    phase, step, began = PHASES[place[0]], place[1], time.monotonic()
    os.kill(processes[kill.rank].pid or 0, kill.signal)
    statuses, seconds = wait(processes, 120), time.monotonic() - began
    expected = [NOT_FINISHED] * ranks
    if kill.signal == signal.SIGKILL:
        expected = [-signal.SIGKILL if rank == kill.rank else 1 for rank in range(ranks)]
    elif phase in STAGES and RunFolder(run).progress().get(phase, [0])[0] <= step:
        raise AssertionError(f"{kill} lost step {step} of {phase}.")
    if statuses != expected or "Traceback" in log.read_text():
        raise AssertionError(f"Statuses {statuses} after {kill}:\n{log.read_text()}")
    return phase, seconds


def finish(command: Sequence[object], run: Path, ranks: int) -> None:
    log = run.with_suffix(".log")
    if wait(start(command, ranks, log)) != [0] * ranks or any(run.rglob("*.partial")):
        raise AssertionError(f"{run} did not finish cleanly:\n{log.read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--per-run", type=int, default=5)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Processes | Kills | SIGKILL | In a save |", *(f"{p} |" for p in PHASES), end=" ")
    print("Slowest stop | Runs equal bit for bit |\n" + "|---" * (len(PHASES) + 6) + "|")
    differing = 0
    for ranks in options.ranks:
        kills = draw_kills(-(-options.kills // len(options.ranks)), ranks, options.seed + ranks)
        with tempfile.TemporaryDirectory() as folder:
            stops, equal = _campaign(Path(folder), ranks, kills, options.per_run)
        phases = Counter(phase for phase, _ in stops)
        cells = [ranks, len(stops), sum(kill.signal == signal.SIGKILL for kill in kills)]
        cells += [sum(kill.in_save for kill in kills), *(phases[phase] for phase in PHASES)]
        slowest = f"{max(seconds for _, seconds in stops):.1f} s"
        print("|", *(f"{cell} |" for cell in [*cells, slowest, f"{sum(equal)} of {len(equal)}"]))
        differing += equal.count(False)
    raise SystemExit(bool(differing))


def _campaign(
    folder: Path, ranks: int, kills: list[Kill], per_run: int
) -> tuple[list[tuple[str, float]], list[bool]]:
    config, stops, equal = write_tiny_config(folder), [], []
    for first, number in zip(range(0, len(kills), per_run), count()):
        accumulated = 1 + number % 2
        command = ["train", config, f"trainer.accumulate_grad_batches={accumulated}", "--out"]
        whole, run = folder / f"whole-{accumulated}", folder / f"killed-{number}"
        if not whole.exists():
            finish([*command, whole], whole, ranks)
        lengths = {stage: steps for stage, (steps, _) in RunFolder(whole).progress().items()}
        for kill in sorted(kills[first : first + per_run]):
            stops.append(strike([*command, run], run, ranks, kill, lengths))
        finish([*command, run], run, ranks)
        equal.append(weights(run) == weights(whole))
    return stops, equal


if __name__ == "__main__":
    main()
