"""Matrix Market, through SciPy.

SciPy's reader takes "1,5" and "1D+3" for 1, fills a short symmetric array with zeros, and crashes on a last
line with no line end. So it is given only text that has been checked against the header.
"""

import io
import re

import numpy as np
from scipy import sparse
from scipy.io import mminfo, mmread

from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import Loaded, checked_sparse, describe
from mpiamp.io.formats.text import plain_text
from mpiamp.machine import memory

HEADER = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*+.*\n?")
"""The banner, the comments and the line of sizes."""

WHOLE = rb"-?\d++"
REAL = rb"-?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
VALUES = {"pattern": [], "integer": [WHOLE], "unsigned-integer": [WHOLE], "complex": [REAL, REAL]}


def read_matrix_market(contents: Contents) -> None:
    path = contents.path
    text = plain_text(path).encode().replace(b"\r\n", b"\n") + b"\n"
    found = HEADER.match(text)
    assert found is not None
    header, body = found[0], _plain(text[found.end() :])
    del text, found
    vector = re.match(rb"\s*%+MatrixMarket\s+vector", header, re.IGNORECASE) is not None
    if vector:
        header, body = _as_column(header, body)
    rows, columns, entries, layout, field, symmetry = mminfo(io.BytesIO(header))
    if symmetry != "general" and rows != columns:
        raise InputError(f"{path} calls itself {symmetry}, but is {describe((rows, columns))}")
    size = 16 if field == "complex" else 8
    if layout == "coordinate":
        needed, tokens = entries * (size + 16) + 8 * max(rows, columns), [WHOLE, WHOLE]
    else:
        needed, tokens = rows * columns * size, []
        triangle = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        entries = rows * columns if symmetry == "general" else triangle
    memory.require(needed, f"{path} ({describe((rows, columns))})")
    _check(path, header, body, tokens + VALUES.get(field, [REAL]), f"{layout} {field}", entries)
    if layout == "array" and rows * columns == 0:
        matrix = np.empty((rows, columns))
    else:
        matrix = mmread(io.BytesIO(header + body), spmatrix=False)
    contents.add(Loaded.of(path, "", checked_sparse(matrix) if sparse.issparse(matrix) else matrix))


def _plain(body: bytes) -> bytes:
    """Without comments, plus signs and Fortran's D exponents, and with its lines where they were."""
    if b"%" in body:
        body = re.sub(rb"%.*", b"", body)
    for space in (b" ", b"\t", b"\n"):
        body = body.replace(space + b"+", space)
    return body.removeprefix(b"+").replace(b"D", b"e").replace(b"d", b"e")


def _as_column(header: bytes, body: bytes) -> tuple[bytes, bytes]:
    """SciPy reads no `vector` objects, but these differ from one-column matrices only by an index."""
    above, _, sizes = header.rstrip().rpartition(b"\n")
    above = re.sub(rb"vector", b"matrix", above, count=1, flags=re.IGNORECASE)
    first_number = re.compile(rb"^[ \t]*\d+", re.MULTILINE)
    if len(sizes.split()) > 1:
        body = first_number.sub(rb"\g<0> 1", body)
    return b"\n".join([above, first_number.sub(rb"\g<0> 1", sizes), b""]), body


def _check(path: str, header: bytes, body: bytes, tokens: list[bytes], kind: str, entries: int) -> None:
    clean = re.match(rb"(?:\s*+" + rb"[ \t]++".join(tokens) + rb"[ \t]*+\n)*+\s*+", body)
    assert clean is not None
    if clean.end() < len(body):
        number = header.count(b"\n") + body.count(b"\n", 0, clean.end()) + 1
        raise InputError(f"{path}, line {number} is no entry of the {kind} matrix that its header declares")
    found = body.count(b"\n") - len(re.findall(rb"\n[ \t]*+(?=\n)", b"\n" + body))
    if found != entries:
        cause = "is truncated: it has" if found < entries else "has"
        raise InputError(f"{path} {cause} {found:,} entries, and its header declares {entries:,}")
