.PHONY: demo test soak bench dist

WHYHANG := $(or $(CARGO_TARGET_DIR),target)/release/whyhang
DEMO := $(dir $(WHYHANG))collective_mismatch

# Status 124 says that whyhang ended the deadlocked job.
demo:
	@scripts/setup demo
	cargo build --release --locked
	mpicc.openmpi -O2 -g -o $(DEMO) examples/c/collective_mismatch.c
	$(WHYHANG) run --timeout 60 --save $(DEMO).snapshot -- \
	  mpirun.openmpi --allow-run-as-root --oversubscribe -n 4 $(DEMO) 2>&1; test $$? = 124

test:
	@scripts/setup test
	MPICC=mpicc.openmpi cargo test --locked --features whyhang/mpi

soak:
	@scripts/setup test
	MPICC=mpicc.openmpi cargo test --locked --features whyhang/mpi --test e2e -- --ignored --test-threads 1

bench:
	@scripts/setup bench
	cargo bench --locked --bench compare

dist:
	scripts/dist
