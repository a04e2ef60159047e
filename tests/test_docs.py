"""Every example in the manual runs as it is written, only shorter."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydantic import BaseModel

import lightning_ncf as ncf
from lightning_ncf.cli import main
from lightning_ncf.cli.main import _parser
from lightning_ncf.config.explain_run import ExplainConfig
from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.config.schema import Config
from lightning_ncf.counterfactuals.distances import DISTANCES
from lightning_ncf.data_modules.idx import write_idx
from lightning_ncf.data_modules.morphomnist.files import read_split, write_split
from lightning_ncf.data_modules.sources import SOURCES
from lightning_ncf.scm.attributes import MECHANISMS

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}
SHORTER = {"count=2000": "count=120", "trainer.max_steps=1500": "trainer.max_steps=3"}
QUICK = {
    "train": "trainer.max_steps=3 evaluation.max_rows=8 evaluation.costly_rows=2",
    "evaluate": "evaluation.max_rows=8 evaluation.costly_rows=2",
    "explain": "trainer.max_steps=150 warmup=20 draws=8 experiments.rows=4 "
    "experiments.sweep_rows=4 experiments.clusters=[] "
    "experiments.prior_scales=[] experiments.proximity_weights=[]",
}
# These need a network, an account or a cluster, and are only parsed here. test_jobs, test_tracking
# and test_morphomnist_generate run them on loopback or against mocks.
ELSEWHERE = re.compile(r"wandb\.mode=online|wandb layout|trainer\.devices=|data/downloaded")
NOT_OURS = ("make ", "torchrun ", "sbatch ", "wandb ", "DATA=")


def run_page(name):
    """Returns the names that its Python defined."""
    text, module = TEXTS[name], ModuleType("page")
    for slow, quick in SHORTER.items():
        text = text.replace(slow, quick)
    sys.modules["page"] = module
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        assert language in ("python", "sh", "yaml", "text")
        if language == "python":
            exec(block, vars(module))
        elif language == "yaml":
            Path(block.split()[1]).write_text(block)
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            run_line(line)
    return vars(module)


def run_line(line):
    words = shlex.split(line, comments=True)
    if not words or line.startswith(NOT_OURS):
        return
    if words[0] != "ncf":
        subprocess.run(line, shell=True, check=True)
    elif ELSEWHERE.search(line):
        parse_overrides(_parser().parse_known_args(words[1:])[1])
    else:
        assert main([*words[1:], *QUICK.get(words[1], "").split()]) == 0, line


@pytest.fixture(autouse=True)
def _workshop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    before = [(each, each.copy()) for each in (MECHANISMS, DISTANCES, SOURCES)]
    yield
    for registry, content in before:
        registry.clear()
        registry.update(content)


def plants():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"water": rng.uniform(0, 50, 300), "soil": ["clay", "sand"] * 150})
    table["height"] = 10 + table["water"] / 2 + rng.normal(size=300)
    table["fruit"] = rng.poisson(table["height"] / 4)
    table.to_csv("plants.csv", index=False)
    table[:9].to_csv("rows.csv", index=False)


def test_every_page_with_an_example_is_run_here():
    shown = {name for name, text in TEXTS.items() if re.search("```(python|sh)", text)}
    tested = set(re.findall(r'run_page\("([\w-]+)"\)', Path(__file__).read_text(encoding="utf-8")))
    assert shown == tested


def test_readme():
    plants()
    answer = run_page("README")["answer"]
    assert "backtracked" in set(answer.status) and len(pd.read_csv("answers/answers.csv")) == 9


def test_tables():
    plants()
    assert len(run_page("tables")["answer"].samples) == 5 * 200
    assert pd.read_csv("answers/answers.csv")["height"].dropna().eq(30).all()


def test_own_images(capsys):
    for split, count in (("train", 60), ("test", 12)):
        for part in ("samples", "factors"):
            Path("3DIdentBOX", split, part, "m1").mkdir(parents=True)
        factors = np.random.default_rng(count).uniform(-0.3, 0.3, (count, 10))
        np.save(f"3DIdentBOX/{split}/factors/m1/raw_latents.npy", factors)
        for k in range(count):
            Image.new("RGBA", (9, 9), (k, 0, 7, 255)).save(
                f"3DIdentBOX/{split}/samples/m1/{k:03}.png"
            )
    names = run_page("own-images")

    answer, written = names["answer"], pd.read_csv("answers/answers.csv")
    assert answer.images.shape == (8, 28, 36, 3) and len(written) == 8
    answered = written["photo"].dropna()
    assert len(answered) and (written["brightness"][answered.index] == 200).all()
    for row, name in answered.items():
        assert (
            np.abs(np.asarray(Image.open(f"answers/{name}"), int) - answer.images[row]).mean() < 1
        )
    first = Image.open(Path("shapes", names["table"]["photo"].iloc[0]))
    assert np.array_equal(names["first"].transpose(1, 2, 0), first)
    from_folder, from_pack = (
        pd.read_parquet(f"runs/shapes/{name}/rows.parquet")
        for name in ("evaluation", "evaluation-2")
    )
    pd.testing.assert_frame_equal(from_folder, from_pack)
    angles = pd.read_parquet("runs/strong/evaluation/rows.parquet").filter(like="/gamma").dropna()
    assert (
        angles["error/wrapped/gamma"] <= angles["error/predictor/gamma"].clip(upper=1) + 1e-9
    ).all()

    first.rotate(180).save(first.filename)
    assert (
        main(["train", "shapes/config.yaml", "--out", "runs/shapes", *QUICK["train"].split()]) == 1
    )
    assert "data has since changed" in capsys.readouterr().err


def test_images_and_the_pages_that_use_its_run(digits):
    Path("MNIST").mkdir()
    for split, count in (("train", 60), ("t10k", 12)):
        images, table = (each[:count] for each in read_split(digits, split))
        write_idx(images, Path(f"MNIST/{split}-images-idx3-ubyte.gz"))
        write_idx(table["digit"].to_numpy(np.uint8), Path(f"MNIST/{split}-labels-idx1-ubyte.gz"))
        write_split(Path(), split, images, table)
    assert run_page("images")["answer"].verdict["natural"].any()
    run_page("formats")
    assert ncf.info("shared.ckpt")["paths"] == {}
    shutil.copytree("runs/hscm", "runs/vscm")
    assert set(run_page("evaluation")["callback"].results.rows["method"]) >= {"do", "natural"}
    assert set(pd.read_csv("compared/comparison.csv")["model"]) == {"hscm", "vscm"}
    shutil.rmtree("runs/toy2")
    assert run_page("runs")["model"].steps["attributes"] > 0


def test_clusters_and_dashboards():
    run_page("clusters")
    run_page("dashboards")
    assert not any(Path().iterdir()), "these examples are all for other machines"


def test_explanations():
    names = run_page("explanations")
    advice, shorter, rows = names["advice"], names["shorter"], names["rows"]
    assert (names["lender"].predict_proba(advice.options)[:, 1] >= 0.5).all()
    assert len(shorter.options) and (advice.options["hours"] <= 50).all()
    assert (shorter.options["hours"] < rows["hours"].reindex(shorter.options.index, level=0)).all()
    assert names["again"].options.equals(names["grouped"].options)
    assert len(names["caused"].options) and not names["caused"].actions["income"].any()


def test_fairness():
    assert "'female' pays" in run_page("fairness")["audit"].findings()[0]


def test_the_explain_command(real_data):
    rng = np.random.default_rng(0)
    columns = {"age": range(20, 60), "income": range(20, 90), "debt": range(9), "sex": [*"fm"]}
    loans = pd.DataFrame({name: rng.choice(each, 400) for name, each in columns.items()})
    loans["race"], loans["decision"] = loans["sex"][::-1].array, "declined"
    loans.loc[loans["income"] > 55, "decision"] = "approved"
    loans.to_csv("loans.csv", index=False)
    loans[:8].to_csv("applicants.csv", index=False)
    Path("TABULAR").symlink_to(real_data / "tabular")
    run_page("explain-command")
    assert pd.read_csv("strict/options.csv")["probability"].min() >= 0.8
    assert "Table 2" in Path("runs/german/report.html").read_text(encoding="utf-8")


def test_extending():
    names = run_page("extending")
    assert float(names["model"].scm["drag"].rate.detach()) == pytest.approx(3, abs=0.05)
    assert names["answer"].values["speed"].tolist() == pytest.approx([4 / 3] * 5, abs=0.15)
    assert list(ncf.load("runs/trials").variables) == ["speed", "drag"]


def keys_of(section):
    for name, field in section.model_fields.items():
        yield name
        waiting = [field.annotation]
        while waiting:
            kind = waiting.pop()
            waiting += getattr(kind, "__args__", ())
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from keys_of(kind)


def test_every_setting_and_public_name_is_in_the_manual():
    code = " ".join(re.findall(r"`+[^`]+`+", " ".join(TEXTS.values())))
    assert {*keys_of(Config), *keys_of(ExplainConfig)} <= set(re.findall(r"\w+", code))
    assert set(ncf.__all__) <= set(re.findall(r"ncf\.(\w+)", TEXTS["api"]))


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[name]):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
