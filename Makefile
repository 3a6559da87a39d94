.PHONY: demo check test soak fuzz bench dist

WHYHANG := $(or $(CARGO_TARGET_DIR),target)/release/whyhang
DEMO := $(dir $(WHYHANG))collective_mismatch
CARGO_TEST := MPICC=mpicc.openmpi cargo test --locked --features whyhang/mpi
# The pattern names every test program but e2e.
FAST_TESTS := $(CARGO_TEST) --quiet --lib --bins --test '[!e]*'
ARM_BUILD := $(if $(WHYHANG_ARM_PROGRAM),:,scripts/cross-cargo aarch64 build --locked --bin whyhang)

# Status 124 says that whyhang ended the deadlocked job.
demo:
	@scripts/setup demo
	cargo build --release --locked
	mpicc.openmpi -O2 -g -o $(DEMO) examples/c/collective_mismatch.c
	$(WHYHANG) run --timeout 60 --save $(DEMO).snapshot -- \
	  mpirun.openmpi --allow-run-as-root --oversubscribe -n 4 $(DEMO) 2>&1; test $$? = 124

# The property tests have one seed here, so that a commit always gets the same result. `soak` tries new ones.
check:
	@scripts/setup check
	scripts/lint
	PROPTEST_RNG_SEED=1 $(FAST_TESTS)

test: check
	@scripts/setup test
	$(ARM_BUILD)
	scripts/lint-arm
	$(CARGO_TEST) --test e2e

soak:
	@scripts/setup soak
	$(FAST_TESTS) -- --include-ignored
	$(ARM_BUILD)
	$(CARGO_TEST) --test e2e -- --ignored --test-threads 1
	WHYHANG_ARM_PAGES=4k $(CARGO_TEST) --test e2e -- --include-ignored --test-threads 1 arm::

fuzz:
	@scripts/setup check
	scripts/fuzz

bench:
	@scripts/setup bench
	cargo bench --locked --bench compare

dist:
	scripts/dist
