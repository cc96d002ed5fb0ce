# Every target installs what it is missing. PG_CONFIG=/path/to/pg_config chooses the server.
export PG_CONFIG ?= pg_config

TOOLS := .build/venv/bin
NODE_TOOLS := .build/node/node_modules/.bin
DEBUG_LIBRARY := .build/debug/libhookline.so
RELEASE_LIBRARY := .build/release/libhookline.so
SMOKE_TESTS := tests/test_delivery.py tests/test_transactions.py

export HOOKLINE_LIBRARY := $(abspath $(DEBUG_LIBRARY))

.NOTPARALLEL:
.PHONY: help demo install test unit regress accept reference portal integration smoke soak bench lint format build release python clean

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: build python ## Deliver webhooks from a throwaway server, link to its portal, then open psql
	@$(TOOLS)/python -m scripts.demo

install: release ## Install a release build into the server of PG_CONFIG
	@scripts/install.sh $(RELEASE_LIBRARY)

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

integration: build python ## Run the tests on real clusters; TESTS= takes pytest's arguments
	@scripts/setup.sh proxy node browser prometheus brokers
	scripts/with-other-major.sh $(TOOLS)/pytest --numprocesses=3 --dist=loadfile $(TESTS)

smoke: regress ## Check quickly that this server version works
	$(TOOLS)/pytest $(SMOKE_TESTS)

soak: build python ## Run the crash test at full length
	HOOKLINE_SOAK=1 $(TOOLS)/pytest tests/test_crash.py

bench: release python ## Measure a release build; BENCH= takes the benchmarks' arguments
	@scripts/setup.sh nginx graphile brokers
	PATH="$$PATH:$(abspath .build/nginx/usr/sbin)" HOOKLINE_LIBRARY=$(abspath $(RELEASE_LIBRARY)) \
		$(TOOLS)/python -m benches $(BENCH)

lint: ## Check the Rust, Python, TypeScript, CSS, shell and SQL
	@scripts/setup.sh build python lint graphile node
	cargo fmt --check
	scripts/cargo.sh clippy --features fault-injection --all-targets -- -D warnings
	$(TOOLS)/ruff format --check
	$(TOOLS)/ruff check
	$(TOOLS)/mypy
	.build/graphile/node_modules/.bin/tsc --project benches/graphile
	$(NODE_TOOLS)/tsc --project portal
	$(NODE_TOOLS)/biome check --error-on-warnings portal examples
	scripts/bundle-portal.sh .build/portal && diff --brief .build/portal portal/dist # If they differ, run make portal.
	$(TOOLS)/shellcheck --external-sources .ci/run scripts/*.sh
	scripts/pgspot.sh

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

python:
	@scripts/setup.sh python

clean: ## Remove everything that was built or fetched into this folder
	rm -rf .build target
