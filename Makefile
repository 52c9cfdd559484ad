IMAGE ?= morsel

.PHONY: differential docs faults eviction fuzz help demo test test-clients test-walkthrough test-monitoring lint bench image image-test

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-17s %s\n", $$1, $$2 }' Makefile

demo: ## Store a large value through morsel in a throwaway Redis, and serve until Ctrl-C
	@.ci/install cargo cc redis-server redis-cli
	@.ci/demo

test: ## Run the tests, which start their own servers
	@.ci/install cargo cc redis-server redis-cli
	cargo test -- --test-threads 3

test-clients: ## Run real client libraries through morsel
	@.ci/install cargo cc redis-server
	tests/clients/run

differential: ## Compare random programs with a plain Redis for 10 minutes
	@.ci/install cargo cc redis-server
	MORSEL_SECONDS=600 cargo test --test integration -- --nocapture --test-threads 4 differential::

docs: ## Write the table of commands
	MORSEL_WRITE_DOCS=1 cargo test --test integration manual::

faults: ## Check linearizability under 1,000 faults, and run the other slow failure tests (half an hour)
	@.ci/install cargo cc redis-server libnss_wrapper.so
	cargo test --test integration -- --ignored --nocapture --test-threads 1 faults:: limits:: operation::

eviction: ## Compare hit rates with plain Redis under each eviction policy (5 minutes)
	@.ci/install cargo cc redis-server
	cargo test --test integration -- --ignored --nocapture cache::

fuzz: ## Fuzz the protocol scanners, the planner and the manifest decoder, a minute each
	@.ci/install cargo cc g++
	tests/fuzz/run 60

test-walkthrough: ## Scan, migrate under load and restore a million keys, with no command of 20 ms
	@.ci/install cargo cc redis-server
	WALKTHROUGH_KEYS=1000000 cargo test --release --test integration tools::walkthrough -- --nocapture

test-monitoring: ## Check the metrics, alerts and dashboard with promtool, and the pages in Chromium
	@.ci/install cargo cc redis-server promtool chromium
	cargo test --test integration tools::outside -- --ignored

lint: ## Check formatting, Rust, Lua and shell
	@.ci/install cargo cc rustfmt cargo-clippy shellcheck luacheck
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	luacheck --quiet src benches
	.ci/check-lua-types
	shellcheck tests/clients/run .ci/* tests/fuzz/run

bench: ## Measure morsel beside direct Redis and twemproxy
	@.ci/install cargo cc redis-server nutcracker
	PATH="$$PATH:/usr/sbin" cargo bench

image: ## Build the container image, with Docker if it is running and otherwise with buildah
	@.ci/image-build $(IMAGE)

image-test: ## Build the image with buildah, as root, and store a large value through it
	@.ci/install cargo redis-server redis-cli buildah debootstrap pgrep
	@.ci/image-test
