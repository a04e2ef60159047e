"""options.csv: a line per option, and one for each row that has none."""

import pandas as pd

from lightning_ncf.api.advice import Advice


def options_table(advice: Advice) -> pd.DataFrame:
    """An accepted row keeps its values. A row with no option has its features empty."""
    rows, options, status = advice.rows, advice.options, advice.status
    owners = options.index.droplevel(-1)
    # Whole numbers stay whole beside empty cells.
    rows = rows.assign(**{n: rows[n].convert_dtypes() for n in rows if rows[n].dtype.kind in "iub"})
    advised = rows.loc[owners].assign(**{name: options[name].array for name in options})
    others = rows[status != "found"].copy()
    others.loc[status == "not_found", list(options)] = None
    values = pd.concat([advised, others])

    about = {"rank": options.index.get_level_values(-1).astype("Int64")}
    about |= {name: advice.scores[name].array for name in ("cost", "probability")}
    about["action"] = describe(advice, advice.actions)
    follows = _changed(advice) & ~advice.actions
    if follows.any(axis=None):
        about["consequence"] = describe(advice, follows)
    extras = pd.concat([pd.DataFrame(about, owners), pd.DataFrame(index=others.index)])
    extras.insert(0, "row", values.index)
    extras.insert(2, "status", status[values.index].array)
    extras["probability_before"] = advice.probability[values.index].array

    extras.columns = [_unused(name, values) for name in extras]
    table = pd.concat([each.reset_index(drop=True) for each in (values, extras)], axis="columns")
    return table.iloc[rows.index.get_indexer(values.index).argsort(kind="stable")]


def describe(advice: Advice, chosen: pd.DataFrame) -> list[str]:
    """For each option, its `chosen` changes as "hours: 40 → 45; …"."""
    before = advice.rows.loc[advice.options.index.droplevel(-1)]
    changes: list[list[str]] = [[] for _ in range(len(before))]
    for name in advice.options:
        places = chosen[name].to_numpy().nonzero()[0]
        olds, news = before[name].iloc[places], advice.options[name].iloc[places]
        for place, old, new in zip(places, olds, news, strict=True):
            changes[place].append(f"{name}: {_plain(old)} → {_plain(new)}")
    return ["; ".join(each) for each in changes]


def _changed(advice: Advice) -> pd.DataFrame:
    space, options = advice.space, advice.options
    before = space.values(advice.rows.loc[options.index.droplevel(-1)])
    changed = space.changed(before, space.values(options))
    return pd.DataFrame(changed.numpy(), options.index, space.names)


def _plain(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _unused(name: str, table: pd.DataFrame) -> str:
    return _unused(f"ncf_{name}", table) if name in table else name
