import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_ncf.api.changes import FromColumn, Relative, parse_change
from lightning_ncf.config.loading import dump_config, load_config, preset_names
from lightning_ncf.errors import InputError


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_survives_being_written_and_read(preset, tmp_path):
    config = load_config(preset)
    (tmp_path / "c.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "c.yaml") == config


def test_overrides_keep_the_rest_of_a_section():
    config = load_config("morphomnist-vscm", ["stages.judge.steps=7", "evaluation.eps=1e-2"])
    assert (config.stages.judge.steps, config.stages.judge.weight_decay) == (7, 0.05)
    assert (config.evaluation.eps, config.evaluation.change) == ((0.01,), (("intensity",),))
    assert config.image.kind == "vae"


def test_paths_are_relative_to_their_file_or_to_the_working_folder(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "edges.csv").write_text("cause,effect\na,b\n")
    (folder / "c.yaml").write_text("data: {table: t.csv}\ngraph: edges.csv\n")
    monkeypatch.chdir(tmp_path)
    config = load_config("project/c.yaml", ["data.test_table=2024"])
    assert config.data.table == str(folder / "t.csv")
    assert config.data.test_table == str(tmp_path / "2024")
    assert config.graph == (("a", "b"),)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=3", "unknown key 'trainer.max_step'. Did you mean 'max_steps'"),
        ("evaluation.eps=0", "between 0 and 1"),
        ("evaluation.eps=1.5", "between 0 and 1"),
        ("evaluation.eps=.nan", "between 0 and 1"),
        ("evaluation.change=n9", "Unknown variable 'n9'"),
        ("variables.n9=positive", "Unknown variable 'n9'"),
        ("graph=[n1 -> n2, n2 -> n3, n3 -> n1]", "cycle"),
        ("guide.architecture=residual", "different architectures"),
        ("seed", "key=value"),
        ("seed=[", "as YAML"),
        ("data={seed: 1, seed: 2}", "'seed' is given twice"),
        (f"evaluation.batch_size={2**63}", "a whole number is 2.63 or more"),
        ("seed=!!bool x", "tags"),
        ("data.table=a\0b", "no usable path"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("toy1", [override])


def test_levels_are_read_as_written():
    levels = ("no", "Yes", "010", "12:30", "2024-01-31", 7)
    override = f"variables.n1={{type: ordinal, levels: [{', '.join(map(str, levels))}]}}"
    config = load_config("toy1", [override, "trainer.progress=no", "seed=010"])
    assert config.variables["n1"].levels == levels
    assert (config.trainer.progress, config.seed) == (False, 10)


def test_aliases_and_merges_are_read(tmp_path):
    stages = "stages: {image: &s {steps: 7, ema: 0.5}, judge: {<<: *s, steps: 9}}"
    (tmp_path / "c.yaml").write_text(f"extends: toy1\n{stages}")
    judge = load_config(tmp_path / "c.yaml").stages.judge
    assert (judge.steps, judge.ema) == (9, 0.5)


def test_a_config_never_runs_code(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "c.yaml").write_text(f"graph: !!python/object/apply:os.mkdir ['{marker}']")
    with pytest.raises(InputError, match="as YAML"):
        load_config(tmp_path / "c.yaml")
    assert not marker.exists()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["seed", "data", "graph", "stages.image", "evaluation.eps", ""]),
    st.text(max_size=12),
)
def test_any_override_loads_or_is_refused_clearly(key, text):
    try:
        config = load_config("toy1", [f"{key}={text}"])
    except InputError as error:
        assert str(error)
    else:
        assert config.stages.image.steps > 0


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("a=1.5", ("a", "1.5")),
        ("a += 2", ("a", Relative(offset=2))),
        ("a-=2", ("a", Relative(offset=-2))),
        ("a*=1.1", ("a", Relative(factor=1.1))),
        ("a=@goal", ("a", FromColumn("goal"))),
        ("CD4+=3", ("CD4+", "3")),
        ("unknown+=3", ("unknown", Relative(offset=3))),
        ("CD4++=3", ("CD4+", Relative(offset=3))),
    ],
)
def test_changes_on_the_command_line(text, parsed):
    assert parse_change(text, ["a", "CD4+"]) == parsed


def test_help_imports_no_torch():
    code = (
        "import sys, contextlib\nfrom lightning_ncf.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\nsys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "evaluate" in done.stdout
