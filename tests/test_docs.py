"""The manual matches the product. Run as a module, this writes the lists of options again."""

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
MOST_OBJECTIVES_NAMED = 4  # a longer list tells a reader little, and the error for another objective has it


def options_page():
    def with_code(text):
        return re.sub(r"--\w+(=\w+)?|'[^' ]+'|<\w+>|\[unusedN\]", r"`\g<0>`", text)

    lines = [OPTIONS.read_text().partition("-->\n")[0] + "-->"]
    for group, members in itertools.groupby(declarations(Config).items(), lambda item: item[1].group):
        lines += ["", f"## {group.capitalize()}", ""]
        for name, declared in members:
            value = "" if declared.parse is switch else f" {declared.placeholder}{' ...' * declared.many}"
            usual = defaults(Config)[name]
            default = f" (default `{shown_default(usual)}`)" if usual else ""
            objectives = objectives_taking(name)
            only = f" Only for {', '.join(objectives)}." if 0 < len(objectives) <= MOST_OBJECTIVES_NAMED else ""
            lines.append(f"- `--{name}{value}`{default}: {with_code(declared.help)}{only}")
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


def quoted_output(page):
    """A pattern for each line of the `console` blocks, in which "..." stands for any text."""
    lines = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", page.read_text())).splitlines()
    return [".*".join(map(re.escape, line.split("..."))) for line in lines]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a folder like the checkout, and gives what it printed."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_demo_runs(shell):
    assert "is done" in shell("bash", "-c", DEMO)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_the_page_shows(shell, page):
    commands, script = (
        "\n".join(code for kind, code in examples(page) if kind == language) for language in ("sh", "python")
    )
    printed = shell("bash", "-euo", "pipefail", "-c", commands) + shell("python", "-c", script)
    assert [line for line in quoted_output(page) if not re.search(f"(?m)^{line}$", printed)] == [], printed


if __name__ == "__main__":
    OPTIONS.write_text(options_page())
