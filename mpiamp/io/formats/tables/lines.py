"""From text to rows of cells: the lines, the comments among them, and the separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from mpiamp.errors import InputError
from mpiamp.io.formats.tables.cells import is_number

Row = tuple[int, list[str]]
"""The number of the line on which it starts, from 1, and the cells."""

SEPARATORS = ("\t", ";", ",", "|", " ")
COMMENTS = ("#", "%")
SAMPLE_ROWS = 100
ONE_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")


def lines_of(text: str, start: int = 0, stop: int | None = None) -> Iterator[str]:
    """With their ends. Unlike `splitlines` it copies only what is used, and knows no other line end."""
    stop = len(text) if stop is None else stop
    while start < stop:
        end = text.find("\n", start, stop) + 1 or stop
        yield text[start:end]
        start = end


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that have content, without their empty last cells."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells
        number = reader.line_num + 1


def is_comment(line: str) -> bool:
    """#N/A and #DIV/0! are a spreadsheet's errors, and must not hide their row."""
    return line.lstrip().startswith(COMMENTS) and not re.match(r"\s*#(N/A|[A-Z/0]+[!?]|#+[,;\t])", line)


def find_separator(text: str, path: str) -> str:
    """The one that cuts most cleanly into numbers."""
    starts = (line[:4000] for line in islice(_content(text), SAMPLE_ROWS))
    sample = [line.partition(" #")[0] for line in starts if re.search(r"\d", line)]
    # Titles and the header are among the first lines.
    sample = sample[len(sample) // 2 :][-10:]
    scores, words = {}, {}
    for separator in SEPARATORS:
        cut = (cells for line in sample for _, cells in rows_of([line], separator))
        rows = [cells for cells in cut if any(map(is_number, cells))]
        cells = [cell for row in rows for cell in row if cell.strip()]
        if 2 * sum(len(row) > 1 for row in rows) > len(rows):
            numbers = sum(map(is_number, cells))
            scores[separator] = numbers / len(cells) * len(rows)
            words[separator] = len(cells) - numbers + len(sample) - len(rows)
    # Spaces also cut a name such as "sample 7", which finds one more number but no fewer words.
    if " " in scores and any(count <= words[" "] for each, count in words.items() if each != " "):
        del scores[" "]
    # Decimal commas also cut a line into numbers, but leave its real separator inside a cell.
    for separator in scores.keys() & {"\t", ";"}:
        if all(re.search(rf"[^,\s]{separator}[-+]?\d+,\d", line) for line in sample):
            scores.pop(",", None)
    single = sum(is_number(line.strip('"\r\n;\t')) and " " not in line.strip() for line in sample)
    if not scores or single > max(scores.values()):
        return next(
            (each for each in ",\t" if any(line.rstrip("\r\n").endswith(each) for line in sample)), ";"
        )
    best = max(scores, key=scores.__getitem__)
    return ";" if best == "," and _is_one_column(text, path) else best


def _content(text: str) -> Iterator[str]:
    return (line for line in lines_of(text) if line.strip() and not is_comment(line))


def _is_one_column(text: str, path: str) -> bool:
    """Lines such as 1,5 are two whole numbers, or one number with a decimal comma."""
    content = list(islice(_content(text), SAMPLE_ROWS))
    start = next((at for at, line in enumerate(content) if is_number(line[:100])), 0)
    if not all(ONE_DECIMAL_COMMA.fullmatch(line.strip()) for line in islice(_content(text), start, None)):
        return False
    data = [line.strip() for line in islice(_content(text), start, None)]
    if start:
        return "," not in content[start - 1]
    if any("," not in line or re.match(r"-0,|.*,0\d", line) for line in data):
        return True
    raise InputError(
        f"{path}: {data[0]!r} could be two whole numbers, or one with a decimal comma. Add a header line "
        "that names the column or the two columns"
    )
