"""Effective samples per second of the batched sampler, Pyro's NUTS, and NumPyro's NUTS under vmap.

    pip install numpyro
    python -m benchmarks.sampler DATA [--rows 1000] [--pyro-rows 2]

DATA holds `tabular/`. All three sample the flat posterior of the same rejected HELOC rows under the
paper's MLP, in float32, with the same chains, warm-up and draws. A row counts the bulk effective
sample size of its worst feature. Warm-up is timed; NumPyro's compilation is not. Times are
processor seconds, with the process held to one core.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.applicants import Lender, rejected
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.recourse.classifiers import as_classifier
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.diagnostics import convergence
from lightning_ncf.recourse.posterior import Posterior, RowPrior, within
from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.sampling import sample

# Gives the changes [rows, chains, draws, features].
Run = Callable[[], np.ndarray]


def problem_of(lender: Lender, rows: pd.DataFrame, **extra: object) -> Problem:
    settings, space = RecourseSettings(**lender.settings, **extra), lender.mlp.space
    classifier = as_classifier(lender.mlp.network, space, settings)
    return Problem.of(space.values(rows), classifier, Constraints(space, settings), settings)


def own_sampler(problem: Problem) -> Run:
    return lambda: sample(problem, RowPrior.flat(len(problem))).chains.position.numpy()


def numpyro_sampler(problem: Problem, lender: Lender) -> Run:
    """The posterior again in JAX, checked against the package's, and compiled beforehand."""
    import jax
    import jax.numpy as jnp
    from numpyro.infer.hmc import hmc

    settings, posterior = problem.settings, Posterior(problem, RowPrior.flat(len(problem)))
    w1, b1, w2, b2 = (jnp.asarray(p.detach().numpy()) for p in lender.mlp.network.parameters())
    parts = (problem.space.encode(problem.factual), posterior.low[:, 0], posterior.width[:, 0])
    rows = tuple(jnp.asarray(part.numpy()) for part in parts)
    count = posterior.low.shape[-1]

    def potential(encoded, low, width):
        def at(position):
            change = low + width * jax.scipy.special.ndtr(position)
            logit = w2 @ jax.nn.relu(w1 @ encoded.at[:count].add(change) + b1) + b2
            near = -jnp.sqrt(change @ change + 1e-12) / (2 * settings.bandwidth)
            prior = -1.5 * jnp.log1p(change**2 / 2).sum() - position @ position / 2
            return -(jax.nn.log_sigmoid(logit[0]) + near + prior)

        return at

    probe = torch.randn(len(problem), 1, count, generator=torch.Generator().manual_seed(0))
    theirs = jax.vmap(lambda z, *row: -potential(*row)(z))(probe[:, 0].numpy(), *rows)
    own = posterior.given(posterior.own)(probe)[:, 0].detach()
    np.testing.assert_allclose(theirs, own, atol=1e-3)
    initialise, step = hmc(potential_fn_gen=potential, algo="NUTS")

    def chain(key, *row):
        start, key = jax.random.split(key)
        position = jax.random.normal(start, (count,))
        state = initialise(position, settings.warmup, model_args=row, rng_key=key)

        def turn(state, _):
            state = step(state, model_args=row)
            return state, state.z

        draws = jax.lax.scan(turn, state, length=settings.warmup + settings.draws)[1]
        return draws[settings.warmup :]

    keys = jax.random.split(jax.random.key(0), (len(problem), settings.chains))
    everything = jax.vmap(jax.vmap(chain, in_axes=(0, None, None, None)))
    compiled = jax.jit(everything).lower(keys, *rows).compile()

    def run() -> np.ndarray:
        position = torch.tensor(np.asarray(compiled(keys, *rows)))
        return within(position, posterior.low[:, None], posterior.width[:, None])[0].numpy()

    return run


def measured(run: Run) -> tuple[np.ndarray, dict[str, float]]:
    processor, wall = time.process_time(), time.perf_counter()
    draws = run()
    processor, wall = time.process_time() - processor, time.perf_counter() - wall
    r_hat, ess = np.array([convergence(row) for row in draws]).T
    return draws, {
        "rows": len(draws),
        "processor s": processor,
        "wall s": wall,
        "R-hat < 1.05": np.mean(r_hat < 1.05),
        "ESS a row": ess.mean(),
        "ESS / s": ess.sum() / processor,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--pyro-rows", type=int, default=2)
    parser.add_argument("--warmup", type=int, default=RecourseSettings().warmup)
    parser.add_argument("--draws", type=int, default=RecourseSettings().draws)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    lender = Lender.of("heloc", arguments.data)
    rows = rejected(lender.mlp, lender.test, arguments.rows)
    lengths = {"warmup": arguments.warmup, "draws": arguments.draws}
    problem = problem_of(lender, rows, **lengths)
    few = problem_of(lender, rows.head(arguments.pyro_rows), sampler="nuts", **lengths)
    runs = {
        "Batched HMC": own_sampler(problem),
        "NumPyro NUTS, vmap": numpyro_sampler(problem, lender),
        "Pyro NUTS, by row": own_sampler(few),
    }
    results = {name: measured(run) for name, run in runs.items()}
    table = pd.DataFrame({name: figures for name, (_, figures) in results.items()}).T
    table["HMC is faster by"] = table["ESS / s"].iloc[0] / table["ESS / s"]
    own = results["Batched HMC"][0]
    # Root mean square, in posterior standard deviations: Monte Carlo error if the posteriors agree.
    table["gap in means"] = [
        np.sqrt(np.nanmean(np.square(_gap(own[: len(draws)], draws))))
        for draws, _ in results.values()
    ]
    print(table.round(3).to_string())


def _gap(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    spread = own.std(axis=(1, 2))
    return (other.mean(axis=(1, 2)) - own.mean(axis=(1, 2))) / np.where(spread > 0, spread, np.nan)


if __name__ == "__main__":
    main()
