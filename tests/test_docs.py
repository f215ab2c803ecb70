"""The manual's examples run, its links lead somewhere, and its references are current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import pnnjax

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=lambda path: path.name)


@each("page", [page for page in PAGES if "```python" in page.read_text("utf-8")])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if file := re.match(r"# file: (\S+)", code):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)


@each("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_references_are_current():
    for path, content in runpy.run_path(str(ROOT / "docs/build_reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == content, "run `make reference`"


@each("path", sorted(ROOT.glob("notebooks/*.ipynb")))
def test_notebooks_run(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@each("path", sorted(ROOT.glob("configs/*.toml")))
def test_shipped_configurations_are_valid(path):
    assert pnnjax.data.is_named_dataset(pnnjax.Config.from_toml(path).data)


def test_a_figure_script_writes_its_three_files(tmp_path):
    script = ROOT / "experiments/figure_01_threshold.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".pdf", ".png"]
    assert (tmp_path / "01_threshold.csv").read_text().splitlines()[1] == "2,0.5"
