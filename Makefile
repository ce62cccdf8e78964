# A thin front for CMake. `make` only builds; the other targets first install what Debian lacks.
#
#   make test SANITIZE=address,undefined    or SANITIZE=thread; each has a build folder of its own
#   make test TESTS=sysfs                   only the tests whose names match
#   make test RDMA_CORE=PREFIX              stock programs use the newer stacks installed there
#   make RDMA_HEADERS=PREFIX/include        builds the library on another rdma-core's headers
#   make fuzz FUZZ=packet SECONDS=60        each fuzzer for 20 minutes by default
#   make bench BENCH="-r 3 send-lat"        options and rows for bench/run
#   make mutants TESTS=flush                checks that those unit tests fail without their mechanism
#   make soak SEEDS=1000 FIRST=1 SECONDS=60 a million seeds and then 20 minutes, by default
#   make sim-mutants                        how soon the simulator notices a missing mechanism
#   make test-vm GUESTS=6.12 TESTS=debian   fetches only that guest, and boots it once
#   make lint DEEP=1                        lets the static analyzer search much further

comma := ,
BUILD ?= build$(if $(SANITIZE),-$(subst $(comma),-,$(SANITIZE)))
JOBS ?= $(shell nproc)
SEEDS ?= 1000000
FIRST ?= 1
FUZZ ?= mad mana packet ring rule
SECONDS ?= 1200
LATEST ?= $(abspath build-latest/stacks)
GUESTS ?= 6.12 6.16 6.17 newest rdma-core
MAKEFLAGS += --no-print-directory

configure = cmake -S . -B $(BUILD) --log-level=WARNING -DSHADOWNIC_SANITIZE=$(SANITIZE) \
	-DSHADOWNIC_RDMA_HEADERS=$(abspath $(RDMA_HEADERS))
compile = cmake --build $(BUILD) --parallel $(JOBS)

.PHONY: all test test-long test-latest test-interop test-vm test-clang test-cross coverage fuzz package test-package \
	mutants soak sim-mutants demo demo-vm bench bench-vm instructions lint guests clean
.NOTPARALLEL:

all:
	@scripts/check-prerequisites
	$(configure)
	$(compile) --target shadownic_command

test: labels = --label-exclude 'long|interop|vm'
test-long: labels = --label-regex long
test-interop: labels = --label-regex interop
test-vm: labels = --label-regex vm
test-vm: guests
test test-long test-interop test-vm:
	@scripts/packages build test $(if $(findstring interop,$@),interop) $(if $(findstring long,$@),browser)
	$(configure) -DSHADOWNIC_TESTS=ON -DSHADOWNIC_RDMA_CORE=$(abspath $(RDMA_CORE))
	$(compile)
	ctest --test-dir $(BUILD) --parallel $$(($(JOBS) + 1)) --output-on-failure --no-tests=error \
		$(labels) $(if $(TESTS),--tests-regex '$(TESTS)')

guests:
	@scripts/packages vm
	scripts/fetch-guest $(BUILD)/guests $(GUESTS)

test-latest:
	scripts/latest-stacks $(LATEST)
	@$(MAKE) test RDMA_CORE=$(LATEST) TESTS='$(or $(TESTS),^(stock|middleware|loader))'
	for age in oldest newest; do \
		$(MAKE) test BUILD=build-$$age RDMA_HEADERS=$(LATEST)-$$age/include RDMA_CORE=$(LATEST) \
			TESTS='$(or $(TESTS),^(verbs|cm|loader|stock)\.)' || exit; \
	done

test-clang:
	@scripts/packages clang
	@$(MAKE) test BUILD=build-clang CC=clang

test-cross:
	@scripts/packages build cross
	tests/cross/run build-aarch64

coverage: BUILD = build-coverage
coverage:
	@scripts/packages build test coverage
	$(configure) -DSHADOWNIC_TESTS=ON -DSHADOWNIC_COVERAGE=ON
	$(compile)
	scripts/coverage $(BUILD)

package:
	@scripts/packages build package
	@$(MAKE) all
	cd $(BUILD) && cpack

test-package: package
	tests/install/run $(BUILD)

fuzz: BUILD = build-fuzz
fuzz: SANITIZE = address,undefined,fuzzer-no-link
fuzz:
	@scripts/packages build test clang
	$(configure) -DSHADOWNIC_TESTS=ON -DCMAKE_C_COMPILER=clang
	$(compile) --target $(FUZZ:%=%_fuzz)
	printf '%s\n' $(FUZZ) | xargs -P $(JOBS) -I NAME tests/fuzz/run $(BUILD) NAME $(SECONDS)

mutants:
	@scripts/packages build test
	tests/mutants/run.py '$(TESTS)'

soak:
	@scripts/packages build test
	$(configure) -DSHADOWNIC_TESTS=ON
	$(compile) --target simulate storm shadownic_command
	$(BUILD)/bin/simulate --first $(FIRST) --seeds $(SEEDS) --jobs $(JOBS)
	tests/isolated $(BUILD) shadownic run --fabric ./fabric --log log -- storm $(SECONDS) $(FIRST)

sim-mutants:
	@scripts/packages build test
	tests/mutants/run.py --simulator '$(TESTS)'

demo:
	@scripts/packages build
	@$(MAKE) all
	$(BUILD)/bin/shadownic demo

demo-vm: GUESTS = 6.16 6.17 rdma-core
demo-vm: guests
	@scripts/packages build
	@$(MAKE) all
	PATH="$(abspath $(BUILD))/bin:$$PATH" examples/gsi_drain/run $(BUILD)/guests

bench-vm: GUESTS = newest rdma-core
bench-vm: guests
	@scripts/packages build
	@$(MAKE) all
	bench/boot $(BUILD) $(BUILD)/guests/newest $(BUILD)/guests/rdma-core

bench:
	@scripts/packages build bench
	@$(MAKE) all
	$(compile) --target bench_programs
	bench/run $(BUILD) $(or $(BENCH),--plot $(BUILD)/performance.svg)

instructions:
	@scripts/packages build instructions
	@$(MAKE) all
	$(compile) --target bench_instructions
	bench/count-instructions $(BUILD)

lint:
	@scripts/packages build test lint
	$(configure) -DSHADOWNIC_TESTS=ON
	scripts/lint $(BUILD)

clean:
	rm -rf build build-*/
