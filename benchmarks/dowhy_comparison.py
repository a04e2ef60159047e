"""Plain do() counterfactuals beside DoWhy's gcm, on simulated models whose truth is known.

    pip install dowhy
    python benchmarks/dowhy_comparison.py [--rows 3000] [--seeds 0 1 2]

Both libraries get the same rows and graph, and their default settings. Each test row is asked what
it would have been with x taken from another row. The error is the mean absolute gap to the true
counterfactual over x's descendants, in standard deviations; for a class, the share that is wrong.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from scipy.stats import poisson

import lightning_ncf as ncf

TEST_ROWS = 2000
Ask = Callable[[pd.DataFrame, np.ndarray], pd.DataFrame]


@dataclass(frozen=True)
class Simulation:
    """Each equation takes its standard normal noise, then its parents. Causes come first."""

    is_additive: bool
    equations: dict[str, Callable[..., np.ndarray]]

    def parents(self, name: str) -> tuple[str, ...]:
        code = self.equations[name].__code__
        return code.co_varnames[1 : code.co_argcount]

    @property
    def graph(self) -> nx.DiGraph:
        return nx.DiGraph((cause, name) for name in self.equations for cause in self.parents(name))

    def noise(self, rows: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: random.normal(size=rows) for name in self.equations}

    def run(self, noise: dict[str, np.ndarray], **held: np.ndarray) -> pd.DataFrame:
        values = dict(held)
        for name, equation in self.equations.items():
            if name not in held:
                values[name] = equation(noise[name], *(values[p] for p in self.parents(name)))
        return pd.DataFrame(values)


def _group(u: np.ndarray) -> np.ndarray:
    return np.array(["a", "b", "c"], dtype=object)[np.digitize(u, [-0.5, 0.5])]


SIMULATIONS = {
    "linear": Simulation(
        True,
        {
            "w": lambda u: u,
            "x": lambda u, w: 0.8 * w + 0.6 * u,
            "y": lambda u, w, x: 1.5 * x - w + 0.5 * u,
            "z": lambda u, x, y: 0.5 * x - y + 0.5 * u,
        },
    ),
    "quadratic additive": Simulation(
        True,
        {
            "w": lambda u: u,
            "x": lambda u, w: 0.6 * w + 0.8 * u,
            "y": lambda u, w, x: 0.5 * x**2 + 0.5 * w * x + 0.5 * u,
            "z": lambda u, x, y: x + 0.5 * y + 0.5 * u,
        },
    ),
    "nonlinear additive": Simulation(
        True,
        {
            "w": lambda u: u,
            "x": lambda u, w: np.tanh(w) + 0.7 * u,
            "y": lambda u, w, x: np.sin(2 * x) + 0.5 * w + 0.3 * u,
            "z": lambda u, x, y: np.tanh(2 * y) + 0.5 * np.abs(x) + 0.3 * u,
        },
    ),
    "heteroscedastic": Simulation(
        False,
        {
            "w": lambda u: u,
            "x": lambda u, w: 0.6 * w + 0.8 * u,
            "y": lambda u, w, x: x + 0.5 * w + (0.2 + expit(2 * x)) * u,
            "z": lambda u, x, y: np.tanh(y) + 0.3 * np.exp(-0.4 * x) * u,
        },
    ),
    "non-additive": Simulation(
        False,
        {
            "w": lambda u: u,
            "x": lambda u, w: 0.6 * w + 0.8 * u,
            "y": lambda u, w, x: 3 * expit(1.5 * x - 0.5 * w + u),
            "z": lambda u, x, y: np.exp(0.3 * x + 0.2 * y + 0.4 * u),
        },
    ),
    "mixed types": Simulation(
        False,
        {
            "group": _group,
            "x": lambda u, group: 0.8 * (group == "b") + u,
            "count": lambda u, x: poisson.ppf(ndtr(u), np.exp(2 + 0.6 * np.tanh(x))).astype(int),
            "cost": lambda u, group, x: np.exp(0.5 * x + 0.5 * (group == "c") + 0.4 * u),
            "rain": lambda u, x: np.maximum(0, x + u),
        },
    ),
    "categorical child": Simulation(
        False,
        {
            "x": lambda u: u,
            "choice": lambda u, x: np.where(2 * x + u > 0, "yes", "no").astype(object),
            "y": lambda u, x, choice: x + (choice == "yes") + 0.5 * u,
        },
    ),
}


def fit_ours(train: pd.DataFrame, graph: nx.DiGraph, seed: int) -> Ask:
    model = ncf.fit(train, graph, seed=seed, verbose=False)
    return lambda rows, targets: model.counterfactual(rows, {"x": targets}, method="do").values


def fit_dowhy(train: pd.DataFrame, graph: nx.DiGraph, seed: int) -> Ask:
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    gcm.util.general.set_random_seed(seed)
    model = gcm.InvertibleStructuralCausalModel(graph)
    gcm.auto.assign_causal_mechanisms(model, train)
    gcm.fit(model, train)

    def ask(rows: pd.DataFrame, targets: np.ndarray) -> pd.DataFrame:
        upcoming = iter(targets)  # DoWhy calls an intervention once for each row, in order
        return gcm.counterfactual_samples(model, {"x": lambda _: next(upcoming)}, rows)

    return ask


def error(answer: pd.DataFrame, truth: pd.DataFrame) -> float:
    gaps = [
        (answer[name].astype(float) - true).abs().mean() / true.std()
        if pd.api.types.is_numeric_dtype(true)
        else (answer[name] != true).mean()
        for name, true in truth.items()
    ]
    return float(np.mean(gaps))


def measure(
    fit: Callable[..., Ask], simulation: Simulation, rows: int, seed: int
) -> dict[str, float]:
    random = np.random.default_rng(seed)
    train = simulation.run(simulation.noise(rows, random))
    noise = simulation.noise(TEST_ROWS, random)
    test = simulation.run(noise)
    targets = random.permutation(test["x"].to_numpy())
    truth = simulation.run(noise, x=targets)[sorted(nx.descendants(simulation.graph, "x"))]
    start = time.perf_counter()
    ask = fit(train, simulation.graph, seed)
    fitted = time.perf_counter()
    answer = ask(test, targets)
    asked = time.perf_counter()
    return {"error": error(answer, truth), "fit s": fitted - start, "query s": asked - fitted}


def compare(name: str, rows: int, seeds: list[int]) -> Iterator[tuple[str, Any]]:
    simulation = SIMULATIONS[name]
    ours = pd.DataFrame(measure(fit_ours, simulation, rows, seed) for seed in seeds).mean()
    yield from ours.add_prefix("our ").items()
    try:
        theirs = pd.DataFrame(measure(fit_dowhy, simulation, rows, seed) for seed in seeds).mean()
    except (AttributeError, TypeError, ValueError) as refusal:
        print(f"DoWhy cannot answer on {name!r}: {type(refusal).__name__}: {refusal}")
        return
    ratio, goal = ours["error"] / theirs["error"], 1.1 if simulation.is_additive else 0.5
    yield from theirs.add_prefix("DoWhy ").items()
    yield from {"error ratio": ratio, "goal": goal, "met": ratio <= goal}.items()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=3000, help="training rows")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="dowhy|sklearn")
    for fit in (fit_ours, fit_dowhy):  # so that imports are not timed
        measure(fit, SIMULATIONS["linear"], 100, 0)
    lines = {name: dict(compare(name, options.rows, options.seeds)) for name in SIMULATIONS}
    table = pd.DataFrame.from_dict(lines, orient="index")
    print(table.to_string(float_format="{:.3g}".format, na_rep="-"))


if __name__ == "__main__":
    main()
