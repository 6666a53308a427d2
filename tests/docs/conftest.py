import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))


def pytest_addoption(parser):
    parser.addoption("--draw", action="store_true", help="replace the gallery's pictures with new ones")
