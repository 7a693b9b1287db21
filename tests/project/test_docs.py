"""Runs the `sh` and `python` code blocks of each page, in order, in one scratch folder.

Each block is a process of its own, which finds the checkout's examples/ and .venv/ by those names.
"""

import re
import subprocess
import sys

import pytest

import harness

PAGES = sorted([*harness.ROOT.glob("*.md"), *harness.ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^( *)```(sh|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)#?([^)]*)")
INTERPRETERS = {"sh": ["bash", "-e", "-o", "pipefail"], "python": [sys.executable]}


def page_name(page):
    return str(page.relative_to(harness.ROOT))


def furnish(folder):
    for name in ("examples", ".venv"):
        (folder / name).symlink_to(harness.ROOT / name)
    (folder / "scripts").mkdir()
    for script in (harness.ROOT / "scripts").iterdir():
        stand_in = folder / "scripts" / script.name
        if script.name in ("setup", "test"):  # these two are what runs this test
            stand_in.symlink_to("/bin/true")
        else:
            stand_in.write_text(f'#!/bin/sh\nexec "{script}" "$@"\n')
            stand_in.chmod(0o755)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=page_name
)
def test_code_blocks_run(page, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    furnish(folder)
    text = page.read_text()
    for match in BLOCK.finditer(text):
        indent, language, code = match.groups()
        line = text.count("\n", 0, match.start()) + 1
        script = tmp_path / f"line_{line}.{language}"
        script.write_text(re.sub(f"(?m)^{indent}", "", code))
        # A file, not a pipe, which a daemon that the block leaves running would hold open.
        with open(tmp_path / "output", "w+", errors="replace") as output:
            result = subprocess.run(
                [*INTERPRETERS[language], script],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=3 * harness.PATIENCE,
            )
            output.seek(0)
            assert result.returncode == 0, f"{page_name(page)}:{line} failed:\n{output.read()}"


def test_the_slurm_page_shows_the_batch_scripts_as_they_are():
    shown = re.findall(r"(?s)```bash\n(.*?)```", (harness.ROOT / "docs/slurm.md").read_text())
    scripts = (harness.ROOT / "examples/slurm").glob("*.sbatch")
    assert sorted(shown) == sorted(script.read_text() for script in scripts) != []


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for name, anchor in LINK.findall(prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
