import re
from pathlib import Path

from launching import launch
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "image.py"


def test_the_example_recovers_the_photograph(tmp_path):
    done = launch("-o", tmp_path / "out.png", program=[EXAMPLE])
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("converged")
    assert float(re.search(r"PSNR (\S+) dB", done.stdout)[1]) >= 30
    with Image.open(tmp_path / "out.png") as figure:
        assert figure.width > 2 * figure.height
