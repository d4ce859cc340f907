PYTHON ?= python3
BIN := .venv/bin
KT := $(BIN)/keras-transformer
DEMO := demo-output

# pip compiles nothing here, and Python caches what it imports. Many containers forbid that cache:
# each process would then compile TensorFlow anew, which more than doubles its start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-peers test-oldest lint docs bench

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev]"
	touch $@

.venv/installed-peers: .venv/installed
	$(BIN)/python -m pip install --quiet --no-compile -e ".[dev,peers,ctranslate2,litert,pretrained,tensorboard]"
	touch $@

demo: .venv/installed
	rm -rf $(DEMO)/model $(DEMO)/saved_model
	$(KT) train --dataset demo --output $(DEMO)/model
	@printf '%s\n' "Anna will drink tea in Paris at half past three in the afternoon on Friday." \
		"We bought six tickets for two hundred euros." "March 14, 2027" | tee $(DEMO)/phrases.txt
	$(KT) translate $(DEMO)/model --input $(DEMO)/phrases.txt
	$(KT) evaluate $(DEMO)/model --dataset demo
	$(KT) export $(DEMO)/model $(DEMO)/saved_model
	$(BIN)/python examples/call_saved_model.py $(DEMO)/saved_model \
		"Will Tom play football in the park on Sunday?"

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not peers and not slow"

test-slow: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

test-peers: .venv/installed-peers
	$(BIN)/python -m pytest -n 2 -m peers -rs

# The oldest versions that setup.cfg allows.
.venv-oldest/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --no-compile "tensorflow==2.19.*" "keras==3.10.*" -e ".[test]"
	touch $@

OLDEST_TESTS := layers/test_layers layers/test_every_layer layers/test_versions serialization/test_saving \
	serialization/test_formats fitting/test_fit decoding/test_decoding generation/test_search_devices generation/test_compiled interop/test_saved_model \
	fitting/test_keras_habits fitting/test_focus data/test_training_corpus \
	layers/test_long_sequences decoding/test_open_decoding generation/test_sources
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -n 2 --dist worksteal -m "not peers and not slow" \
		$(OLDEST_TESTS:%=tests/%.py)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed
	$(BIN)/python docs/build_reference.py site

bench: .venv/installed-peers .venv-keras-hub/installed
	$(BIN)/python benchmarks/training.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/attention.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/decoding.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/serving.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/pretrained.py $(BENCH_ARGS)

# keras-hub does not import on Keras 3.16, so it gets an environment of its own.
.venv-keras-hub/installed:
	$(PYTHON) -m venv .venv-keras-hub
	.venv-keras-hub/bin/python -m pip install --quiet --no-compile "tensorflow==2.22.*" keras==3.15.1 "keras-hub==0.32.*"
	touch $@
