"""The manual: its snippets pass their assertions, its commands parse, and its links resolve."""

import ast
import re
import shlex
import shutil
from importlib import import_module

import pytest

from recant_d2.cli.main import COMMANDS, main
from recant_d2.config import load_config
from recant_d2.data.readers import DATASET_READER_REGISTRY
from scripts.config_docs import build_key_table
from tests.factories import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("datasets/*.md")])


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def parametrize_pages(language):
    pages = [page for page in PAGES if read_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@parametrize_pages("python")
def test_snippets_pass_their_assertions(page, trained_run, shapes_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained_run, "output/run")
    shutil.copytree(ROOT / "docs/pictures", "docs/pictures")
    for name in ("photo.jpg", "image.jpg"):
        shutil.copy("docs/pictures/coffee.jpg", name)
    shutil.copy(shapes_file, "mine.jsonl")
    snippets = "\n".join(read_code_blocks(page, "python"))
    assert any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(snippets)))
    exec(compile(snippets, page.name, "exec"), {"__name__": page.stem})


@parametrize_pages("sh")
def test_commands_use_existing_options_configs_and_keys(page, monkeypatch):
    def check_config(args):
        if hasattr(args, "config_file") and "/config.yaml" not in args.config_file:
            load_config(args.config_file, args.opts)

    for name in COMMANDS:
        monkeypatch.setattr(import_module(f"recant_d2.cli.{name}"), "run", check_config)
    for line in "".join(read_code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r" \[--.*?\]", "", line), comments=True)
        if "train_net.py" in words:
            main(["train", *words[words.index("train_net.py") + 1 :]])
        elif words[:1] == ["recant"]:
            main(words[1:])
        elif words[:1] == ["python"] and words[1].endswith(".py"):
            assert (ROOT / words[1]).is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_key_table_is_current():
    assert (ROOT / "docs/config.md").read_text().endswith(build_key_table()), "run config_docs.py"


@pytest.fixture(autouse=True)
def isolate_reader_registry(monkeypatch):
    """A snippet registers a reader, which would otherwise accept other tests' files."""
    monkeypatch.setattr(DATASET_READER_REGISTRY, "_obj_map", dict(DATASET_READER_REGISTRY))
