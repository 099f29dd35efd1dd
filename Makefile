# Without PYTHON, a supported interpreter is searched for: the default one may be too new.
PYTHON ?=
FIND_PYTHON := sh scripts/find_python.sh
VENV ?= .venv
BIN := $(VENV)/bin
# With several OpenMP threads in each worker, torch's tests are many times slower.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The network video tests skip without MediaMTX.
MEDIAMTX := $(if $(shell command -v micromamba),$(VENV)/mediamtx/bin/mediamtx)

.PHONY: demo test test-unit test-long test-gpu system system-for-tests

demo: $(VENV)/.core
	$(BIN)/python run_stream.py --camera demo

test: $(VENV)/.test $(MEDIAMTX)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(PYTEST) --durations 20

test-unit: $(VENV)/.test
	$(PYTEST) -m "not integration and not long"

test-long: $(VENV)/.test $(MEDIAMTX)
	$(BIN)/pytest -m long --timeout 0

# The benchmark comes first because it fails without a GPU, where the tests would only skip.
test-gpu: $(VENV)/.test
	$(BIN)/rgbd-saliency benchmark --engine tensorrt --frames 1000 --slots 1 --slots 2 --slots 4
	$(BIN)/rgbd-saliency benchmark --engine tensorrt --outputs --size 640x480 --size 1920x1080
	$(BIN)/rgbd-saliency benchmark --engine tensorrt --frames 1000 --size 640x480 --cameras 8 --fps 90
	$(BIN)/rgbd-saliency benchmark --align
	$(BIN)/pytest -m gpu

system:
	@python=$$($(FIND_PYTHON) $(or $(PYTHON),$(wildcard $(BIN)/python))) && sh scripts/system_packages.sh "$$python"

system-for-tests: system $(BIN)/pip
	@sh scripts/system_packages.sh $(BIN)/python test

$(BIN)/pip: | system
	"$$($(FIND_PYTHON) $(PYTHON))" -m venv $(VENV)

$(VENV)/mediamtx/bin/mediamtx: | $(BIN)/pip
	-micromamba create -q -y -p $(abspath $(VENV))/mediamtx -c conda-forge mediamtx

$(VENV)/.core: setup.cfg | system $(BIN)/pip
	$(BIN)/pip install -e .
	@touch $@

# pysodmetrics would bring opencv-python-headless, which replaces OpenCV and removes its window.
$(VENV)/.test: setup.cfg | system-for-tests $(BIN)/pip
	$(BIN)/pip install -q -e ".[train,rtx,bench,virtual-camera,test]"
	$(BIN)/pip install -q --no-deps pysodmetrics
	@touch $@ $(VENV)/.core
