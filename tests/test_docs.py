"""Runs the manual, a page at a time, in one namespace and an empty directory.

A `python` block is executed, and so are the `nestkit` commands of an `sh` block. On the line
before a block, `<!-- not run -->` skips it and `<!-- file: NAME -->` also saves it as NAME.
"""

import re
from pathlib import Path

import pytest

import nestkit as nk
from nestkit.cli import main as cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


@for_each_page
def test_code_blocks_run(page, command):
    text, namespace = read_page(page), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        directive, language, code = block[1] or "", block[2], block[3]
        if directive.startswith("file: "):
            Path(directive.removeprefix("file: ")).write_text(code, encoding="utf-8")
        if language == "python":
            padding = "\n" * text.count(
                "\n", 0, block.start(3)
            )  # so that tracebacks give the page's line numbers
            compiled = compile(padding + code, str(page), "exec")
            if directive != "not run":
                exec(compiled, namespace)
        elif language == "sh" and directive != "not run":
            for line in re.findall(r"^nestkit (.*)", code.replace("\\\n", " "), re.MULTILINE):
                result = command(line)
                assert result.exit_code == 0, f"nestkit {line}\n{result.output}"


@for_each_page
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", BLOCK.sub("", read_page(page)))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_readme_lists_every_page():
    readme = read_page("README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    "module", ["", "priors", "models", "estimators", "criteria", "plots", "adapters"]
)
def test_api_page_has_every_public_name(module):
    words = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", read_page("docs/api.md")))))
    assert set(getattr(nk, module, nk).__all__) <= words


def test_command_page_has_every_option():
    page = read_page("docs/command-line.md")
    for name, command in cli.nestkit.commands.items():
        flags = [flag for p in command.params for flag in p.opts if flag.startswith("--")]
        assert [word for word in (f"nestkit {name}", *flags) if word not in page] == []
