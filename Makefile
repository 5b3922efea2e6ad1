# Needs only make and the Python of .python-version; test-infra also needs micromamba.
# Everything is installed inside this directory.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
UV := .tools/uv/bin/uv
BACKBONE := mobilenetv4_conv_small.e2400_r224_in1k
RANKER := facebook/dinov2-small
# A command to run tests, the demo and benchmarks through, such as a network sandbox.
SANDBOX ?=

INFRA := .tools/infra
# The KubeRay and Kubeflow Pipelines resource definitions. They are downloaded unless this is set.
PENWATCH_CRDS ?= .tools/crds
KUBERAY := https://raw.githubusercontent.com/ray-project/kuberay/v1.7.0/ray-operator/config/crd/bases
KUBEFLOW := https://raw.githubusercontent.com/kubeflow/pipelines/2.17.0/manifests/kustomize/base/crds

.PHONY: setup demo test test-faults test-infra lint benchmark

setup: .venv/.installed

demo: .venv/.backbone
	$(SANDBOX) $(BIN)/penwatch demo $(DEMO_ARGS)

test: .venv/.backbone
	$(SANDBOX) $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --ignore tests/infra $(PYTEST_ARGS)

# `test` runs a quick subset of these.
test-faults: setup
	PENWATCH_FAULTS=all $(SANDBOX) $(BIN)/pytest tests/faults --timeout 1800 -rP $(PYTEST_ARGS)

test-infra: .venv/.backbone $(INFRA)/.installed | $(PENWATCH_CRDS)
	PENWATCH_INFRA=$(INFRA) PENWATCH_CRDS=$(PENWATCH_CRDS) \
		$(SANDBOX) $(BIN)/pytest tests/infra $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/deptry src components pipelines

benchmark: .venv/.backbone .tools/peer/.installed
	PATH="$$PATH:$(abspath $(INFRA))/bin" $(SANDBOX) $(BIN)/python -m benchmarks.nightly $(BENCHMARK_ARGS)

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

# Without bytecode, every Ray worker starts two to three times slower.
.venv/.installed: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --python $(PYTHON) --frozen --all-extras --compile-bytecode
	touch $@

.venv/.backbone: .venv/.installed
	$(BIN)/python -c "import penwatch, timm; timm.create_model('$(BACKBONE)', pretrained=True)"
	$(BIN)/python -c "from penwatch.architectures.hub import download_weights; download_weights('$(RANKER)')"
	touch $@

$(INFRA)/.installed: tests/infra/programs.txt
	rm -rf $(INFRA)
	micromamba create --yes --quiet --prefix $(abspath $(INFRA)) \
		--override-channels --channel conda-forge --file $<
	touch $@

# Ultralytics is AGPL and not a dependency. Its export needs torch.jit, and its OpenCV a display.
.tools/peer/.installed: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) ultralytics openvino "torch<2.15"
	$(UV) pip uninstall --quiet --python $(@D) opencv-python
	$(UV) pip install --quiet --python $(@D) opencv-python-headless
	touch $@

.tools/crds:
	mkdir -p $@.part
	for kind in rayclusters rayjobs; do \
		curl -fsSL -o $@.part/$$kind.yaml $(KUBERAY)/ray.io_$$kind.yaml || exit; done
	for kind in pipelines pipelineversions; do \
		curl -fsSL -o $@.part/$$kind.yaml $(KUBEFLOW)/pipelines.kubeflow.org_$$kind.yaml || exit; done
	mv $@.part $@
