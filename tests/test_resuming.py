"""One process: stopping, resuming, damaged files, locks and longer runs."""

import logging
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import lightning_ncf as ncf
from benchmarks.jobs import start, wait, weights, write_bars, write_tiny_config
from lightning_ncf.api import training
from lightning_ncf.checkpoint import MODEL_FILE
from lightning_ncf.cli import main
from lightning_ncf.errors import Interrupted, TrainingDivergedError
from lightning_ncf.training.attributes import AttributesPlan
from lightning_ncf.training.images import ImagePlan, PredictorPlan
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.run_folder import RunFolder

HALF_FINISHED = Path(__file__).parent / "stored" / "v1" / "half_finished"
SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


def save_only(model, validation, test, judges, folder, logger):
    model.save(folder / MODEL_FILE)
    (folder / "evaluation").mkdir(exist_ok=True)
    (folder / "evaluation" / "report.html").write_text(str(model.steps))


@pytest.fixture(scope="module", autouse=True)
def no_evaluation():
    """It takes longer than all five stages. test_jobs.py has it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "finish_run", save_only)
        yield


@pytest.fixture(autouse=True)
def all_messages(caplog):
    caplog.set_level(logging.INFO, "lightning_ncf")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_tiny_config(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def whole(config, no_evaluation):
    ncf.train(config, config.parent / "whole")
    return config.parent / "whole"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@contextmanager
def at(stage, step, action, kind=Plan, hook="on_train_batch_start"):
    """Call `action` when `step` steps of the stage are done."""
    original = getattr(kind, hook)

    def hooked(plan, *arguments):
        if (plan.name, plan.global_step) == (stage, step):
            action()
        return original(plan, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, hook, hooked)
        yield


def stop(config, run, stage, step, settings=(), number=signal.SIGTERM):
    with at(stage, step, lambda: signal.raise_signal(number)), pytest.raises(Interrupted):
        ncf.train(config, run, settings)


def points(run, stage):
    return [int(path.stem[-9:]) for path in RunFolder(run).stage(stage).points()]


def stage_state(run, stage):
    state = torch.load(RunFolder(run).stage(stage).weights)["state"]
    return {name: value for name, value in state.items() if torch.is_tensor(value)}


def test_each_signal_saves_the_step_in_progress_at_every_stage(config, whole, run, caplog):
    handlers = [signal.getsignal(number) for number in SIGNALS]
    last = RunFolder(whole).progress()["attributes"][0]
    assert last < 60, "the attributes must stop early for this test to cover that"
    places = [("attributes", 3), ("attributes", last - 1), ("judge", 0), ("guide", 9)]
    for turn, (stage, step) in enumerate([*places, ("image", 4), ("fine_tuning", 6)]):
        stop(config, run, stage, step, number=SIGNALS[turn % 3])
        assert RunFolder(run).progress()[stage] == (step + 1, False)
        assert [signal.getsignal(number) for number in SIGNALS] == handlers
    ncf.train(config, run)
    assert "Resuming from step 5 of stage image" in caplog.text
    assert weights(run) == weights(whole)
    assert RunFolder(run).progress() == RunFolder(whole).progress()


def test_signals_in_validation_and_after_training_give_status_75(config, whole, run, capsys):
    command = ["train", str(config), "--out", str(run)]

    def send(*_):
        signal.raise_signal(signal.SIGUSR1)

    with at("judge", 4, send, PredictorPlan, "validation_step"):
        assert main(command) == 75
    assert "Not finished: stopped by SIGUSR1" in capsys.readouterr().err
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "finish_run", lambda *_: send() or pytest.fail("it went on"))
        assert main(command) == 75
    assert main(command) == 0 and weights(run) == weights(whole)


def test_ctrl_c_in_fit_reaches_the_caller(chain_table):
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        at("attributes", 1, lambda: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        ncf.fit(chain_table[:99], ["x -> y"], verbose=False)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_with_accumulation_resumes_exactly(config, tmp_path, precision):
    settings = [f"trainer.precision={precision}", "trainer.accumulate_grad_batches=2"]
    settings += ["stages.guide.steps=0", "stages.fine_tuning.steps=0", "stages.attributes.steps=2"]
    ncf.train(config, tmp_path / "whole", settings)
    stop(config, tmp_path / "run", "image", 6, settings)
    ncf.train(config, tmp_path / "run", settings)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    last = torch.load(RunFolder(tmp_path / "run").stage("image").points()[-1])
    assert last["skipped"] == (0, 0) and last["optimizer_states"][0]["state"][0]["step"] > 3


def test_accumulated_batches_make_the_step_of_one_large_batch(config, whole, run):
    settings = ["trainer.accumulate_grad_batches=4", "stages.attributes.batch_size=4"]
    ncf.train(config, run, settings, stages=["attributes"])
    assert RunFolder(run).progress()["attributes"] == RunFolder(whole).progress()["attributes"]
    torch.testing.assert_close(stage_state(run, "attributes"), stage_state(whole, "attributes"))


def test_the_count_of_bad_steps_survives_a_stop(config, run, monkeypatch):
    step = AttributesPlan.training_step
    monkeypatch.setattr(AttributesPlan, "training_step", lambda *given: step(*given) * torch.nan)
    stop(config, run, "attributes", 12, ["trainer.max_steps=50"])
    with pytest.raises(TrainingDivergedError, match="at step 19"):
        ncf.train(config, run, ["trainer.max_steps=50"])


def test_checkpoints_come_by_time_and_by_steps_and_are_pruned(config, run):
    settings = ["trainer.max_steps=50", "trainer.checkpoint_every=5"]
    stop(config, run, "attributes", 21, settings)
    assert points(run, "attributes") == [15, 20, 22]
    by_time = ["trainer.checkpoint_every=1000", "trainer.checkpoint_minutes=1e-9"]
    stop(config, run, "attributes", 30, [*settings, *by_time, "trainer.keep_checkpoints=4"])
    assert points(run, "attributes") == [28, 29, 30, 31]


def test_damaged_files_give_way_to_the_last_good_ones(config, whole, run, caplog):
    stop(config, run, "image", 9)
    files = RunFolder(run).stage("image")
    for path in (files.point(10), RunFolder(run).stage("judge").weights):
        path.write_bytes(path.read_bytes()[:2000])
    flipped = bytearray(files.point(8).read_bytes())
    flipped[len(flipped) // 2 : len(flipped) // 2 + 400] = bytes(range(200)) * 2
    files.point(8).write_bytes(flipped)
    leftover = run / "checkpoints" / f".{files.point(9).name}.123.partial"
    leftover.touch()
    ncf.train(config, run)
    assert f"{files.point(10)} is cut short or damaged" in caplog.text
    assert "Resuming from step 4 of stage image" in caplog.text
    assert "Resuming from step 10 of stage judge." in caplog.text
    assert weights(run) == weights(whole) and not leftover.exists()
    (run / MODEL_FILE).write_bytes(b"PK")
    ncf.train(config, run)
    assert weights(run) == weights(whole)


def test_a_full_disk_leaves_the_last_checkpoint_whole(config, whole, run, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with at("image", 5, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))):
            assert main(["train", str(config), "--out", str(run)]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    message = capsys.readouterr().err
    assert "Cannot write" in message and "Free some space" in message
    assert points(run, "image") == [4] and not list(run.rglob("*.partial"))
    ncf.train(config, run)
    assert weights(run) == weights(whole)


@contextmanager
def read_only(folder):
    """Root may write anywhere, so it acts as another user, who can still reach the folder."""
    paths = [folder, *folder.rglob("*")]
    modes = {path: path.stat().st_mode for path in paths}
    for path in paths:
        path.chmod(0o555)
    if is_root := os.geteuid() == 0:
        os.seteuid(65534)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)
        for path, mode in modes.items():
            path.chmod(mode)


def test_a_read_only_folder_is_named_and_left_whole(config, whole, run, monkeypatch):
    stop(config, run, "judge", 5)
    run.parent.chmod(0o755)
    monkeypatch.chdir(run.parent)
    claim = RunFolder.claim

    def claim_without_rights(*given):
        with read_only(run):
            claim(*given)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Make the folder writable"):
        patch.setattr(RunFolder, "claim", claim_without_rights)
        ncf.train(config, "run")
    ncf.train(config, run)
    assert weights(run) == weights(whole)


def test_a_second_job_is_refused_unless_it_trains_another_stage(config, whole, run):
    def other_jobs():
        command, log = ["train", config, "--out", run], run.with_suffix(".log")
        assert wait(start(command, 1, log)) == [1]
        assert wait(start([*command, "--stage", "image"], 1, log)) == [1]
        assert log.read_text().count("Another job is writing") == 2
        others = ["--stage=attributes", "--stage=judge", "--stage=guide"]
        assert wait(start([*command, *others], 1, log)) == [0]

    with at("image", 2, other_jobs, ImagePlan):
        assert ncf.train(config, run, stages=["image"]) is None
    assert ncf.train(config, run, stages=["fine_tuning"]) is not None
    assert weights(run) == weights(whole)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("stages.image.learning_rate=0.1", "stages.image.learning_rate was 0.003 and is now 0.1"),
        ("stages.image.steps=9", "was 10 and is now 9; that would shorten stage image"),
        ("trainer.max_steps=20", "would shorten stage attributes"),
        ("trainer.accumulate_grad_batches=2", "accumulate_grad_batches was 1 and is now 2"),
    ],
)
def test_another_config_is_refused(config, whole, change, shown):
    with pytest.raises(ncf.InputError, match=shown):
        ncf.train(config, whole, [change])


def test_data_may_move_but_not_change(config, whole, tmp_path, caplog):
    from lightning_ncf.data_modules.idx import read_idx, write_idx

    data = shutil.copytree(config.parent / "data", tmp_path / "data")
    ncf.train(config, whole, [f"data.root={data}", "stages.attributes.steps=999"])
    assert "already finished" in caplog.text
    images = data / "train-images-idx3-ubyte.gz"
    darker = read_idx(images) // 2
    images.unlink()
    write_idx(darker, images)
    with pytest.raises(ncf.InputError, match="data has since changed"):
        ncf.train(config, whole, [f"data.root={data}"])


def test_a_finished_run_trains_for_longer_and_keeps_its_results(config, tmp_path, run, caplog):
    # With a constant rate and the same warm-up, going on must equal having asked for more at once.
    settings = ["stages.image.schedule=constant"]
    ncf.train(config, run, settings)
    before, report = weights(run), (run / "evaluation" / "report.html").read_text()
    ncf.train(config, run, [*settings, "stages.image.steps=18"])
    assert "Resuming from step 10 of stage image." in caplog.text
    ncf.train(config, tmp_path / "long", [*settings, "stages.image.steps=18"])
    assert weights(run) == weights(tmp_path / "long") != before
    earlier = run / "earlier" / "1"
    assert weights(earlier) == before
    assert (earlier / "evaluation" / "report.html").read_text() == report
    assert (earlier / "checkpoints" / "fine_tuning.ckpt").is_file()


def test_a_longer_cosine_schedule_is_followed_from_the_first_new_step(config, whole, run):
    shutil.copytree(whole, run)
    rates = []
    step = PredictorPlan.training_step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            PredictorPlan,
            "training_step",
            lambda plan, *rest: (
                rates.append(plan.trainer.optimizers[0].param_groups[0]["lr"]) or step(plan, *rest)
            ),
        )
        ncf.train(config, run, ["stages.judge.steps=20"])
    assert len(rates) == 10 and rates[0] == pytest.approx(0.003 / 2)
    assert rates == sorted(rates, reverse=True)


def test_a_half_finished_version_1_run_goes_on(run, caplog):
    shutil.copytree(HALF_FINISHED / "run", run)
    ncf.train(HALF_FINISHED / "tiny.yaml", run)
    assert "Resuming from step 4 of stage image" in caplog.text
    unbroken = torch.load(HALF_FINISHED / "unbroken-image.ckpt")["state"]
    torch.testing.assert_close(stage_state(run, "image"), dict(unbroken), rtol=0, atol=1e-4)
    ncf.train(HALF_FINISHED / "tiny.yaml", run, ["trainer.max_steps=14"])
    assert "Stage judge kept no optimiser state" in caplog.text
    assert "Resuming from step 12 of stage image." in caplog.text


def test_the_demo_draws_its_digits_again_after_a_stop(run, monkeypatch):
    from lightning_ncf.data_modules.morphomnist import generate

    def draw_half(root):
        write_bars(root, 30, 3)
        next(root.glob("t10k*")).unlink()
        signal.raise_signal(signal.SIGINT)

    command = ["demo", "--out", str(run), "trainer.max_steps=1", "wandb.mode=disabled"]
    monkeypatch.setattr(generate, "generate_demo", draw_half)
    assert main(command) == 75
    monkeypatch.setattr(generate, "generate_demo", lambda root: write_bars(root, 150, 13))
    assert main(command) == 0 and (run / MODEL_FILE).is_file()


def test_a_newer_or_damaged_record_is_refused(config, whole, run):
    record = shutil.copytree(whole, run) / "checkpoints" / "run.yaml"
    for text, shown in (("version: 3", "Upgrade lightning-ncf"), ("{", "damaged"), ("", "damaged")):
        record.write_text(text)
        with pytest.raises(ncf.InputError, match=shown):
            ncf.train(config, run)
