"""A changed byte is noticed wherever the format allows, and a shard's refusal gives none of it away."""

import gzip
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image
from saved_problems import problem
from scipy import sparse

from mpiamp import InputError, read
from mpiamp.io.conversion import convert
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.thread_world import ThreadWorld, on_threads
from mpiamp.parallel.world import World

A, y, _ = problem(40, 1100)


def change(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", ["p.npz", "p.h5"])
@pytest.mark.parametrize("value", [A[0, 0], A[20, 500], A[-1, -1], y[3]])
def test_a_changed_value(tmp_path, name, value, ranks, split):
    np.savez(tmp_path / "p.npz", A=A, y=y)
    convert(open_problem(f"{tmp_path}/p.npz", None, None, World()), f"{tmp_path}/p.h5", World())
    change(tmp_path / name, value.tobytes(), (-value).tobytes())
    with pytest.raises(InputError, match="damaged"):
        on_threads(ranks, lambda world: open_problem(f"{tmp_path}/{name}", None, None, world).load(split))


def test_a_changed_index_of_chunks(tmp_path):
    with h5py.File(tmp_path / "A.h5", "w", libver="earliest") as file:
        file.create_dataset("A", data=A, chunks=(20, 550))
    change(
        tmp_path / "A.h5", np.array([20, 550, 0], "<u8").tobytes(), np.array([60, 550, 0], "<u8").tobytes()
    )
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "A.h5")


def test_a_changed_type_in_a_matlab_file(tmp_path):
    scipy.io.savemat(tmp_path / "A.mat", {"A": A})
    change(tmp_path / "A.mat", *(np.array([tag, A.nbytes], "u4").tobytes() for tag in (9, 20_000)))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "A.mat")


def test_a_changed_header(tmp_path):
    np.save(tmp_path / "A.npy", A)
    np.savez(tmp_path / "A.npz", A=A)
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(A), compressed=False)
    for path in tmp_path.iterdir():
        change(path, b"'<f8'", b"'<f4'")
        with pytest.raises(InputError, match="damaged"):
            read(path)


def test_arrays_saved_one_after_another_are_no_damage(tmp_path):
    with open(tmp_path / "two.npy", "wb") as stream:
        np.save(stream, A)
        np.save(stream, y)
    assert np.array_equal(read(tmp_path / "two.npy"), A)


def test_a_changed_stream(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"7 2\n3 4\n", 0, mtime=0))
    Image.frombytes("L", (1, 1), b"7").save(tmp_path / "p.png", compress_level=0)
    for path in tmp_path.iterdir():
        change(path, b"7", b"8")
        with pytest.raises(InputError, match="damaged"):
            read(path)


@pytest.mark.parametrize("line", ["3,7.25 kg,1", '3,"7.25\' 6",1', "1 1:7.25x"])
def test_a_refusal_of_one_shard_quotes_none_of_it_to_the_others(tmp_path, line):
    clean = "1 1:2\n" if ":" in line else "p,q,y\n1,2,3\n4,5,6\n"
    (tmp_path / "s0").write_text(clean)
    (tmp_path / "s1").write_text(f"{clean}{line}\n")
    with pytest.raises(InputError, match=r"s1, line \d.*withheld") as refusal:
        on_threads(2, lambda world: open_problem(f"{tmp_path}/s{{rank}}", None, None, world))
    assert "7.25" not in str(refusal.value)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_opening_shards_sends_no_entry_of_A(tmp_path, monkeypatch, split, suffix):
    B, sent, exchange = A[:8, :12], [], ThreadWorld._exchange
    for rank in range(2):
        rows = slice(4 * rank, 4 * rank + 4) if split == "rows" else slice(0, 8)
        part = B[rows] if split == "rows" else B[:, 6 * rank : 6 * rank + 6]
        np.savez(tmp_path / f"s{rank}.npz", A=part, y=y[rows])
        pd.DataFrame(part).add_prefix("c").assign(y=y[rows]).to_csv(tmp_path / f"s{rank}.csv")

    def recording(world, offer, combine):
        sent.append(pickle.dumps(offer))
        return exchange(world, offer, combine)

    monkeypatch.setattr(ThreadWorld, "_exchange", recording)
    on_threads(2, lambda world: open_problem(f"{tmp_path}/s{{rank}}.{suffix}", None, None, world).load(split))
    traffic = b"".join(sent)
    assert (y[0].tobytes() in traffic) == (split == "columns")
    for entry in B.ravel():
        forms = entry.tobytes(), entry.byteswap().tobytes(), repr(float(entry))[:9].encode()
        assert not any(form in traffic for form in forms)
