"""The manual builds, its links lead somewhere, and it agrees with the code. Nothing is fetched."""

import re
import subprocess
import sys
from dataclasses import fields

import pytest
from generated import MANUAL, OPTIONS, ROOT, refreshed
from markdown_it import MarkdownIt

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.result import Progress
from mpiamp.synthetic import Recipe

TEXTS = {page: page.read_text() for page in [*ROOT.glob("*.md"), *MANUAL]}
TOKENS = {page: MarkdownIt().enable("table").parse(text) for page, text in TEXTS.items()}
REFERENCE = TEXTS[ROOT / "docs" / "api.md"]


def spans(page, kind):
    return [child for token in TOKENS[page] for child in token.children or () if child.type == kind]


def anchors(page):
    """As a git host makes them."""
    tokens = TOKENS[page]
    headings = (tokens[k + 1].content for k, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_site_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    assert "solvers/driver.py --&gt;" in (tmp_path / "architecture.html").read_text()
    built = (tmp_path / "api.html").read_text()
    assert "message_bits" in built and 'id="mpiamp.transforms.Wavelets.synthesise"' in built


def test_links_work_in_the_plain_files():
    broken = []
    for page in TEXTS:
        targets = [link.attrs["href"] for link in spans(page, "link_open")]
        for target in targets + [picture.attrs["src"] for picture in spans(page, "image")]:
            name, _, anchor = target.partition("#")
            file = (page.parent / name).resolve() if name else page
            if "://" not in target and not (file.exists() and (not anchor or anchor in anchors(file))):
                broken.append((page.name, target))
    assert not broken


def test_the_files_that_pages_name_exist():
    pages = [ROOT / "CONTRIBUTING.md", *MANUAL]
    code = " ".join(span.content for page in pages for span in spans(page, "code_inline"))
    named = set(re.findall(r"\b(?:jobs|slurm|docs|tests|mpiamp|native)/[\w/-]+\.\w+", code))
    assert {name for name in named if not (ROOT / name).exists()} == {"mpiamp/solvers/iht.py"}


def test_the_architecture_names_real_files_and_every_folder():
    package = ROOT / "mpiamp"
    named = set(re.findall(r"(?:\w+/)*\w+(?:\.py|/)", TEXTS[ROOT / "docs" / "architecture.md"]))
    folders = (ROOT, package, package / "solvers")
    assert not [name for name in named if not any((folder / name).exists() for folder in folders)]
    packages = {file.parent.name for file in package.glob("*/__init__.py")}
    assert packages <= {name.split("/")[0] for name in named}


def test_no_block_escapes_the_tests():
    """A block is run, or is a file that a later block of its page runs, or is text."""
    for page, tokens in TOKENS.items():
        blocks = [token for token in tokens if token.type in ("fence", "code_block")]
        for k, block in enumerate(blocks):
            if listing := re.fullmatch(r'\w+ title="(\S+)"', block.info):
                assert any(each.info == "sh" and listing[1] in each.content for each in blocks[k:]), page
            else:
                assert block.info in ("python", "sh", "text"), (page, block.map)
    skips = re.findall(r"(?m)^<!-- skip.*", "".join(TEXTS.values()))
    assert len(skips) <= 5 and all(re.fullmatch(r'<!-- skip: next ".+" -->', skip) for skip in skips)


def test_every_gallery_script_has_a_page_and_a_small_picture():
    scripts = sorted((ROOT / "docs" / "gallery").glob("*.py"))
    assert scripts
    for script in scripts:
        assert f'title="docs/gallery/{script.name}"' in TEXTS[script.with_suffix(".md")]
        assert f"({script.stem}.md)" in TEXTS[script.with_name("index.md")]
        assert script.with_suffix(".png").stat().st_size < 100_000


def test_generated_parts_are_current():
    stale = [page.name for page in MANUAL if refreshed(TEXTS[page]) != TEXTS[page]]
    assert not stale, "run: python tests/docs/generated.py"


def test_the_reference_has_every_field_and_the_commands_page_every_option():
    names = [*Progress._fields, *(field.name for field in fields(mpiamp.Result))]
    assert not [name for name in names if f"`{name}`" not in REFERENCE]
    usage = TEXTS[ROOT / "docs" / "usage.md"]
    flags = {name: name.replace("_", "-") for name in OPTIONS if name not in ("groups", "picture_denoiser")}
    assert not [name for name, flag in flags.items() if not re.search(rf"`--(no-)?{flag}[ `]", usage)]


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
def test_the_reference_has_every_key_of_details(method):
    A, y, _ = Recipe(120, 200, sparsity=6, snr_db=30).make()
    told = {"sparsity": 6} if METHODS[method].needs else {}
    details = mpiamp.solve(A, y, method=method, **told).details
    assert not [key for key in details if f"`{key}`" not in REFERENCE]
