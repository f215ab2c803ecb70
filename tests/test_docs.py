"""The manual's examples run, its links lead somewhere, and its references are current."""

import gc
import inspect
import re
import runpy
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import finish, spawn

import pnnjax
from pnnjax.cli.dispatch import load_command
from pnnjax.cli.flags import parse_flags
from pnnjax.training.objectives import OBJECTIVES

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=lambda path: path.name)


@each("page", [page for page in PAGES if "```python" in page.read_text("utf-8")])
@pytest.mark.slow
@pytest.mark.usefixtures("reports")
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


def commands(page):
    """The words of each command in the page's shell blocks, and in backticks in its text."""
    text = page.read_text("utf-8")
    blocks = re.findall(r"^```bash\n(.*?)^```", text, re.S | re.M)
    lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]
    for line in [*lines, *re.findall(r"`(pnnjax \w+ --[^`A-Z]*)`", text)]:
        for part in line.split("&&"):
            if words := shlex.split(re.sub(r'"\$\w+"', "0", part), comments=True):
                yield [word for word in words if not re.fullmatch(r"&|srun|[A-Z_]+=\d+", word)]


@each("page", [page for page in PAGES if page.name not in ("api.md", "settings.md")])
def test_shell_examples_are_accepted(page):
    for program, *words in commands(page):
        for word in (program, *words):
            if word.startswith(("configs/", "experiments/", ".ci/")):
                assert (ROOT / word).exists(), word
        if program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "pnnjax" and words[-1] not in ("--help", "--data", "--config"):
            flags = parse_flags(load_command(words[0]), words[1:])
            if words[0] == "train":
                fields = pnnjax.Config.__dataclass_fields__
                config = pnnjax.Config(**{name: flags[name] for name in fields if name in flags})
                assert config.objective in OBJECTIVES or ":" in config.objective


@pytest.mark.slow
def test_the_first_run_prints_what_the_readme_shows(cli):
    def masked(text):
        return re.sub(r"-?\d[\d.,e+]*", "0", " ".join(re.sub("─+", "", text).split()))

    outputs = []
    for recipe in re.findall(r"pnnjax (train [^$\n]*)", (ROOT / "Makefile").read_text()):
        words = [ROOT / word if word.startswith("configs/") else word for word in recipe.split()]
        # These train for long enough that the usual compiler is the quicker one.
        outputs.append(finish(spawn(*words, XLA_FLAGS=""))[0])
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert masked(shown) in masked(outputs[0])
    assert "".join(outputs).count("\n") <= 30
    # A machine that rounds differently ends with other weights, and picks other rows.
    proved = pnnjax.load("runs/parity").summary["bounds"]["tensor"]["error"]["value"]
    assert 100 * proved == pytest.approx(float(re.findall(r"most\s+([\d.]+)%", shown)[1]), abs=2.5)
    assert pnnjax.load("runs/run").summary["certificate"] < 0.19
    for _, *words in commands(ROOT / "docs/tutorial-benchmark.md"):
        if words[0] in ("certify", "predict"):
            assert cli(*(word.replace("runs/picked", "runs/run") for word in words))[0] == 0


def test_the_release_has_one_number():
    assert f"\n## {pnnjax.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert f"\nversion: {pnnjax.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_every_public_function_documents_its_arguments_and_result():
    for suffix in runpy.run_path(str(ROOT / "docs/build_reference.py"))["MODULES"]:
        module = import_module(f"pnnjax{suffix}")
        for function in filter(inspect.isfunction, (getattr(module, n) for n in module.__all__)):
            wanted = [f"    {name}: " for name in inspect.signature(function).parameters]
            for phrase in ("Returns:", *wanted):
                assert phrase in inspect.getdoc(function), (function.__name__, phrase)


def test_references_are_current():
    for path, content in runpy.run_path(str(ROOT / "docs/build_reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == content, "run `make reference`"


@each("path", sorted(ROOT.glob("notebooks/*.ipynb")))
@pytest.mark.slow
def test_notebooks_run(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    # The kernel collects garbage as seldom as the tests' own process does.
    startup = f"--IPKernelApp.code_to_run=import gc; gc.set_threshold({gc.get_threshold()[0]})"
    resources = {"metadata": {"path": tmp_path}}
    NotebookClient(notebook, timeout=600, resources=resources, extra_arguments=[startup]).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@each("path", sorted(ROOT.glob("configs/*.toml")))
def test_shipped_configurations_are_valid(path):
    assert pnnjax.data.is_named_dataset(pnnjax.Config.from_toml(path).data)


@pytest.mark.slow
def test_a_figure_script_writes_its_four_files(tmp_path):
    script = ROOT / "experiments/figure_01_threshold.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".pdf", ".png", ".svg"]
    assert (tmp_path / "01_threshold.csv").read_text().splitlines()[1] == "2,0.5"
