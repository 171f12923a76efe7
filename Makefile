PYTHON ?= python3
VENV ?= .venv
MODEL ?= examples/tokenizer.json
FUZZ_SECONDS ?= 600
comma := ,
BIN := $(VENV)/bin
# Passed through the environment, so that the shell does not interpret the path.
export MODEL

# Each test file stays in one worker, so that its module-scoped fixtures are built once.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --dist loadfile
QUICK_TESTS := $(addprefix tests/,compiler/frontend compiler/regex templates safety runtime/corpus)

.PHONY: demo test test-quick test-heavy test-sglang test-vllm test-megatron test-trl lint install install-readers

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py "$$MODEL"

test: $(VENV)/.installed-dev
	$(PYTEST) $(PYTEST_ARGS)

# No network, no per-model C compile, an unoptimized generic build and fewer seeds.
test-quick: $(VENV)/.installed-dev
	TOKC_TEST_QUICK=1 TOKC_TEST_SEEDS=0:10 CFLAGS=-O0 HF_HUB_OFFLINE=1 HF_HUB_CACHE=build/empty-hub-cache \
		$(PYTEST) $(QUICK_TESTS) $(PYTEST_ARGS)

# With these, `make test` also opens shards with Megatron's reader, and runs the examples for Ray Data and datasets.
# megatron-core is installed without PyTorch, which its reader does not need.
install-readers: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps megatron-core
	$(BIN)/pip install --quiet --disable-pip-version-check datasets "ray[data]; python_version < '3.15'"

# Megatron's data set builder and TRL's trainer need PyTorch, which takes gigabytes, so each has its own venv.
define test_trainer
	$(PYTHON) -m venv $(VENV)/$(1)
	$(VENV)/$(1)/bin/pip install --quiet --editable '.[corpus]' filelock pytest $(2)
	$(VENV)/$(1)/bin/python -m pytest tests/runtime/corpus/test_corpus_$(1).py $(PYTEST_ARGS)
endef

test-megatron:
	$(call test_trainer,megatron,megatron-core)

test-trl:
	$(call test_trainer,trl,trl)

# The drop-in under other libraries, each in a venv of its own. $(2) is installed without its requirements.
define test_drop_in
	$(PYTHON) -m venv $(VENV)/$(1)
	$(VENV)/$(1)/bin/pip install --quiet --editable '.[transformers]' pytest --requirement tests/integration/$(1).txt
	$(if $(2),$(VENV)/$(1)/bin/pip install --quiet --no-deps $(2))
	PYTHONPATH=tests $(VENV)/$(1)/bin/python -m pytest --confcutdir tests/integration tests/integration/test_$(1).py $(PYTEST_ARGS)
endef

test-heavy:
	$(call test_drop_in,sentence_transformers)

test-sglang:
	$(call test_drop_in,sglang,sglang==1.0.1)

test-vllm:
	$(call test_drop_in,vllm,vllm==0.36.0)

# $(1) names the sanitizers, and $(2) gcc's library for them, which Python must load first and the C compiler need not.
# Python frees little at exit, so leaks are measured by tests/safety, and not by LeakSanitizer.
under_sanitizer = env CC='env -u LD_PRELOAD gcc' CFLAGS='-O1 -g -fsanitize=$(1) -fno-sanitize-recover=all' \
	LD_PRELOAD="$$(gcc -print-file-name=$(2)) $$(gcc -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:verify_asan_link_order=0 UBSAN_OPTIONS=print_stacktrace=1 \
	TSAN_OPTIONS=halt_on_error=1:ignore_noninstrumented_modules=1 \
	$(PYTEST) --capture=sys $(PYTEST_ARGS)
QUICK_SAFETY_TESTS := $(addprefix tests/templates/,kernel/test_pipelines.py kernel/test_model_protos.py python/test_calls.py chat/test_chat_language.py) \
	$(addprefix tests/safety/test_,guard_pages.py changing_inputs.py memory.py)

.PHONY: sanitize sanitize-address sanitize-threads sanitize-quick fuzz

sanitize: sanitize-address sanitize-threads

sanitize-address: $(VENV)/.installed-dev
	$(call under_sanitizer,address$(comma)undefined,libasan.so) tests/templates tests/compiler/regex tests/safety

# ThreadSanitizer cannot map its shadow memory under high-entropy address randomization.
sanitize-threads: $(VENV)/.installed-dev
	$$(setarch -R true 2>/dev/null && echo setarch -R) $(call under_sanitizer,thread,libtsan.so) tests/templates/python/test_threads.py \
		tests/templates/chat/test_chat_encoding.py::test_threads_share_a_memo_that_keeps_evicting

sanitize-quick: $(VENV)/.installed-dev
	TOKC_TEST_SEEDS=0:20 $(call under_sanitizer,address$(comma)undefined,libasan.so) $(QUICK_SAFETY_TESTS)

fuzz: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	PYTHONPATH=tests $(BIN)/python fuzz/run.py --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python .ci/check_structure.py

install: $(VENV)/.installed-dev

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An editable install has no bytecode, and where Python may not write any, making it would take longer than a load.
$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q runtime
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	$(BIN)/python -m compileall -q runtime
	touch $@ $(VENV)/.installed
