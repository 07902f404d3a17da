"""The manual matches the product. Run as a module, this writes the options tables again."""

import itertools
import os
import re
import subprocess
import sys

import pytest

from pipeline import Config
from pipeline.cli.flag_parser import shown_default
from pipeline.config.declaration import declarations, defaults
from pipeline.config.rules import objectives_taking
from pipeline.config.values import switch
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md"]
OPTIONS = ROOT / "docs/options.md"
DEMO = re.search(r"demo:.*\n\t\$\(BIN\)/((?:.*\\\n)*.*)", (ROOT / "Makefile").read_text())[1]


def options_page():
    def cell(text):
        return re.sub(r"--\w+|'[^' ]+'|<\w+>|\[unusedN\]", r"`\g<0>`", text).replace("|", "\\|")

    lines = [OPTIONS.read_text().partition("-->\n")[0] + "-->"]
    for group, members in itertools.groupby(declarations(Config).items(), lambda item: item[1].group):
        lines += ["", f"## {group.capitalize()}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        for name, declared in members:
            value = "" if declared.parse is switch else f" {declared.placeholder}{' ...' * declared.many}"
            usual = defaults(Config)[name]
            default = "off" if usual is False else shown_default(usual)
            only = f" Only for {', '.join(objectives_taking(name))}." if objectives_taking(name) else ""
            lines.append(f"| `--{name}{value}` | {default} | {cell(declared.help)}{only} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_the_declarations():
    assert OPTIONS.read_text() == options_page()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_their_anchors_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def examples(page):
    """Not the set-up commands, which have run by the time that tests do."""
    blocks = re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text())
    return [(language, code) for language, code in blocks if not re.search(r"(?m)^make |pip install", code)]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a command in a folder like the checkout after `make demo`."""
    folder = tmp_path_factory.mktemp("docs")
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}

    def run(*command):
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)

    assert run("bash", "-c", DEMO).returncode == 0
    return run


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(shell, page):
    commands, script = (
        "\n".join(code for kind, code in examples(page) if kind == language) for language in ("sh", "python")
    )
    for done in (shell("bash", "-euo", "pipefail", "-c", commands), shell("python", "-c", script)):
        assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    OPTIONS.write_text(options_page())
