PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet -c constraints.txt
# Each target installs only what it needs. READY stands for vmpo itself, and READY-NAME for its extra of that name.
READY := .venv/.ready
PACKAGES := -c 'import site; print(site.getsitepackages()[0])'

.PHONY: venv train smoke test test-slow test-oldest rehearse lint bench gpu-check peers

# Everything that the tests, the linters and the examples need.
venv: $(READY)-test $(READY)-lint

# PyPI's torch for Linux brings several GB of CUDA libraries. TORCH_INDEX names an index that has another build.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("vmpo needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url $(TORCH_INDEX) torch)
	$(INSTALL) -e .
	touch $@

$(READY)-%: $(READY)
	$(INSTALL) -e '.[$*]'
	touch $@

train: $(READY)
	$(BIN)/vmpo train ant-local $(ARGS)

smoke: $(READY)
	$(BIN)/vmpo smoke

test: $(READY)-test
	$(BIN)/pytest -m 'not slow' -n 2 --dist loadfile $(ARGS)

# A test of a whole cluster needs both cores, and the others share them. Status 5 means that ARGS selected no test.
test-slow: $(READY)-test
	$(BIN)/pytest -m slow tests/runtime $(ARGS) || test $$? = 5
	$(BIN)/pytest -m slow --ignore tests/runtime -n 2 $(ARGS) || test $$? = 5

# Each dependency at the lowest version that pyproject.toml allows, in a venv of its own.
test-oldest: .oldest/.ready
	.oldest/bin/pytest -m 'not slow' -n 2 --dist loadfile $(ARGS)

.oldest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear .oldest
	sed -nE '/^dependencies/,/^]/ s/^ *"([a-z-]+).*>=([0-9.]+).*/\1==\2/p' $< > .oldest/lowest.txt
	.oldest/bin/pip install --quiet -c .oldest/lowest.txt -e '.[test-core]'
	touch $@

# Ray's real launcher and a real Slurm, in namespaces of their own. They need root, and are too long for CI.
rehearse: $(READY)-test
	$(BIN)/pytest -m rehearsal -rs tests/rehearsals $(ARGS)

lint: $(READY)-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS=--record saves the figures, for later runs to be compared with.
bench: $(READY)
	$(BIN)/python -m benchmarks.bench $(ARGS)

# With no .venv it installs nothing, and takes the Python that the GPU's machine has. That needs no Ray.
gpu-check:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m benchmarks.learner.gpu_check $(ARGS)

# The benchmarks' peers pin other versions, so each gets a venv. It sees .venv too, for the same torch and MuJoCo.
peers: .peers/sb3/.ready .peers/rllib/.ready .peers/envpool/.ready

.peers/%/.ready: benchmarks/peers/%.txt $(READY)
	$(BIN)/python -m venv .peers/$*
	echo "import site; site.addsitedir('$$($(BIN)/python $(PACKAGES))')" > "$$(.peers/$*/bin/python $(PACKAGES))/vmpo.pth"
	.peers/$*/bin/python -m pip install --quiet -r $<
	touch $@
