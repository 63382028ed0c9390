"""The manual and the notebooks, against the product."""

import dataclasses
import re
import shlex

import pytest

import nptn_jax
from nptn_jax._src.cli.commands import COMMANDS
from nptn_jax._src.config import make_config
from nptn_jax._src.names import USUAL_WEIGHTS
from scripts import publish_performance, publish_results
from tests.helpers import ROOT, TINY_DINOV2, finish, start

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


def commands():
    texts = [block for name in PAGES for block in blocks(name, "sh")]
    texts += [command.description for command in COMMANDS.values()]
    texts = "\n".join(texts).replace("\\\n", " ").replace("$layer", "conv")
    texts = re.sub(r"\$(SLURM_ARRAY_TASK_ID|seed)", "0", texts)
    return sorted(set(re.findall(r"^\s*(?:srun |\w+=\S+ )?nptn ([^>#\n]*)", texts, re.MULTILINE)))


def test_the_results_pages_are_those_of_the_records():
    for path, text in publish_results.pages().items():
        assert path.read_text() == text


def test_the_performance_tables_are_those_of_the_records():
    assert publish_performance.PAGE.read_text() == publish_performance.page_text()


def test_the_readmes_results_are_on_the_results_page():
    quoted = re.findall(r"\d+\.\d+ ± \d+\.\d+", PAGES["README.md"].read_text())
    assert quoted
    tables = PAGES["result_tables.md"].read_text()
    assert [figure for figure in quoted if figure not in tables] == []


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    def exists(file, heading):
        target = PAGES[name].parent / file if file else PAGES[name]
        if not (heading and target.exists()):
            return target.exists()
        titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        return heading in (re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text())
    assert [link for link in links if not exists(*link)] == []


def test_every_public_name_and_command_is_in_the_reference():
    text = PAGES["api.md"].read_text()
    names = [*nptn_jax.__all__, *(f"nptn {name}" for name in COMMANDS)]
    assert [name for name in names if not re.search(f"`{name}[`(]", text)] == []


@pytest.mark.parametrize("command", commands())
def test_commands_are_valid(command, nptn, monkeypatch, tiny_hub):
    name, *arguments = shlex.split(command)
    fields = {field.name for field in dataclasses.fields(nptn_jax.Config)}

    def check_settings(*_, **options):
        make_config({key: value for key, value in options.items() if key in fields and value})

    if name == "study":
        arguments.append("--dry_run")
    elif name in COMMANDS:
        monkeypatch.setitem(
            COMMANDS, name, dataclasses.replace(COMMANDS[name], action=check_settings)
        )
    nptn(name, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "python")])
def test_python_examples_run(name, tmp_path):
    code = "\n".join(['__name__ = "manual"', *blocks(name, "python")])
    finish(start("-c", code, cwd=tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_show_pictures(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    def pictures():
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    notebook = nbformat.read(path, 4)
    committed = pictures()
    for cell in notebook.cells:  # One epoch runs the same code, in a fraction of CI's time.
        cell.source = re.sub(r"\bepochs=\d+", "epochs=1", cell.source)
        cell.source = cell.source.replace(USUAL_WEIGHTS, str(TINY_DINOV2))
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    (tmp_path / "notebooks").mkdir()
    nbclient.execute(notebook, cwd=str(tmp_path / "notebooks"), timeout=600)
    assert pictures() == committed > 0
