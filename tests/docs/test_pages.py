"""Runs every code block of the manual and the README, each page in order in a folder of its own.

CONTRIBUTING.md says how to write a block.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import SkipTest

import pytest
from generated import MANUAL, ROOT
from launching import kill_tree
from PIL import Image
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser, SkipParser

PAGES = [page for page in [ROOT / "README.md", *MANUAL] if re.search("```(sh|python)", page.read_text())]
SECONDS = 90


def shell(source):
    """Runs commands, all of which must succeed, and returns their standard output."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-euo", "pipefail", "-c", source], **pipes) as process:
        try:
            printed = process.communicate(timeout=SECONDS)[0]
        finally:
            kill_tree(process)
    print(printed)
    assert process.returncode == 0, source
    return printed


def run_shell_block(example):
    """A page's hidden checks get the output as `printed`, and its decimal numbers as `numbers`."""
    printed = shell(example.parsed)
    example.namespace.update(printed=printed, numbers=list(map(float, re.findall(r"-?\d+\.\d+", printed))))


READER = Sybil([PythonCodeBlockParser(), CodeBlockParser("sh", run_shell_block), SkipParser()])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Looks like the root of a clone, with this environment activated."""
    for name in ("docs", "jobs"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.filterwarnings("error::mpiamp.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_blocks_run(page, request):
    for name, content in re.findall(r'(?ms)^```\w+ title="([^"/]+)"\n(.*?)^```$', page.read_text()):
        Path(name).write_text(content)
    examples = list(READER.parse(page).examples())
    assert examples
    for example in examples:
        with suppress(SkipTest):
            example.evaluate()

    if page.parent.name == "gallery":
        with Image.open(f"{page.stem}.png") as drawn:
            assert drawn.convert("L").entropy() > 0.3, "the picture is blank"
            if request.config.getoption("--draw"):
                small = drawn.convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE)
                small.save(page.with_suffix(".png"), optimize=True)


def test_the_mice_are_predicted(data):
    printed = shell(f"bash docs/examples/mice.sh '{data}/plink/mouse_hs1940'")
    assert float(re.search(r"held-out mice: (\S+)", printed)[1]) > 0.45
    assert re.search(r" 17 +3\d{7} .*e-[12]\d\n", printed), "the histocompatibility complex is found"
