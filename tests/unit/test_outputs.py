"""The rule for writing: never over an input, only over the same kind, and all files or none."""

import os
import stat
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hdf5_files import plain, raw, virtual
from PIL import Image
from saved_problems import problem

import mpiamp
from mpiamp import InputError
from mpiamp.cli import main
from mpiamp.io.atomic import replacing, replacing_together
from mpiamp.io.output import check_output
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.plotting.canvas import drawing

A, y, x = problem()
SMALL = "--rows 30 --cols 70 --sparsity 3"
JOB = 'trials = 1\n[problem]\nmatrix_file = "A.npy"\nsparsity = 2\n[solver]\nmethod = "mp-amp"\n'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("p.npz", A=A, y=y)


def succeeds(command):
    assert main(command.split()) == 0


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(capsys):
    def check(command, cause):
        before = files()
        capsys.readouterr()
        assert main(command.split()) == 2
        assert cause in capsys.readouterr().err
        assert files() == before

    return check


def linked(path, target, name="A"):
    plain(path, A=h5py.ExternalLink(target, name), y=y)


DRAWN_ON = {
    "external link": lambda: linked("in.h5", "out.h5"),
    "link to a link": lambda: linked("in.h5", "mid.h5") or linked("mid.h5", "out.h5"),
    "link to a group": lambda: (
        linked("in.h5", "mid.h5", "g/A") or plain("mid.h5", g=h5py.ExternalLink("out.h5", "/"))
    ),
    "virtual source": lambda: virtual("in.h5", "out.h5", A.shape, y=y),
    "nested source": lambda: virtual("mid.h5", "out.h5", A.shape) or virtual("in.h5", "mid.h5", A.shape, y=y),
    "raw storage": lambda: raw("in.h5", "out.h5", (30, 2), y=y),
    "symbolic link": lambda: os.symlink("out.h5", "in.h5"),
    "hard link": lambda: os.link("out.h5", "in.h5"),
}


@pytest.mark.parametrize("way", DRAWN_ON)
def test_nothing_that_the_input_draws_on_is_replaced(refused, way):
    succeeds("convert p.npz -o out.h5")
    DRAWN_ON[way]()
    for command in ("solve in.h5", "convert in.h5", "generate --rows 9 --signal in.h5:y"):
        refused(f"{command} -o out.h5", "would overwrite the input")


def test_each_kind_replaces_only_itself(refused):
    commands = {"result": "solve p.npz", "problem file": f"generate {SMALL}"}
    succeeds("solve p.npz -o result.h5 --checkpoint checkpoint.h5")
    succeeds(f"generate {SMALL} -o problem.h5")
    plain("own.h5", x=x)
    for kind, command in commands.items():
        for name in ("result", "problem", "checkpoint", "own"):
            if kind.startswith(name):
                succeeds(f"{command} -o {name}.h5")
            else:
                refused(f"{command} -o {name}.h5", f"a {kind} replaces only a {kind}")
    refused("convert p.npz -o result.h5", "would replace a result")
    refused(f"generate {SMALL} -o p.npz", "no problem file of mpiamp")
    for _ in range(2):
        succeeds(f"generate {SMALL} -o made.npz")
    Image.new("L", (3, 3)).save("photo.png")
    refused("plot result.h5 -o photo.png", "no figure of mpiamp")
    for name in ("f.png", "f.pdf", "f.svg"):
        with drawing(name, 30):
            pass
        check_output(name, "figure", [], World())
    succeeds("plot result.h5 --dpi 30 -o f.png")


@pytest.mark.parametrize("suffix", [".h5", ".mat", ".csv", ".npy"])
def test_a_result_replaces_a_result_or_an_empty_file(suffix):
    Path(f"x{suffix}").touch()
    np.savez("other.npz", A=A[:, :60], y=np.c_[A[:, 0], A[:, 1]])
    for source in ("p.npz", "other.npz", "p.npz"):
        succeeds(f"solve {source} -o x{suffix}")
    assert mpiamp.read(f"x{suffix}", "x").ravel() == pytest.approx(x, abs=1e-6)
    assert sorted(os.listdir()) == ["other.npz", "p.npz", f"x{suffix}"]


def test_a_result_does_not_replace_the_users_data(refused):
    np.save("y.npy", y)
    np.save("A.npy", A)
    np.save("true.npy", x)
    scipy.io.savemat("own.mat", {"x": x})
    Path("own.csv").write_text("name,x\nann,1\n")
    for name in ("y.npy", "A.npy", "true.npy", "own.mat", "own.csv"):
        refused(f"solve p.npz -o {name}", "no result of mpiamp")


def test_run_replaces_only_its_own_tables(refused):
    np.save("A.npy", A)
    Path("job.toml").write_text(JOB)
    for _ in range(2):
        succeeds("run job.toml -o out")
    Path("out/trials.csv").write_text("my,own\n1,2\n")
    refused("run job.toml -o out", "no table of trials")
    os.remove("out/trials.csv")
    os.symlink("../A.npy", "out/trials.csv")
    refused("run job.toml -o out", "would overwrite the input")


@pytest.mark.parametrize("name", ["x-{rank}.csv", "./x{rank:03d}7.npy", "[{rank}]/x{rank}.h5"])
def test_parts_from_a_run_on_more_ranks_are_refused(name):
    os.mkdir("[0]")
    succeeds(f"solve p.npz -o {name}")
    stale = Path(name.format(rank=12))
    stale.parent.mkdir(exist_ok=True)
    stale.write_text("the user's own")
    check_output(name, "result", [], World())
    stale.write_bytes(Path(name.format(rank=0)).read_bytes())
    with pytest.raises(InputError, match=f"{stale.name} is left from a run on more ranks"):
        check_output(name, "result", [], World())


def test_two_ranks_do_not_write_one_file():
    os.symlink("x0.csv", "x1.csv")
    with pytest.raises(InputError, match="same file"):
        on_threads(2, lambda world: check_output("x{rank}.csv", "result", [], world))


def test_the_folder_is_synced_after_the_rename(monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((stat.S_ISDIR(os.fstat(fd).st_mode), os.path.exists("r")))
    )
    with replacing("r") as temporary:
        temporary.write_text("new")
    assert synced == [(False, False), (True, True)]


@pytest.mark.parametrize("step", ["open", "replace"])
def test_if_one_rank_cannot_finish_its_file_no_file_changes(monkeypatch, step):
    Path("part0").write_text("earlier")
    Path("part1").write_text("earlier")
    before, real = files(), getattr(os, step)

    def failing(path, *rest):
        if ".part1." in str(path) and os.path.exists(path) and Path(path).read_text() == "new":
            raise OSError(5, "Input/output error")
        return real(path, *rest)

    def write(world):
        with (
            pytest.raises(InputError, match="cannot write part1"),
            replacing_together(f"part{world.rank}", True, world) as temporary,
        ):
            temporary.write_text("new")

    monkeypatch.setattr(os, step, failing)
    on_threads(3, write)
    assert files() == before


def test_convert_pools_shards_only_if_allowed_and_opens_them_to_nobody(capsys):
    np.savez("s0.npz", A=A, y=y)
    os.chmod("s0.npz", 0o600)
    words = ["convert", "s{rank}.npz", "-o", "p.h5"]
    assert main(words) == 2 and "--no-private" in capsys.readouterr().err and not os.path.exists("p.h5")
    for _ in range(2):
        assert main([*words, "--no-private"]) == 0
        assert os.stat("p.h5").st_mode & 0o777 == 0o600 and np.array_equal(mpiamp.read("p.h5:A"), A)
        os.chmod("p.h5", 0o644)
