"""What if these cells had had much more Mek? On the protein data of Sachs et al. (2005).

python examples/sachs.py sachs_observational.csv sachs_consensus_edges.csv
"""

import sys

import pandas as pd

import lightning_ncf as ncf


def main(table: str, edges: str) -> ncf.Answer:
    cells = pd.read_csv(table)
    held_out = cells.sample(200, random_state=0)
    model = ncf.fit(cells.drop(held_out.index), graph=edges)
    print(model.check(held_out)[["log_likelihood", "within_90", "missing_edges"]])
    answer = model.counterfactual(held_out, {"pmek": ncf.scaled(4)})
    print(answer)
    return answer


if __name__ == "__main__":
    main(*sys.argv[1:])
