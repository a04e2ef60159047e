"""`ncf explain`: a config and a file of rows to options.csv and a report."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.advice_panels import audit_panels, option_panels, sampler_panels
from lightning_ncf.api.advice_quality import posterior_quality, rejected
from lightning_ncf.api.adviser import Adviser
from lightning_ncf.api.audit import audit, groupings
from lightning_ncf.api.model import load
from lightning_ncf.api.named_classifier import named_classifier
from lightning_ncf.api.options_table import options_table
from lightning_ncf.api.recourse_experiments import check_experiments, run_experiments
from lightning_ncf.config.explain_run import ExplainConfig, load_explain_config
from lightning_ncf.config.loading import dump_config
from lightning_ncf.data_modules.applicants import load_applicants, read_rows, refuse_new_gaps
from lightning_ncf.errors import InputError, listing
from lightning_ncf.files import replacing
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.report.recourse_page import Panel, render_page
from lightning_ncf.tables import rows_of, write_csv
from lightning_ncf.training.classifier import (
    CLASSIFIER_FILE,
    Perceptron,
    rows_mark,
    train_classifier,
)
from lightning_ncf.training.locks import Locks
from lightning_ncf.training.tracker import Tracker, open_tracker

log = logging.getLogger(__name__)

FORMAT, VERSION = "lightning-ncf explanation", 1
LEVELS_FILE = "levels.ckpt"
_RESULTS = (
    *("options.csv", "report.html", "audit.csv", "people.csv", "metrics.json", "config.yaml"),
    *(CLASSIFIER_FILE, LEVELS_FILE),
)
_STATUSES = ("found", "not_found", "already_accepted")
_LIMITS = ("fixed", "increasing", "decreasing", "ranges", "forbidden", "rules")


def explain_file(
    source: str | Path,
    out: Path,
    overrides: Iterable[str] = (),
    rows_path: Path | None = None,
    classifier: str | None = None,
    scm: Path | None = None,
    fitted_levels: Path | None = None,
    experiments: bool = False,
) -> None:
    config = load_explain_config(source, overrides)
    _refuse_results(out)
    if classifier is None and config.data.label is None:
        raise InputError("Set data.label to the column to learn, or name a --classifier.")
    model = None if classifier is None else named_classifier(classifier)
    extras = {"scm": scm and load(scm), "fitted_levels": fitted_levels}
    if fitted_levels is not None and fitted_levels.is_dir():
        extras["fitted_levels"] = fitted_levels / LEVELS_FILE
    applicants = load_applicants(config, list(getattr(model, "feature_names_in_", ())))
    with rows_of(config.data.table):
        space = FeatureSpace.of(applicants.train, config.recourse(features=applicants.features))
    rows = applicants.test if rows_path is None else read_rows(rows_path, config, space.names)
    if rows.empty:
        raise InputError(f"{rows_path or config.data.test_table} has no rows under its header.")
    # Faults in the rows are found before anything is trained.
    with rows_of(rows_path or config.data.test_table or config.data.table, InputError):
        space.values(rows)
        groupings(rows, config.audit.by)
        if model is None or isinstance(model, Perceptron):
            refuse_new_gaps(rows, applicants)
    if experiments:
        check_experiments(config.experiments, space)

    tracking = config.wandb, config.logging, out, "explain", config.without_paths()
    with _claiming(out), open_tracker(*tracking) as tracker:
        if model is None:
            model = train_classifier(applicants, space, config, tracker)
        adviser = Adviser.of(model, applicants, config)
        about, findings = _about_classifier(model, classifier, adviser)
        if rows_path is None:
            rows = adviser.rightly_rejected(rows)
        if rows.empty:
            raise InputError("No test row is rightly rejected. Give the rows to explain as --rows.")
        log.info("Rows to explain: %s.", f"{len(rows):,}")
        advice = adviser.advise(rows, **extras)

        write_csv(options_table(advice), out / "options.csv")
        _write(out / "config.yaml", dump_config(config))
        if classifier is None:
            model.save(out / CLASSIFIER_FILE)
        if advice.levels is not None and fitted_levels is None:
            advice.save_levels(out / LEVELS_FILE)
        about["counts"] = {name: int((advice.status == name).sum()) for name in _STATUSES}
        log.info(", ".join(f"{count:,} {name}" for name, count in about["counts"].items()))
        sections = _review(advice, config, out, findings) if len(rejected(advice)) else {}
        if experiments:
            sections |= run_experiments(adviser, config.experiments)
        _publish(about, [panel for each in sections.values() for panel in each], out, tracker)
        _write(out / "report.html", render_page(about, findings, sections))
    log.info("\n".join([*findings, f"Wrote {out / 'options.csv'} and {out / 'report.html'}"]))


def _refuse_results(out: Path) -> None:
    if taken := [name for name in _RESULTS if (out / name).exists()]:
        raise InputError(f"{out} already holds {listing(taken)}. Choose another --out.")


@contextmanager
def _claiming(out: Path) -> Iterator[None]:
    locks = Locks(out / "logs")
    if not locks.take("explain"):
        raise InputError(f"Another `ncf explain` writes to {out}. Choose another --out.")
    try:
        _refuse_results(out)
        yield
    finally:
        locks.release()


def _about_classifier(
    model: Any, name: str | None, adviser: Adviser
) -> tuple[dict[str, Any], list[str]]:
    """What the report opens with, and what should worry its reader."""
    test, label, settings = adviser.applicants.test, adviser.applicants.label, adviser.settings
    accepts, findings = adviser.accepts(test), []
    accuracy = None if label is None else float((accepts == test[label]).mean())
    if accuracy is not None and accuracy < 0.5:
        findings.append(f"The classifier is right on only {accuracy:.0%} of the test rows.")
    is_ours = isinstance(model, Perceptron) and model.space == adviser.space
    if not (is_ours and model.fitted_on == rows_mark(adviser.applicants.train, adviser.space)):
        name = f"{Path(str(name)).name} (trained elsewhere, perhaps on the test rows)"
    else:
        name = f"a perceptron with {model.network[0].out_features} hidden units"
    limits = {key: getattr(settings, key) for key in _LIMITS if getattr(settings, key)}
    return {
        "classifier": name,
        "threshold": settings.threshold,
        "accuracy": accuracy,
        "test_rows": len(test),
        "limits": {key: _in_words(limit) for key, limit in limits.items()},
    }, findings


def _in_words(limit: Any) -> str:
    if isinstance(limit, dict):
        return ", ".join(f"{name} {list(values)}" for name, values in limit.items())
    return ", ".join(limit)


def _review(
    advice: Advice, config: ExplainConfig, out: Path, findings: list[str]
) -> dict[str, list[Panel]]:
    result = audit(advice, **config.audit.model_dump())
    write_csv(result.groups.reset_index(), out / "audit.csv")
    write_csv(result.people.rename_axis("row").reset_index(), out / "people.csv")
    findings += result.findings()
    kinds = [name for name in config.audit.by if name in advice.space.blocks]
    if moved := [name for name in kinds if advice.actions[name].any()]:
        findings.append(f"Some options change {listing(moved)}. If nobody can, add it to `fixed`.")
    posterior = posterior_quality(advice)
    return {
        "Options": option_panels(advice, posterior),
        "Fairness": audit_panels(result, posterior),
        "The sampler": sampler_panels(advice),
    }


def _publish(about: dict[str, Any], panels: Sequence[Panel], out: Path, tracker: Tracker) -> None:
    """Summaries go to metrics.json and the dashboards. People's own lines do not."""
    shared = {panel.name: panel.content for panel in panels if not panel.is_personal}
    tables = {name: each for name, each in shared.items() if isinstance(each, pd.DataFrame)}
    figures = {f"rows/{status}": count for status, count in about["counts"].items()}
    if about["accuracy"] is not None:
        figures["accuracy"] = about["accuracy"]
    for name in tables.keys() & {"quality", "table_2"}:
        cells = tables[name].stack().dropna().items()
        figures |= {f"{name}/{method}/{column}": value for (method, column), value in cells}
    tracker.log_metrics({f"explain/{name}": value for name, value in (figures | shared).items()})
    records = {n: json.loads(t.reset_index().to_json(orient="records")) for n, t in tables.items()}
    content = {"format": FORMAT, "version": VERSION} | about | {"tables": records}
    _write(out / "metrics.json", json.dumps(content, indent=1, ensure_ascii=False))


def _write(path: Path, text: str) -> None:
    with replacing(path) as staged:
        staged.write_text(text, encoding="utf-8")
