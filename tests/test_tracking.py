import json
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from filelock import FileLock
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event
from wandb.util import get_core_path

import lightning_ncf as ncf
from lightning_ncf.api.info import info
from lightning_ncf.cli import main
from lightning_ncf.config.tracking import LoggingConfig, WandbConfig
from lightning_ncf.training.history import History
from lightning_ncf.training.images import ImagePlan
from lightning_ncf.training.tracker import open_tracker

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests" / "stored" / "v1" / "half_finished"
STEP = "trainer/global_step"


def wandb_records(folder):
    """The records of a folder's only offline run, by type."""
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    command = [
        get_core_path(),
        "leet",
        "inspect",
        "--no-observability",
        "--json",
        "--run-file",
        file,
    ]
    records = {}
    for line in subprocess.run(command, capture_output=True, check=True).stdout.splitlines():
        record = json.loads(line)
        records.setdefault(record["type"], []).append(record.get(record["type"]))
    return records


def wandb_curve(records, name):
    lines = [record["item"] for record in records["history"]]
    return [(line[STEP], line[name]) for line in lines if name in line]


def events(folder):
    (file,) = (folder / "logs" / "tensorboard").iterdir()
    content, found = file.read_bytes(), []
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        found.append(Event.FromString(content[12 : 12 + size]))
        content = content[16 + size :]
    return found


def tensorboard_curve(folder, name):
    found = events(folder)
    return [(e.step, v.simple_value) for e in found for v in e.summary.value if v.tag == name]


def csv_curve(folder, name):
    column = pd.read_csv(folder / "logs" / "metrics.csv", index_col="step")[name]
    return list(column.dropna().items())


@pytest.fixture(scope="module")
def broken_run(tmp_path_factory):
    """Three jobs: a stage alone, one that dies after logging past its checkpoint, and the last."""
    run, step = tmp_path_factory.mktemp("tracked") / "run", ImagePlan.training_step
    settings = ["trainer.max_steps=22", "trainer.checkpoint_every=15", "evaluation.every=10"]
    settings += ["stages.guide.steps=1", "guide.width=1", "stages.fine_tuning.steps=1"]
    settings += ["wandb.mode=offline", "wandb.log_model=true", "evaluation.costly_rows=1"]

    def failing(plan, *arguments):
        if plan.global_step == 21:
            raise MemoryError
        return step(plan, *arguments)

    ncf.train(TINY / "tiny.yaml", run, [*settings, "wandb.mode=disabled"], stages=["judge"])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(ImagePlan, "training_step", failing)
        ncf.train(TINY / "tiny.yaml", run, settings)
    halfway = {"id": (run / "wandb" / "run-id").read_text(), "info": info(run)}
    ncf.train(TINY / "tiny.yaml", run, [*settings, "logging.tensorboard=true"])
    return run, halfway, wandb_records(run)


def test_a_run_is_one_wandb_run_with_each_step_once_everywhere(broken_run):
    run, halfway, records = broken_run
    assert records["run"][0]["run_id"] == halfway["id"] and records["exit"][0]["exit_code"] == 0
    assert records["run"][0]["config"]["update"]["trainer"]["max_steps"] == 22
    taken = [e["step"] for e in History(run).read() if "image/loss" in e.get("scalars", ())]
    assert taken == [20, 20, 22]
    expected = {f"{stage}/loss": [20, 22] for stage in ("attributes", "judge", "image")}
    expected |= {f"{stage}/validation_loss": [22] for stage in ("attributes", "judge", "image")}
    for name, steps in (
        expected | {"validation/effectiveness_error": [10, 20, 32, 42, 44]}
    ).items():
        curves = wandb_curve(records, name), csv_curve(run, name), tensorboard_curve(run, name)
        for curve in curves:
            assert [step for step, _ in curve] == steps, name
            assert dict(curve) == pytest.approx(dict(curves[0]))


def test_wandb_holds_the_evaluation_and_the_model_but_nothing_of_the_machine(broken_run):
    run, halfway, records = broken_run
    query = json.loads((run / "evaluation" / "metrics.json").read_text())["queries"][0]
    name = "test/intensity,uniform,eps=0.001/answered/natural/predictor/thickness"
    error = query["errors"]["answered"]["natural"]["predictor/thickness"]["mean"]
    assert wandb_curve(records, name)[0][1] == pytest.approx(error)
    media = {path.name.split("_")[0] for path in run.glob("wandb/off*/files/media/**/*.*")}
    assert {"rows", "split", "images"} <= media
    (artifact,) = (each for each in records["artifact"] if each["type"] == "model")
    model = info(artifact["manifest"]["contents"][0]["local_path"])
    assert artifact["name"] == f"model-{halfway['id']}"
    assert model["paths"] == {} and model["figures"][name] == error
    # Artifacts say where their files wait for the upload, which is not itself uploaded.
    sent = json.dumps({kind: each for kind, each in records.items() if kind != "artifact"})
    for private in (str(run.parent), str(ROOT), sys.prefix, f'"{socket.gethostname()}"'):
        assert private not in sent


def test_an_unfinished_run_describes_itself(broken_run):
    found = broken_run[1]["info"]
    assert found["steps"] == {"attributes": 22, "judge": 22, "guide": 22, "image": 15}
    assert found["stages_left"] == ["image", "fine_tuning"] and found["image_shape"] == [1, 28, 28]
    assert "torch" in found["written_by"] and "image/loss" in found["figures"]
    assert found["variables"]["digit"].startswith("categorical")


def logged_names(*folders):
    entries = [entry for folder in folders for entry in History(folder).read()]
    return {n for e in entries for kind in ("scalars", "images", "tables") for n in e.get(kind, ())}


def test_what_is_logged_is_what_is_documented(broken_run, digit_run, tmp_path):
    ncf.evaluate(broken_run[0], tmp_path, ["seed=[0,1]", "wandb.mode=disabled"])
    page = (ROOT / "docs" / "dashboards.md").read_text(encoding="utf-8").partition("## Names")[2]
    names = [n for cell in re.findall(r"^\| (`.*?) \|", page, re.M) for n in cell.split("`")[1::2]]
    meanings = {
        "stage": "attributes|judge|guide|image|fine_tuning",
        "split": "validation|test",
        "query": r"\w+,uniform,eps=0\.001",
        "status": "direct|backtracked|infeasible",
        "subset": "all|answered|direct|backtracked|infeasible",
        "method": "do|natural",
        "error": r"(predictor|measured|truth|unchanged|reversal|composition)/[^/]+",
    }
    patterns = {n: re.sub(r"<(\w+)>", lambda m: f"({meanings[m[1]]})", n) for n in names}
    logged = logged_names(broken_run[0], digit_run, tmp_path)
    assert {n for n in logged if not any(re.fullmatch(p, n) for p in patterns.values())} == set()
    assert {n for n, p in patterns.items() if not any(re.fullmatch(p, x) for x in logged)} == set()


def test_the_layout_shows_only_logged_names_and_fills_each_section(broken_run):
    from lightning_ncf.training.wandb_layout import workspace

    view = workspace("team", "project", History(broken_run[0]).read())
    panels = [panel for section in view.sections for panel in section.panels]
    shown = [getattr(p, key, []) for p in panels for key in ("y", "metrics", "media_keys")]
    assert len(view.sections) == 6 and ["image/loss", "image/validation_loss"] in shown
    assert {name for names in shown for name in names} <= logged_names(broken_run[0])
    assert "effectiveness_error" in view._to_model().model_dump_json()


def test_a_sweep_trial_has_its_own_folder_and_logs_the_objective(tmp_path, monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

    sweep = yaml.safe_load((ROOT / "examples" / "sweep.yaml").read_text())
    trial = {k: {"value": p.get("min") or p["values"][0]} for k, p in sweep["parameters"].items()}
    *command, macro = create_sweep_command(sweep["command"])
    command += create_sweep_command_args({"args": trial})[macro[2:-1]]
    (tmp_path / "ncf").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "ncf").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name, value in {"WANDB_SWEEP_ID": "s", "WANDB_RUN_ID": "r", "DATA": TINY / "data"}.items():
        monkeypatch.setenv(name, str(value))
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    short = ["wandb.mode=offline", "trainer.max_steps=1", "evaluation.costly_rows=0"]
    assert main([*words, *short]) == 0
    records = wandb_records(tmp_path / "runs" / "sweep-s" / "r")
    assert (records["run"][0]["run_id"], records["run"][0]["sweep_id"]) == ("r", "s")
    assert records["run"][0]["config"]["update"]["image"]["kl_weight"] == 0.5
    objective = sweep["metric"]["name"]
    assert objective.startswith("validation/") and wandb_curve(records, objective)[0][1] > 0


FAKE = """
import json, os, pathlib, time
CALLS = pathlib.Path(__file__).with_name("calls")
class Error(Exception): ...
def call(name, *details):
    with CALLS.open("a") as file:
        print(json.dumps([name, *details]), file=file)
    if os.environ["FAULT"] == f"{name} fails": raise Error("boom")
    if os.environ["FAULT"] == f"{name} dies": os._exit(9)
    if os.environ["FAULT"] == f"{name} hangs": time.sleep(600)
class Run:
    id, offline, url, summary = "id", False, "https://example.invalid/id", {}
    def __init__(self, mode, id, dir, resume=None, **_):
        sent = [each[1] for each in map(json.loads, CALLS.open()) if each[0] == "log"]
        self.step, self.dir = max(sent, default=-1) + 1 if resume else 0, f"{dir}/wandb/a/b"
        call("init", mode, id, resume)
    def define_metric(self, *_, **__): ...
    def log(self, values, step, commit): call("log", step, values)
    def finish(self, exit_code): call("finish", exit_code)
init, Settings, teardown = Run, dict, dict
def login(**_):
    call("login")
    return os.environ["FAULT"] != "no key"
"""


@pytest.fixture
def fake_wandb(tmp_path, monkeypatch):
    """Stands in for W&B and its server in the W&B process. Returns the calls of a name."""
    (folder := tmp_path / "fake").mkdir()
    (folder / "wandb.py").write_text(FAKE)
    (folder / "calls").touch()
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    monkeypatch.setenv("FAULT", "")

    def calls(name):
        lines = map(json.loads, (folder / "calls").read_text().splitlines())
        return [details for called, *details in lines if called == name]

    return calls


def tracked(folder, **wandb):
    return open_tracker(WandbConfig(**wandb), LoggingConfig(tensorboard=True), folder, "train", {})


def log_steps(folder, steps, **wandb):
    with tracked(folder, **wandb) as tracker:
        for step in steps:
            tracker.log_metrics({"a/loss": 1 / step}, step)


@pytest.mark.parametrize(
    "fault", ["init fails", "init hangs", "log fails", "log dies", "finish fails", "finish hangs"]
)
def test_no_fault_of_wandb_stops_a_job(fake_wandb, fault, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FAULT", fault)
    log_steps(tmp_path, range(1, 500), timeout=1.5 if "hangs" in fault else 60)
    assert len(csv_curve(tmp_path, "a/loss")) == 499 and "ncf wandb send" in caplog.text


def test_what_wandb_missed_can_be_sent_later(fake_wandb, tmp_path, monkeypatch):
    log_steps(tmp_path, [1, 2], mode="disabled")
    assert main(["wandb", "send", str(tmp_path), "wandb.mode=online"]) == 0
    assert [values[STEP] for _, values in fake_wandb("log")] == [1, 2]
    monkeypatch.setenv("FAULT", "init fails")
    assert main(["wandb", "send", str(tmp_path)]) == 1


def test_online_jobs_resume_one_run_and_send_each_step_once(fake_wandb, tmp_path):
    log_steps(tmp_path, [1, 2, 3], mode="online")
    log_steps(tmp_path, [2, 3, 4], mode="online")
    first, second = fake_wandb("init")
    assert first == second == ["online", (tmp_path / "wandb" / "run-id").read_text(), "allow"]
    assert [values[STEP] for _, values in fake_wandb("log")] == [1, 2, 3, 4]


def test_online_without_a_key_goes_on_offline(fake_wandb, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FAULT", "no key")
    log_steps(tmp_path, [1], mode="online")
    assert [mode for mode, *_ in fake_wandb("init")] == ["offline"] and "no API key" in caplog.text


def test_jobs_side_by_side_share_the_logs(fake_wandb, tmp_path):
    with tracked(tmp_path, mode="online") as first:
        first.log_metrics({"b/loss": 1}, 1)
        log_steps(tmp_path, [1, 2], mode="online")
        first.log_metrics({"b/loss": 2}, 2)
    assert len(fake_wandb("log")) == 4
    for curve in (csv_curve, tensorboard_curve):
        assert curve(tmp_path, "a/loss") == [(1, 1), (2, 0.5)]
        assert curve(tmp_path, "b/loss") == [(1, 1), (2, 2)]


KILLED = """
import os, pathlib, signal, sys
from lightning_ncf.config.tracking import WandbConfig
from lightning_ncf.training.history import History
from lightning_ncf.training.wandb_process import WandbProcess
folder = pathlib.Path(sys.argv[1])
History(folder).append({"step": 1, "time": 0, "scalars": {"a/loss": 1.0}})
process = WandbProcess(WandbConfig(), folder)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_job_leaves_one_whole_wandb_run_to_the_next(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -9
    log_steps(tmp_path, [1, 2])
    # The process of the killed job may have had the last turn.
    with FileLock(tmp_path / "wandb" / "writing.lock"):
        assert wandb_curve(wandb_records(tmp_path), "a/loss") == [(1, 1), (2, 0.5)]


def test_files_cut_short_by_a_kill_are_mended(tmp_path):
    log_steps(tmp_path, [1, 2], mode="disabled")
    (event_file,) = (tmp_path / "logs" / "tensorboard").iterdir()
    for path in (History(tmp_path).path, event_file):
        path.write_bytes(path.read_bytes()[:-9])
    log_steps(tmp_path, [2, 4], mode="disabled")
    for curve in (csv_curve, tensorboard_curve):
        assert curve(tmp_path, "a/loss") == [(1, 1), (2, 0.5), (4, 0.25)]
    reference = RecordWriter(str(tmp_path / "reference"))
    for event in events(tmp_path):
        reference.write(event.SerializeToString())
    reference.close()
    assert event_file.read_bytes() == (tmp_path / "reference").read_bytes()


def test_only_a_stage_trained_anew_gives_a_step_another_value(tmp_path):
    with tracked(tmp_path, mode="disabled") as tracker:
        for name, value in [("loss", 1), ("loss", 2), ("steps", 20), ("loss", 1), ("loss", 3)]:
            tracker.log_metrics({f"a/{name}": value}, 20)
    assert tensorboard_curve(tmp_path, "a/loss") == [(20, 1), (20, 3)]
    assert csv_curve(tmp_path, "a/loss") == [(20, 3)]


def test_logs_that_cannot_be_written_stop_nothing(tmp_path, caplog):
    (tmp_path / "logs").touch()
    (tmp_path / "wandb").touch()
    log_steps(tmp_path, [1, 2])
    assert caplog.text.count("will have gaps") == 1 and "without W&B" in caplog.text
