# Needs only Python, make and a C++ compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
MPI ?= mpich

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Open MPI refuses root and more ranks than cores unless told. MPICH ignores these.
export OMPI_ALLOW_RUN_AS_ROOT = 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1
export PRTE_MCA_rmaps_default_mapping_policy = :oversubscribe
# mpirun ends a job that outlives this many seconds.
export MPIEXEC_TIMEOUT = 600

BIN := $(VENV)/bin
WHEELS := build/$(shell $(PYTHON) -c "import sys; print(sys.implementation.cache_tag)")
SOURCES := pyproject.toml CMakeLists.txt $(shell find native mpiamp -type f -not -name '*.pyc')
MPI_PYTEST = $(BIN)/python -m pytest --with-mpi -q -p no:cacheprovider
# More ranks than cores are slow, so only these tests run on three.
ON_ANY_RANKS := $(addprefix tests/mpi/test_,amp.py auto_on_ranks.py checkpoint.py collectives.py survival.py)

.PHONY: demo install docs test test-docs test-install test-accuracy test-faults test-rma test-openmpi test-oldest test-slurm lint benchmark clean

demo: install
	mpirun -n 2 python -m mpiamp

install: $(VENV)/installed

# Unit tests run two at a time, so each gets one thread unless it asks for more.
test: $(VENV)/has-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 tests/unit
	$(BIN)/mpirun -n 2 $(MPI_PYTEST) tests/mpi
	for ranks in 1 3; do $(BIN)/mpirun -n $$ranks $(MPI_PYTEST) $(ON_ANY_RANKS) || exit; done
	$(BIN)/python -m pytest -q tests/launch

docs: $(VENV)/has-docs
	$(BIN)/python tests/docs/generated.py
	$(BIN)/python -m mkdocs build

# Pages run two at a time, so each gets one thread.
test-docs: $(VENV)/has-test $(VENV)/has-docs
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 tests/docs

# A built wheel, and the git URL of the last commit, each in a new environment outside the checkout.
test-install:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv $$work/wheel; \
	$$work/wheel/bin/pip wheel --quiet --no-deps --wheel-dir $$work .; \
	$$work/wheel/bin/pip install --quiet "$$(echo $$work/mpiamp-*.whl)[$(MPI)]"; \
	tests/docs/try-installed $$work/wheel; \
	$(PYTHON) -m venv $$work/git; \
	$$work/git/bin/pip install --quiet "mpiamp[$(MPI)] @ git+file://localhost$(CURDIR)@$$(git rev-parse HEAD)"; \
	tests/docs/try-installed $$work/git

test-accuracy: install
	$(BIN)/python jobs/gate/run.py --short
	$(BIN)/python jobs/gate/run.py --short --suite small --method vamp lasso --summary

FAULTS ?= 7
test-faults: install
	$(BIN)/python jobs/faults/run.py --faults $(FAULTS)

test-rma: $(VENV)/has-test
	$(BIN)/mpirun -n 3 $(MPI_PYTEST) tests/mpi/test_rma*.py
	$(BIN)/python -m pytest -q tests/launch/test_rma*.py tests/launch/test_launchers.py

test-openmpi:
	$(MAKE) test-rma MPI=openmpi VENV=.venv-openmpi

# Every dependency at the lower bound that pyproject.toml states, and CMake at that of CMakeLists.txt.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet 'cmake==3.21.*' $$($(PYTHON) -c "import tomllib; \
		file = tomllib.load(open('pyproject.toml', 'rb')); extras = file['project']['optional-dependencies']; \
		print(*file['build-system']['requires'], *file['project']['dependencies'], *extras['$(MPI)'], *extras['test'])" \
		| sed 's/>=/==/g')
	.venv-oldest/bin/pip install --quiet --no-build-isolation --no-deps -Cbuild-dir=.venv-oldest/build .
	.venv-oldest/bin/python -m pytest -q --disable-warnings tests/unit tests/launch/test_info.py

# Needs root, and Debian's slurm-wlm and munge.
test-slurm: $(VENV)/has-test
	tests/slurm/run

# mypy finds the stubs of the native module beside the installed one, where stubgen puts them.
lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -P -m nanobind.stubgen --quiet --module mpiamp._native
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# adelie asks for NumPy 1, but runs on NumPy 2.
benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m pip install --quiet --no-deps adelie
	$(BIN)/python jobs/benchmarks/overview.py
	$(BIN)/python jobs/benchmarks/lasso.py
	$(BIN)/python jobs/benchmarks/peers.py paper

clean:
	rm -rf .venv .venv-openmpi .venv-oldest build site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One wheel serves the environments of both MPIs.
$(WHEELS)/built: $(SOURCES) | $(BIN)/python
	rm -rf $(WHEELS)
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(WHEELS) .
	touch $@

$(VENV)/installed: $(WHEELS)/built | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --force-reinstall $(WHEELS)/*.whl
	$(BIN)/python -m pip install --quiet "$$(echo $(WHEELS)/*.whl)[$(MPI)]"
	touch $@

# The tools of one extra. Reading them from pyproject.toml spares a second build of the package.
$(VENV)/has-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet $$($(BIN)/python -c "import tomllib; \
		print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'])")
	touch $@
