"""What if these cars had weighed 2,000 lb? On UCI's Auto MPG (Quinlan, 1993).

python examples/auto_mpg.py auto-mpg.data
"""

import sys

import pandas as pd

import lightning_ncf as ncf

COLUMNS = [
    "mpg",
    "cylinders",
    "displacement",
    "horsepower",
    "weight",
    "acceleration",
    "year",
    "origin",
    "name",
]
GRAPH = [
    "origin -> cylinders -> displacement -> horsepower -> mpg",
    "origin -> displacement -> weight -> mpg",
    "year -> mpg",
]


def main(path: str) -> ncf.Answer:
    cars = pd.read_csv(path, sep=r"\s+", names=COLUMNS, na_values="?").set_index("name")
    model = ncf.fit(cars, GRAPH, variables={"origin": "categorical", "cylinders": "ordinal"})
    heavy = cars[cars["weight"] > 3500]
    print(model.counterfactual(heavy, {"weight": 2000}, method="do"))
    answer = model.counterfactual(heavy, {"weight": 2000}, fixed=["origin"])
    print(answer)
    return answer


if __name__ == "__main__":
    main(sys.argv[1])
