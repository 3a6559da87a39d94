.PHONY: demo check test soak fuzz bench dist

WHYHANG := $(or $(CARGO_TARGET_DIR),target)/release/whyhang
DEMO := $(dir $(WHYHANG))collective_mismatch
CARGO_TEST := MPICC=mpicc.openmpi cargo test --locked --features whyhang/mpi
# The pattern names every test program but e2e.
FAST_TESTS := $(CARGO_TEST) --quiet --lib --bins --test '[!e]*'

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
	$(CARGO_TEST) --test e2e

soak:
	@scripts/setup soak
	$(FAST_TESTS)
	$(CARGO_TEST) --test e2e -- --ignored --test-threads 1

fuzz:
	@scripts/setup check
	scripts/fuzz

bench:
	@scripts/setup bench
	cargo bench --locked --bench compare

dist:
	scripts/dist
