"""Input past each stated limit is refused, and input just under it is read.

One process tries them all. It is killed if it takes more memory or processor time than its caps.
"""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
from itertools import combinations, islice

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """
import json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from lightning_ncf.config.loading import load_config
from lightning_ncf.data_modules.idx import read_idx
from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph
from lightning_ncf.tables import read_table

def fit(path):
    from lightning_ncf.scm.inference import infer_variables
    infer_variables(read_table(path), ["x"], {})

readers = {"config": load_config, "graph": as_graph, "table": read_table, "idx": read_idx}
readers["override"] = lambda path: load_config("toy1", [path.read_text()])
readers["levels"] = fit
outcomes = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    print(path.name, file=sys.stderr)
    try:
        readers[path.name.partition("-")[0]](path)
        outcomes[path.name] = "was read"
    except InputError as error:
        outcomes[path.name] = str(error)
print(json.dumps(outcomes))
"""


def edges(nodes, count, form):
    return "".join(form % pair for pair in islice(combinations(range(nodes), 2), count))


def aliases(first, repeat):
    levels = (f"a{n}: &a{n} {repeat % ', '.join([f'*a{n - 1}'] * 9)}\n" for n in range(1, 12))
    return f"a0: &a0 {first}\n{''.join(levels)}graph: *a11"


def columns(count):
    return ",".join(f"x{n}" for n in range(count)) + "\n" + "1," * (count - 1) + "1\n"


def levels(count):
    return "x\n" + "".join(f"level{n}\n" for n in range(count))


def far_cell(place):
    def write(path):
        book = openpyxl.Workbook()
        book.active["A1"], book.active[place] = "x", 1
        book.save(path)

    return write


def packed_spaces(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(101):
            member.write(b" " * 10**7)


def repeated_text(path):
    cells = pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int32), ["a" * 10**5])
    pq.write_table(pa.table({"x": cells}), path, store_schema=False)


def many_values(path):
    """Only the footer, which says how many there are."""
    table, footers = pa.table({"x": np.zeros(10**6, bool)}), []
    pq.write_table(table, path, metadata_collector=footers)
    pq.write_metadata(table.schema, path, metadata_collector=footers * 1001)


def packed_zeros(*shape):
    header = gzip.compress(struct.pack(">HBB2I", 0, 8, 2, *shape))
    return lambda path: path.write_bytes(header + gzip.compress(bytes(10**7)) * 500)


CASES = {
    "config-long.yaml": ("#" * 1_000_001, "over 1,000,000 bytes"),
    "config-dense.yaml": (f"graph: [{'a,' * 400_000}]", "over 50,000 values"),
    "config-aliases.yaml": (aliases("[a]", "[%s]"), "over 50,000 values"),
    "config-merges.yaml": (aliases("{a: 1}", "{<<: [%s]}"), "over 50,000 values"),
    "config-texts.yaml": (aliases("a" * 100_000, "[%s]"), "1,000,000 characters"),
    "config-itself.yaml": ("graph: &a [*a]", "over 20 levels"),
    "config-deep.yaml": ("graph: " + "[" * 900_000, "over 20 levels"),
    "config-loop.yaml": ("extends: config-loop.yaml", "8 files deep"),
    "config-number.yaml": ("graph: a -> b\nseed: 0x" + "f" * 900_000, "line 2, a whole number"),
    "config-twice.yaml": ("data: {}\ngraph: a -> b\ndata: {}", "line 3, the key 'data'"),
    "config-largest.yaml": ("graph:\n" + edges(500, 10_000, "- [v%d, v%d]\n"), "was read"),
    "override-deep": ("a." * 100_000 + "a=1", "20 levels"),
    "override-long": ("seed=" + "1" * 1_000_000, "1,000,000 characters"),
    "override-path": ("graph=" + "a" * 100_000, "graph"),
    "graph-nodes.csv": ("cause,effect\n" + edges(501, 500, "v%d,v%d\n"), "1 to 500"),
    "graph-edges.csv": ("cause,effect\n" + edges(500, 10_001, "v%d,v%d\n"), "limit is 10,000"),
    "graph-name.csv": ("cause,effect\na," + "b" * 1001, "1 to 1,000 characters"),
    "graph-long.csv": ("cause,effect\n" + "a,b\n" * 250_000, "over 1,000,000 bytes"),
    "graph-long.dot": (f"digraph {{{'a -> b;' * 15_000}}}", "over 100,000 bytes"),
    "graph-deep.dot": (f"digraph {'{' * 60}a{'}' * 60}", "subgraphs"),
    "graph-deep.gml": ("graph [" + "a [" * 100_000, "Cannot read"),
    "table-wide.csv": (columns(20_001), "over 20,000 columns"),
    "table-widest.csv": (columns(20_000), "was read"),
    "table-corner.xlsx": (far_cell("XFD1048576"), "row 1,048,576 and column 16,384"),
    "table-far.xlsx": (far_cell("CU1000000"), "25,000,000 cells"),
    "table-packed.xlsx": (packed_spaces, "over 1,000,000,000 bytes"),
    "table-text.parquet": (repeated_text, "8,000,000,000 bytes"),
    "table-values.parquet": (many_values, "1,000,000,000 values"),
    "idx-long.gz": (packed_zeros(2, 2), "too long"),
    "idx-large.gz": (packed_zeros(500, 10**7), "over 4,000,000,000 bytes"),
    "levels-many.csv": (levels(1001), "limit is 1000"),
    "levels-most.csv": (levels(1000), "was read"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in CASES.items():
        if callable(content):
            content(folder / name)
        else:
            (folder / name).write_text(content)
    done = subprocess.run([sys.executable, "-c", CAPPED, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_a_limit_holds_under_caps_on_memory_and_time(outcomes, name):
    assert CASES[name][1] in outcomes[name]
    assert len(outcomes[name]) < 1000
