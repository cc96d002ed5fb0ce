# Every target installs what it is missing. PG_CONFIG=/path/to/pg_config chooses the server.
export PG_CONFIG ?= pg_config
# What all, install and package build. The debug library is for tests alone.
PROFILE := release
# What they leave out: any of brokers, clouds and otlp.
export WITHOUT :=

TOOLS := .build/venv/bin
NODE_TOOLS := .build/node/node_modules/.bin
DEBUG_LIBRARY := .build/debug/libhookline.so
RELEASE_LIBRARY := .build/release/libhookline.so
STAGE := .build/stage
RUST_EXAMPLE := --manifest-path examples/clients/rust/Cargo.toml
SMOKE_TESTS := tests/delivery/test_delivery.py tests/server/test_transactions.py tests/server/test_failing_writes.py
SMOKE_TESTS += tests/payloads/test_watch_values.py tests/payloads/test_watch_order.py tests/server/test_session_user.py
SMOKE_TESTS += $(wildcard tests/relay/test_script_*.py) tests/sending/test_send_cases.py
SMOKE_TESTS += tests/relay/test_faults.py tests/relay/test_connecting.py tests/deploying/test_control_path.py
SMOKE_TESTS += tests/confinement tests/server/test_dumps.py::test_a_database_owner_dumps_the_schema_with_no_grant

export HOOKLINE_LIBRARY := $(abspath $(DEBUG_LIBRARY))
# Python compiles its packages on first use. Many images set this, and every process would then compile them again.
unexport PYTHONDONTWRITEBYTECODE

.NOTPARALLEL:
.PHONY: help demo install test unit regress accept reference integration smoke soak fuzz pgrx bench lint format build release python clean
.PHONY: all portal package clients lint-crates lint-clients tools lean failover citus

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: build python ## Deliver webhooks from a throwaway server, link to its portal, then open psql
	@$(TOOLS)/python -m scripts.demo

all: $(if $(filter debug,$(PROFILE)),build,release) ## Build what install and package take
	@scripts/stage.sh .build/$(PROFILE)/libhookline.so $(STAGE)

# Under sudo there is seldom a cargo, so this then takes what `make all` left.
install: $(if $(wildcard $(STAGE)),$(if $(shell command -v cargo),all),all) ## Install into the server of PG_CONFIG
	@$(STAGE)/install.sh

package: all ## Write a .deb and a tarball for the server of PG_CONFIG into dist/
	@scripts/setup.sh package
	@scripts/package.sh $(STAGE) dist

test: unit regress integration ## Run every test

unit: build ## Run the Rust unit tests
	scripts/cargo.sh test --features fault-injection

regress: build python ## Run the SQL examples in pg_regress/
	$(TOOLS)/python -m scripts.regress

accept: build python ## Take their present output as the expected output
	$(TOOLS)/python -m scripts.regress --accept

reference: build python ## Write docs/reference from the extension's comments
	$(TOOLS)/python -m scripts.reference

portal: ## Bundle the portal's front end into portal/dist
	@scripts/setup.sh node
	scripts/bundle-portal.sh portal/dist

integration: build python clients ## Run the tests on real clusters; TESTS= takes pytest's arguments
	@scripts/setup.sh git proxy node browser prometheus brokers nginx apache openssl
	scripts/build-release.sh
	scripts/with-other-major.sh $(TOOLS)/pytest --numprocesses=3 --dist=loadfile $(TESTS)

smoke: regress ## Check quickly that this server version works
	@scripts/setup.sh package
	$(TOOLS)/pytest $(SMOKE_TESTS)

lean: export WITHOUT := brokers clouds otlp
lean: smoke ## Run the smoke test on a build without the optional features, and test what it says of them
	scripts/with-other-major.sh $(TOOLS)/pytest -m lean tests/deploying

failover: build python ## Test switchover and failover under Patroni, and restores by pgBackRest
	@scripts/setup.sh failover
	$(TOOLS)/pytest -m failover tests/deploying

REUSED_ON_CITUS := $(patsubst %,tests/sending/test_%.py,ordering repair idempotency routing holds supersede) \
	$(wildcard tests/portal/test_*.py) $(patsubst %,tests/pull/test_%.py,leases content http)

citus: build python ## Run the tests of Citus, on a server that has it
	@scripts/setup.sh brokers
	$(TOOLS)/pytest -m citus tests/citus $(TESTS)
	$(TOOLS)/pytest -m citus --noconftest -p tests.citus.reused $(REUSED_ON_CITUS)

soak: release python ## Run the system test on a release build; takes MINUTES=, SEED= and ROUND=
	HOOKLINE_LIBRARY=$(abspath $(RELEASE_LIBRARY)) $(TOOLS)/python -m tests.system \
		$(MINUTES:%=--minutes %) $(SEED:%=--seed %) $(ROUND:%=--round %)

fuzz: python ## Run each fuzz target for 10 minutes; FUZZ= takes the targets and --seconds
	@scripts/setup.sh fuzz
	$(TOOLS)/python -m scripts.fuzz $(FUZZ)

pgrx: build python ## Test installing with cargo-pgrx
	@scripts/setup.sh git pgrx
	PATH="$(abspath .build/pgrx/bin):$$PATH" $(TOOLS)/pytest -m cargo_pgrx tests/project/test_packages.py

bench: release python ## Measure a release build; BENCH= takes the benchmarks' arguments
	@scripts/setup.sh nginx graphile brokers
	PATH="$(abspath .build/nginx/usr/sbin):$$PATH" HOOKLINE_LIBRARY=$(abspath $(RELEASE_LIBRARY)) \
		$(TOOLS)/python -m benches $(BENCH)

lint: lint-crates lint-clients ## Check the Rust, Python, TypeScript, CSS, shell and SQL
	@scripts/setup.sh build python lint graphile node
	cargo fmt --check
	scripts/cargo.sh clippy --workspace --features fault-injection --all-targets -- -D warnings
	$(TOOLS)/ruff format --check
	$(TOOLS)/ruff check
	$(TOOLS)/mypy
	.build/graphile/node_modules/.bin/tsc --project benches/graphile
	$(NODE_TOOLS)/tsc --project portal
	$(NODE_TOOLS)/biome check --error-on-warnings portal examples
	scripts/bundle-portal.sh .build/portal && diff --brief .build/portal portal/dist # If they differ, run make portal.
	$(TOOLS)/shellcheck --external-sources .ci/run scripts/*.sh packaging/*.sh
	scripts/pgspot.sh

lint-crates:
	@scripts/setup.sh deny
	PATH="$(abspath .build/deny/bin):$$PATH" cargo deny --locked --log-level error check licenses bans sources

lint-clients:
	@scripts/setup.sh clients client_linters
	cargo fmt $(RUST_EXAMPLE) --check
	cargo clippy $(RUST_EXAMPLE) --locked --target-dir target -- -D warnings
	.build/clients/node_modules/.bin/tsc --project examples/clients/node
	javac -Xlint:all -Werror -d .build/java examples/clients/java/*.java
	cd examples && rubocop --cache false --format quiet
	phpcs --standard=PSR12 examples/clients/php

format: ## Format the Rust, Python, TypeScript and CSS
	@scripts/setup.sh python lint node
	$(NODE_TOOLS)/biome check --write portal examples
	cargo fmt
	$(TOOLS)/ruff format

build: ## Build the library for tests
	@scripts/setup.sh build
	@scripts/build.sh debug $(DEBUG_LIBRARY)

release: ## Build the library for use
	@scripts/setup.sh build
	@scripts/build.sh release $(RELEASE_LIBRARY)

tools: ## Install now what lint and test would install as they go
	@scripts/setup.sh python lint deny graphile node clients client_linters pgbouncer package git proxy browser prometheus brokers nginx apache openssl

python:
	@scripts/setup.sh python

clients:
	@scripts/setup.sh clients pgbouncer package
	cargo build $(RUST_EXAMPLE) --locked --target-dir target

clean: ## Remove everything that was built or fetched into this folder
	rm -rf .build dist target examples/clients/node/node_modules examples/clients/node/generated
