# Tests use the server in TRELLISC_TEST_DATABASE_URL (a superuser's URL) if that is set.
# Otherwise they start a throwaway one, installing PostgreSQL if the machine has none.

GO ?= go
GOLANGCI_LINT ?= golangci-lint

# The major version of PostgreSQL to test on; by default, whichever is found.
PG ?=
PG_VERSIONS ?= 15 16 17 18
PACKAGES ?= ./...
TESTFLAGS ?=
BENCHFLAGS ?=
FUZZTIME ?= 30s
SEED ?= 1000
SEEDS ?= 2000

APIDIFF = $(GO) run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
RELEASED_PACKAGES = compiler emit ir runtime runtime/viewtest

# Tests that take long and rarely fail. One that needs more than PostgreSQL is named TestSlow… and has the build tag slow.
SLOW_TESTS = ^Test(Slow.*|PgUpgrade|RestoreIntoAnotherCluster|LogicalReplication|MeasuresOnATinyShop|CasesAsLiveViews|Joins)$$
SLOW_PACKAGES = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^func $(patsubst ^%$$,%,$(SLOW_TESTS))\b' .)))

WITHDB = $(GO) run ./internal/tools/withdb $(if $(PG),-version $(PG))

# From 15.4 on, macOS has a strchrnul that clashes with the parser's own.
ifeq ($(shell uname -s),Darwin)
ifeq ($(shell sw_vers -productVersion | awk -F. '{ print ($$1 * 100 + $$2 >= 1504) }'),1)
export CGO_CFLAGS := $(or $(CGO_CFLAGS),-O2 -g) -DHAVE_STRCHRNUL
endif
endif

.PHONY: build demo test test-slow test-short test-matrix property-long fuzz mutants soak bench lint api golden generate catalog clean help

build: ## Build bin/trellisc
	$(GO) build -o bin/trellisc ./cmd/trellisc

demo: build ## Show a maintained view at work on a throwaway server
	bin/trellisc demo

test: ## Run all but the slow tests (PG=17, PACKAGES=./runtime, TESTFLAGS='-run Await')
	$(WITHDB) $(GO) test -count=1 -timeout 20m $(PACKAGES) $(if $(findstring -run,$(TESTFLAGS)),,-skip '$(SLOW_TESTS)') $(TESTFLAGS)

test-slow: ## Run the tests that take long and rarely fail
	$(WITHDB) $(GO) test -count=1 -timeout 30m -tags slow -run '$(SLOW_TESTS)' $(SLOW_PACKAGES) $(TESTFLAGS)

test-short: ## Run only the conformance and golden cases
	$(WITHDB) $(GO) test -count=1 -skip '$(SLOW_TESTS)' ./internal/suites/conformance ./golden

test-matrix: ## Run all tests on each supported PostgreSQL
	@for version in $(PG_VERSIONS); do $(MAKE) test test-slow PG=$$version || exit 1; done

property-long: ## Run the property test on SEEDS seeds per tier, from SEED
	$(WITHDB) $(GO) test -count=1 -timeout 0 ./internal/suites/property -seed $(SEED) -seeds $(SEEDS) $(TESTFLAGS)

fuzz: ## Run each fuzz test for FUZZTIME
	@for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for name in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file); do \
			$(GO) test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$(dirname $$file) || exit 1; \
		done; \
	done

mutants: ## Check that the tests notice each of a list of planted faults
	$(WITHDB) $(GO) run ./internal/tools/mutants

soak: ## Run writers and workers against each other for minutes
	$(WITHDB) $(GO) test -count=1 -tags soak -timeout 30m ./internal/suites/soak $(TESTFLAGS)

bench: ## Measure the cost of capture and maintenance (BENCHFLAGS='-only build', or -list)
	$(GO) run ./internal/tools/bench $(BENCHFLAGS)

lint: ## Run go vet and golangci-lint
	$(GO) vet -tags soak,slow ./...
	$(GOLANGCI_LINT) run ./...

api: ## Fail on an incompatible change to a Go package since release 1
	@for package in $(RELEASED_PACKAGES); do \
		changes=$$($(APIDIFF) -incompatible internal/suites/upgrade/testdata/release1/api/$${package##*/}.export ./$$package) || exit 1; \
		if [ -n "$$changes" ]; then printf '%s changed incompatibly:\n%s\n' $$package "$$changes"; exit 1; fi; \
	done

golden: ## Rewrite the expected output of the golden cases
	$(WITHDB) $(GO) test -count=1 ./golden ./compiler/internal/rewrite ./compiler/internal/lower -update

generate: ## Regenerate the examples' code
	$(GO) generate ./examples/...

catalog: ## Regenerate the built-in catalog from the servers in TRELLISC_CATALOG_URLS, oldest first
	$(GO) generate ./compiler/internal/catalog

clean: ## Delete what was built
	rm -rf bin

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
