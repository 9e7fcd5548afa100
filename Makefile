# Every target works in ./.venv, which it creates when needed.

VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
SITE_PACKAGES := $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# The comparisons with pystencils and lbmpy need Python 3.12, and are skipped on an older one.
PYTHON ?= $(shell for python in python3 python3.12 python3.13 \
        "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.1[23].*/bin/python3; do \
    "$$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
        && echo "$$python" && exit; \
    done; echo python3)

# The newest CUDA that the driver supports, as 12 or 13. Empty without an NVIDIA driver.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' \
    | awk '$$1 >= 12 { print ($$1 > 12 ? 13 : 12); exit }')
# CUDA 13 has dropped the GPUs before compute capability 7.5.
CUDA := $(or $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
    | awk '$$1 + 0 > 0 && $$1 < 7.5 { print 12; exit }'),$(DRIVER_CUDA))

# The requirements that pyproject.toml lists for the package and for the extras in $(1).
requirements = $(BIN)/python -c 'import sys; \
    toml = __import__("tomllib" if sys.version_info >= (3, 11) else "tomli"); \
    project = toml.load(open("pyproject.toml", "rb"))["project"]; \
    extras = [r for e in sys.argv[1:] for r in project["optional-dependencies"][e]]; \
    print(*project["dependencies"], *extras, sep="\n")' $(1)

export VIRTUAL_ENV := $(abspath $(VENV))
export PYO3_PYTHON := $(abspath $(BIN))/python

.PHONY: demo test test-frameworks lint wheel clean develop
.DELETE_ON_ERROR:

demo: develop $(if $(CUDA),$(VENV)/gpu.txt)
	$(BIN)/kernroof analyze examples/heat3d.py

# A Rust test that needs more than a C++ compiler is ignored, and its name ends in what it needs. The
# second run takes those whose needs are met. With NEEDS=needing it takes all, so that none is skipped.
NEEDS ?= needing_nvrtc needing_cupti \
    $(if $(CUDA),needing_gpu needing_cublas,needing_nvdisasm) \
    $(if $(KERNROOF_REFERENCE_DATA),needing_data) \
    $(shell command -v llvm-mca >/dev/null && echo needing_mca) \
    $(shell [ $$(nproc) -gt 1 ] && $${CC:-cc} -v 2>&1 | grep -q '^gcc' && echo needing_openmp)
CARGO_TEST = KERNROOF_CUDA_PATH="$$($(SITE_PACKAGES))" cargo test --workspace --locked
# The tests of a GPU's times and counters need it to themselves.
WORKERS ?= $(if $(CUDA),0,2)

test: develop $(VENV)/test.txt $(if $(CUDA),$(VENV)/gpu.txt)
	$(CARGO_TEST)
	$(CARGO_TEST) --lib --tests -- --ignored $(NEEDS)
	$(BIN)/pytest -p no:benchmark -n $(WORKERS) --dist worksteal

# PyTorch's wheels bring gigabytes of CUDA, so this takes conda-forge's builds for the CPU.
test-frameworks: develop $(VENV)/frameworks
	PYTHONPATH=$(abspath python) $(VENV)/frameworks/bin/python -m pytest \
	    -m 'not gpu' -k 'torch or jax or tensor'

$(VENV)/frameworks:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge \
	    python=3.12 pytorch-cpu jax 'jaxlib=*=cpu*' sympy pytest pytest-timeout

lint: develop $(VENV)/lint.txt
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --concise --mypy-config-file pyproject.toml kernroof._native

# Zig links against glibc 2.28, whichever one this machine has.
wheel: $(VENV)/package.txt
	$(PIP) install 'maturin[zig]'
	PATH="$(abspath $(BIN)):$$PATH" maturin build --release --locked --zig \
	    --compatibility manylinux_2_28 --out dist

clean:
	rm -rf $(VENV) dist target python/kernroof/*.so

# Cargo knows best whether there is anything to build. The benchmarks need PROFILE=release.
PROFILE ?= quick
develop: $(VENV)/package.txt
	$(BIN)/maturin develop --profile $(PROFILE) --locked

$(BIN)/maturin:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'maturin>=1.9,<2'

# Each of these files lists what was installed for one purpose.
$(VENV)/package.txt: pyproject.toml Makefile | $(BIN)/maturin
	@$(call requirements) > $@
	$(PIP) install -r $@

$(VENV)/gpu.txt: $(VENV)/package.txt
	@$(call requirements,cu$(CUDA)) > $@
	echo 'cupy-cuda$(CUDA)x[ctk]' >> $@
	$(PIP) install -r $@

# NVRTC compiles the generated CUDA also where there is no GPU. pystencils and lbmpy are only
# compared against, so they are no requirement of the package. CUPTI 13.0 is the last that answers
# without a driver, and the simulated GPU is built against its headers and the runtime's.
$(VENV)/test.txt: $(VENV)/package.txt
	@$(call requirements,test mpi cu$(or $(CUDA),13)) > $@
	$(if $(CUDA),,printf '%s==13.0.*\n' nvidia-cuda-cupti nvidia-cuda-runtime nvidia-cuda-crt >> $@)
	$(if $(CUDA),,echo 'nvidia-cuda-nvdisasm==13.2.*' >> $@)
	printf '%s; python_version >= "3.12"\n' 'pystencils==2.1.*' 'lbmpy==2.1.*' >> $@
	$(PIP) install -r $@

$(VENV)/lint.txt: $(VENV)/package.txt
	@$(call requirements,dev) > $@
	$(PIP) install -r $@
