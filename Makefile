PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PACKAGES := -c 'import site; print(site.getsitepackages()[0])'

.PHONY: venv train smoke test test-slow test-oldest lint gpu-check peers

venv: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("vmpo needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,atari,examples,export,video,s3]'
	touch $@

train: venv
	$(BIN)/vmpo train ant-local $(ARGS)

smoke: venv
	$(BIN)/vmpo smoke

test: venv
	$(BIN)/pytest -m 'not slow' -n 2 --dist loadfile $(ARGS)

# A test of a whole cluster needs both cores, and the others share them. Status 5 means that ARGS selected no test.
test-slow: venv
	$(BIN)/pytest -m slow tests/runtime $(ARGS) || test $$? = 5
	$(BIN)/pytest -m slow --ignore tests/runtime -n 2 $(ARGS) || test $$? = 5

# Each dependency at the lowest version that pyproject.toml allows, in a venv of its own.
test-oldest: .oldest/.ready
	.oldest/bin/pytest -m 'not slow' -n 2 --dist loadfile $(ARGS)

.oldest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear .oldest
	sed -nE '/^dependencies/,/^]/ s/^ *"([a-z-]+).*>=([0-9.]+).*/\1==\2/p' $< > .oldest/lowest.txt
	.oldest/bin/pip install --quiet -c .oldest/lowest.txt -e '.[test,atari,export,video,s3]'
	touch $@

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
