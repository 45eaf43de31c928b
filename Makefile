# The C library needs no Python. The other targets make their own environment in $(VENV).
PREFIX ?= /usr/local
BUILD ?= build/c
VENV ?= .venv
PYTHON ?= python3
CFLAGS ?= -O3 -g
OBJCOPY ?= objcopy
SYSTEM ?= $(shell uname)

VERSION := $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' csrc/base/base.c)
ABI := 0
FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Wall -Wextra -pthread -fPIC \
	-fvisibility=hidden -Icsrc $(CPPFLAGS) $(CFLAGS)
SOURCES := $(wildcard csrc/*/*.c)
HEADERS := $(wildcard csrc/*.h csrc/*/*.h)
OBJECTS := $(SOURCES:csrc/%.c=$(BUILD)/%.o)
LIBS := -pthread -ldl

ifeq ($(SYSTEM),Darwin)
SHARED := libshard.dylib
SONAME := libshard.$(ABI).dylib
INSTALL_NAME := $(abspath $(PREFIX))/lib/$(SONAME)
SHARED_FLAGS := -dynamiclib -install_name $(INSTALL_NAME)
LOCALIZE := true
else
SHARED := libshard.so
SONAME := libshard.so.$(ABI)
INSTALL_NAME := $(SONAME)
# Pool threads outlive a dlclose, so the library stays mapped.
SHARED_FLAGS := -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete
LOCALIZE := $(OBJCOPY) --localize-hidden
endif

CMAKE_FILES := $(BUILD)/libshardConfig.cmake $(BUILD)/libshardConfigVersion.cmake

.PHONY: all shared install clean always
all: shared $(BUILD)/libshard.a $(BUILD)/libshard.pc $(CMAKE_FILES)
shared: $(BUILD)/$(SHARED)

$(BUILD)/%.o: csrc/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

$(BUILD)/$(SHARED): $(OBJECTS)
	$(CC) $(SHARED_FLAGS) $(LDFLAGS) $^ $(LIBS) -o $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# One object with its private names made local, so that they cannot clash with a program's.
$(BUILD)/libshard.a: $(OBJECTS)
	$(CC) -r -nostdlib $^ -o $(BUILD)/libshard.combined
	$(LOCALIZE) $(BUILD)/libshard.combined
	mv $(BUILD)/libshard.combined $(BUILD)/libshard.o
	rm -f $@ && $(AR) rcs $@ $(BUILD)/libshard.o

# Always made again, because they depend on PREFIX.
vpath %.in csrc csrc/cmake
$(BUILD)/libshard.pc $(CMAKE_FILES): $(BUILD)/%: %.in always
	@mkdir -p $(BUILD)
	sed -e 's|@PREFIX@|$(abspath $(PREFIX))|; s|@VERSION@|$(VERSION)|' \
		-e 's|@SONAME@|$(SONAME)|; s|@INSTALL_NAME@|$(INSTALL_NAME)|' $< > $@

install: all
	install -d "$(DESTDIR)$(PREFIX)/include" "$(DESTDIR)$(PREFIX)/lib/pkgconfig" \
		"$(DESTDIR)$(PREFIX)/lib/cmake/libshard"
	install -m 644 csrc/shard.h "$(DESTDIR)$(PREFIX)/include"
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(PREFIX)/lib"
	ln -sf $(SONAME) "$(DESTDIR)$(PREFIX)/lib/$(SHARED)"
	install -m 644 $(BUILD)/libshard.a "$(DESTDIR)$(PREFIX)/lib"
	install -m 644 $(BUILD)/libshard.pc "$(DESTDIR)$(PREFIX)/lib/pkgconfig"
	install -m 644 $(CMAKE_FILES) "$(DESTDIR)$(PREFIX)/lib/cmake/libshard"

clean:
	rm -rf build pyshard/*.so

# ---- The C library's own tests -------------------------------------------------------------------

C_TESTS := $(patsubst tests/c/%.c,$(BUILD)/%,$(wildcard tests/c/test_*.c))
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 300
ZIG ?= zig
STRICT := -g -Werror -fno-sanitize-recover=all -DNO_THREADS_AFTER_FORK

.PHONY: test-c test-sanitizers test-aarch64 build-macos examples fuzz run-fuzzers
$(BUILD)/test_%: tests/c/test_%.c $(wildcard tests/c/*.h) $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) $< $(OBJECTS) $(LIBS) -lm -o $@

test-c: $(C_TESTS)
	@for test in $^; do printf '%s: ' $$test; $(RUNNER) $$test || exit 1; echo ok; done

test-sanitizers:
	$(MAKE) test-c BUILD=build/asan CC=clang CFLAGS='-O1 $(STRICT) -fsanitize=address,undefined'
	$(MAKE) test-c BUILD=build/tsan CC=clang CFLAGS='-O1 $(STRICT) -fsanitize=thread' \
		RUNNER='setarch -R'

# With the 64 KiB pages that many aarch64 servers have.
test-aarch64:
	$(MAKE) test-c BUILD=build/aarch64 CC=aarch64-linux-gnu-gcc CFLAGS='-O3 $(STRICT) -DNO_LIBRARIES' \
		RUNNER='qemu-aarch64 -p 65536 -L /usr/aarch64-linux-gnu'

# Compiles and links for both of macOS's processors. Nothing is run.
build-macos: build-macos-aarch64 build-macos-x86_64
build-macos-x86_64: CPU := -mcpu=nehalem
build-macos-%:
	$(MAKE) shared examples BUILD=build/macos-$* SYSTEM=Darwin CC='$(ZIG) cc -target $*-macos $(CPU)' \
		CFLAGS='-O0 -Werror'

examples: $(patsubst examples/%.c,$(BUILD)/example_%,$(wildcard examples/*.c))
$(BUILD)/example_%: examples/%.c $(BUILD)/$(SHARED)
	$(CC) -std=c11 -Wall -Wextra -Icsrc $(CFLAGS) $< $(BUILD)/$(SONAME) -o $@

$(BUILD)/fuzz_%: tests/fuzz/fuzz_%.c tests/fuzz/fuzz.h $(OBJECTS)
	$(CC) $(FLAGS) -fsanitize=fuzzer $< $(OBJECTS) $(LIBS) -lm -o $@

fuzz:
	$(MAKE) run-fuzzers BUILD=build/fuzz CC=clang \
		CFLAGS='-O1 $(STRICT) -fsanitize=address,undefined,fuzzer-no-link'

run-fuzzers: $(FUZZERS:=.run)
.SECONDARY: $(FUZZERS)
$(BUILD)/fuzz_%.run: $(BUILD)/fuzz_%
	@mkdir -p $<.corpus
	@$< $<.corpus $(wildcard tests/fuzz/$*) -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
		-artifact_prefix=$<- > $<.log 2>&1; \
		status=$$?; echo "$<: $$(tail -n 1 $<.log)"; exit $$status

# ---- Python --------------------------------------------------------------------------------------

BIN := $(VENV)/bin
C_FILES := $(SOURCES) $(HEADERS) $(wildcard examples/*.c tests/*.c tests/*/*.[ch])

.PHONY: demo test test-quick test-upstream servers test-nfs test-windows lint docs wheel soak bench
$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py pyshard/_native/build.py $(SOURCES) $(HEADERS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

# Many tests wait for servers, processes and the disk, so more run at once than there are cores.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 8))')
# They also start hundreds of interpreters, which must not each compile the package again.
PYTEST = PATH="$$PATH:$(abspath $(SERVERS))/bin" PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest \
	--numprocesses $(JOBS) --dist loadfile

test: test-c $(VENV)/.installed $(VENV)/.has-test
	$(PYTEST) $(TESTS)

test-quick: $(VENV)/.installed $(VENV)/.has-test
	$(PYTEST) --quick $(TESTS)

# zarr-python's and xarray's own tests, with our pipeline and engine. It needs Python 3.12 or newer.
test-upstream: $(VENV)/.installed $(VENV)/.has-upstream
	$(BIN)/python tests/upstream/run.py $(TESTS)

# The real S3 and Azure servers of the tests. It needs micromamba and npm.
SERVERS := build/servers
servers: $(SERVERS)/bin/weed $(SERVERS)/bin/azurite-blob
$(SERVERS)/bin/weed:
	micromamba create -q -y -p $(abspath $(SERVERS)) -c conda-forge seaweedfs > /dev/null
$(SERVERS)/bin/azurite-blob: | $(SERVERS)/bin/weed
	npm install --silent --ignore-scripts --global --prefix $(abspath $(SERVERS)) azurite@3.35.0

# Kills, concurrent writers and live readers, on NFS in a virtual machine. It needs root.
NFS_VERSION ?= 4.2
test-nfs: $(VENV)/.installed $(VENV)/.has-test
	NFS_SECONDS=1200 tests/nfs.sh $(NFS_VERSION) $(BIN)/python -m pytest -p no:cacheprovider -k network \
		tests/engine/test_concurrency.py tests/cli/test_doctor.py \
		tests/native/test_network_clients.py tests/native/test_c_beside_python.py

# Cross-compiles the wheel for Windows, and tests it under Wine. TESTS=--short is CI's part.
test-windows:
	PYTHON=$(PYTHON) tests/windows/run.sh $(TESTS)

lint: $(VENV)/.installed $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run -Werror $(C_FILES)

docs: $(VENV)/.installed $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# conda-forge's compiler has the headers of glibc 2.28, so the wheel runs on older systems than the
# one that builds it. It would have the wheel search its own folder for libraries, which sed takes
# out. This needs micromamba.
MANYLINUX := $(abspath build/manylinux)
MACHINE := $(shell uname -m)
WHEEL_CC := $(MANYLINUX)/bin/$(MACHINE)-conda-linux-gnu-gcc
$(WHEEL_CC): PLATFORM := linux-$(MACHINE:x86_64=64)
$(WHEEL_CC):
	micromamba create -q -y -p $(MANYLINUX) -c conda-forge gcc_impl_$(PLATFORM) \
		sysroot_$(PLATFORM)=2.28 > /dev/null
	sed -i 's/%{!static:-rpath [^}]*}//' $(MANYLINUX)/lib/gcc/*/*/specs

wheel: $(WHEEL_CC) $(VENV)/.has-wheel
	rm -rf build/wheel
	CC='$(WHEEL_CC)' LDSHARED='$(WHEEL_CC) -shared' $(BIN)/python -m build --quiet --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --plat manylinux_2_28_$(MACHINE) --only-plat \
		--wheel-dir dist build/wheel/*-abi3-*.whl

soak: $(VENV)/.installed $(VENV)/.has-test
	$(BIN)/python tests/soak.py 1000

# The peers' current releases need Python 3.12 or newer.
bench: $(VENV)/.installed $(VENV)/.has-bench
	$(BIN)/python -m pytest bench --benchmark-quiet $(BENCH)
