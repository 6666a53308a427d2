"""Where the values of an HDF5 data set really lie: behind links, in virtual sources, in raw files.

HDF5 reads whatever it cannot find there as zeros, without a word.
"""

import itertools
import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5z

MOST_LINKS = 16
"""HDF5's own limit on a chain of links."""

MOST_LOOKUPS = 1024
"""Looking up more chunks than this, one call for each, would show in the time of loading."""

_LOCKS_VIRTUAL_SOURCES = h5py.version.hdf5_version_tuple < (1, 14, 4)
"""Whatever was asked for their parent. Such an HDF5 reads zeros from one that is open without the lock."""

FILTER_NAMES = {
    4: "szip",
    307: "bzip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "bitshuffle",
    32015: "Zstandard",
}


class Broken(Exception):
    """Why an array's values cannot be read. It goes on from the name of the array."""


def open_hdf5(path: str) -> h5py.File:
    """Read-only, and without the lock that many cluster file systems refuse."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        # HDF5 wants one policy per file, and the caller may have this one open.
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


def chunk_offsets(dataset: Any) -> dict[tuple[int, ...], int]:
    """The byte at which each written chunk lies, by its first entry. `dataset` is h5py's low-level one."""
    chunks: list[Any] = []
    if hasattr(dataset, "chunk_iter"):
        dataset.chunk_iter(chunks.append)
    else:
        # Before HDF5 1.10.10 and 1.12.3. Each call goes through the index from its start.
        chunks = [dataset.get_chunk_info(number) for number in range(dataset.get_num_chunks())]
    return {chunk.chunk_offset: chunk.byte_offset for chunk in chunks}


class Backing(ExitStack):
    """Follows links and data sets as HDF5 does, and raises `Broken` where they lead nowhere.

    Every file that it meets is added to `paths`, and stays open until it is left, so that HDF5 finds it.
    """

    def __init__(self, paths: list[str]) -> None:
        super().__init__()
        self._paths = paths
        self._files: dict[str, h5py.File] = {}

    def follow(self, group: h5py.Group, name: str, depth: int = 0) -> Any:
        """What `name` leads to from `group`."""
        node = group.file if name.startswith("/") else group
        for part in (part for part in name.split("/") if part not in ("", ".")):
            link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
            if link is None or depth > MOST_LINKS:
                raise Broken(_from(f"{group.file.filename}:{name}") + "is missing")
            if isinstance(link, h5py.ExternalLink):
                node = self._open(link.filename, node.file, "HDF5_EXT_PREFIX")
            node = node[part] if isinstance(link, h5py.HardLink) else self.follow(node, link.path, depth + 1)
        return node

    def gaps(self, dataset: h5py.Dataset, above: tuple[Any, ...] = ()) -> Iterator[str]:
        """Looks for every value, and tells of parts that nobody wrote, which is no fault in itself.

        `above` are the virtual data sets that led to this one.
        """
        where = _from(f"{dataset.file.filename}:{dataset.name}") if above else ""
        if dataset.id in above:
            raise Broken(f"{where}is its own source")
        if dataset.is_virtual:
            mappings = dataset.virtual_sources()
            for source in (source for each in mappings for source in self._sources(dataset, each)):
                yield from self.gaps(source, (*above, dataset.id))
            if (
                rest := dataset.size - sum(_supplied(each.vspace, dataset.shape)[0] for each in mappings)
            ) > 0:
                yield f"{where}has no source for {rest:,} of its values"
        elif dataset.external:
            self._check_raw(dataset)
        elif dataset.size and dataset.id.get_storage_size() == 0:
            yield f"{where}was never written"
        elif dataset.size and dataset.chunks:
            _check_filters(dataset, where)
            yield from _unwritten_chunks(dataset, where)

    def _sources(self, dataset: h5py.Dataset, mapping: Any) -> Iterator[h5py.Dataset]:
        """Those that one mapping of a virtual data set names."""
        count, blocks = _supplied(mapping.vspace, dataset.shape)
        names = mapping.file_name, mapping.dset_name
        numbered = any("%b" in name.replace("%%", "") for name in names)
        for block in range(blocks if numbered else min(count, 1)):
            path, name = (_numbered(each, block) for each in names)
            file = dataset.file if path == "." else self._open(path, dataset.file, "HDF5_VDS_PREFIX")
            source, where = self.follow(file, name), _from(f"{file.filename}:{name}")
            if not isinstance(source, h5py.Dataset):
                raise Broken(f"{where}is no data set")
            if not _holds(source, mapping.src_space, count // blocks if numbered else count):
                raise Broken(f"{where}has shape {source.shape}, and not the one that it had")
            yield source

    def _check_raw(self, dataset: h5py.Dataset) -> None:
        rest = dataset.size * dataset.id.get_type().get_size()
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        for name, offset, size in dataset.external:
            path, used = os.path.abspath(os.path.join(prefix, name)), min(size, rest)
            rest -= used
            self._paths.append(path)
            if used and not os.path.isfile(path):
                raise Broken(f"{_from(path)}is missing")
            if used and (found := os.path.getsize(path)) < offset + used:
                raise Broken(f"{_from(path)}is truncated: it ends at byte {found:,} of {offset + used:,}")

    def _open(self, name: str, parent: h5py.File, variable: str) -> h5py.File:
        cause = "is missing"
        for path in filter(os.path.lexists, _places(name, parent.filename, variable)):
            self._paths.append(path)
            try:
                if path not in self._files:
                    locked = variable == "HDF5_VDS_PREFIX" and _LOCKS_VIRTUAL_SOURCES
                    self._files[path] = self.enter_context(h5py.File(path) if locked else open_hdf5(path))
                return self._files[path]
            except OSError as error:
                cause = f"cannot be read: {os.strerror(error.errno) if error.errno else error}"
        raise Broken(_from(name) + cause)


def _from(source: str) -> str:
    return f"takes its values from {source}, which "


def _places(name: str, parent: str, variable: str) -> Iterator[str]:
    """Where HDF5 looks for a file that `parent` names, in its order. `variable` may list more folders."""
    if os.path.isabs(name):
        yield name
        name = os.path.basename(name)
    origin = os.path.dirname(os.path.abspath(parent))
    listed = [each.replace("${ORIGIN}", origin) for each in os.environ.get(variable, "").split(":") if each]
    for folder in (*listed, origin, os.getcwd(), os.path.dirname(os.path.realpath(parent))):
        yield os.path.join(folder, name)


def _numbered(name: str, block: int) -> str:
    """In the name of a virtual source, %b is the number of the block and %% is a percent sign."""
    return re.sub("%[b%]", lambda field: str(block) if field[0] == "%b" else "%", name)


def _supplied(space: Any, shape: tuple[int, ...]) -> tuple[int, int]:
    """How many entries of an array a selection holds and, if it has no end, in how many blocks."""
    if space.get_select_type() == h5s.SEL_ALL:
        return math.prod(shape), 1
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return space.get_select_npoints(), 1
    entries = blocks = 1
    for whole, start, stride, count, block in zip(shape, *space.get_regular_hyperslab(), strict=True):
        if count == h5s.UNLIMITED:
            blocks = count = max(0, -(-(whole - start) // stride))
        entries *= count * (max(0, whole - start) if block == h5s.UNLIMITED else block)
    return entries, blocks


def _holds(source: h5py.Dataset, space: Any, count: int) -> bool:
    """Whether the `count` entries that `space` selects all lie within `source`."""
    if space.get_select_type() == h5s.SEL_ALL:
        return source.size == count
    if space.is_regular_hyperslab() and h5s.UNLIMITED in sum(space.get_regular_hyperslab(), ()):
        return _supplied(space, source.shape)[0] >= count
    last = space.get_select_bounds()[1]
    return len(last) == source.ndim and bool(np.less(last, source.shape).all())


def _unwritten_chunks(dataset: h5py.Dataset, where: str) -> Iterator[str]:
    starts = [range(0, whole, each) for whole, each in zip(dataset.shape, dataset.chunks, strict=True)]
    count, written = math.prod(map(len, starts)), dataset.id.get_num_chunks()
    if written < count:
        yield f"{where}has chunks that were never written ({count - written:,} of {count:,})"
    # The usual index of chunks has no checksum, and a changed byte in it makes a chunk seem unwritten.
    for start in itertools.product(*starts) if written == count <= MOST_LOOKUPS else ():
        try:
            # Only this call searches the index as a read does. With no room for the chunk, it stops at that.
            dataset.id.read_direct_chunk(start, out=bytearray(1))
        except (ValueError, RuntimeError, OSError) as error:
            if "buffer" not in str(error):
                raise Broken(f"{where}is damaged: its chunk at {start} cannot be found") from None


def _check_filters(dataset: h5py.Dataset, where: str) -> None:
    options = dataset.id.get_create_plist()
    for number, _, _, name in map(options.get_filter, range(options.get_nfilters())):
        try:
            if not h5z.filter_avail(number):
                dataset[(0,) * dataset.ndim]  # A writer that lacked an optional filter has skipped it.
        except OSError:
            known = FILTER_NAMES.get(number) or name.decode(errors="replace").partition(";")[0] or "unnamed"
            raise Broken(
                f"{where}is compressed by the filter {number} ({known}), which this HDF5 lacks. Set "
                "HDF5_PLUGIN_PATH to a folder that has it, such as the plugins of the package hdf5plugin"
            ) from None
