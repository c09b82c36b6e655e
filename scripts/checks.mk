# The demo, the tests and the linters. Each target installs what it needs.

# scripts/setup.sh warns where it could not install what these need.
UNMET = $(if $(CI)$(shell command -v micromamba),, \
             t/sdks/conformance.test.js t/store/redis-servers.test.js)

# These repeat, with thousands of calls or in other programs, what other files do.
BULK := admin-page-states admin-page-known admin-page-use \
        redis-outage reload-load recover-deploy matrix-python \
        recover-mass official-clients dormant-bound restart store-load \
        redis-servers conformance admin-page monitoring demo \
        examples-python examples-browser examples-notice examples-scaling busy login \
        guide

# The longest come first, so that none is left to run alone at the end. Among
# the quick ones, that is the largest.
SLOW  := chaos recover-crash matrix-typescript examples-production events \
         session-eviction rebalance zone-full idle-tokens cancellation tools $(BULK)

# Its checks allow an edge a second or two, which a busy machine can use up.
export ALONE := chaos

SLOW_TESTS  = $(filter-out $(UNMET),$(wildcard $(SLOW:%=t/*/%.test.js)))
QUICK_TESTS = $(filter-out $(SLOW_TESTS) $(UNMET) t/interop/% t/containers/%, \
                           $(shell ls -S t/*/*.test.js))

TESTS  ?= $(SLOW_TESTS) $(QUICK_TESTS)
MATRIX ?= bookworm trixie sid
JOBS   ?= $(shell nproc)

SUBMAKE := --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# The SDKs use the global "crypto", which Debian 12's Node 18 has behind a flag.
NODE_18 = $(if $(filter v18.%,$(shell node --version)), \
               NODE_OPTIONS="$$NODE_OPTIONS --experimental-global-webcrypto")

RESULTS := $(BUILD)/results

# Arguments: nginx, the directory that holds the module (none if it is built in).
with_nginx = $(NODE_18) \
             MCP_NGINX="$(1)" MCP_MODULE="$(if $(2),$(abspath $(2))/$(NAME).so)"

# Arguments: those two, a name for the run, the tests.
run_tests = $(call with_nginx,$(1),$(2)) PATH="$$PATH:$(CURDIR)/build/tools/bin" \
            scripts/run-tests.sh $(RESULTS)/$(3) $(4)

.PHONY: deps deps-containers deps-deb deps-demo deps-interop deps-test deps-lint \
        deps-matrix deb demo test test-slow test-sanitize container-image test-containers \
        test-matrix test-builds test-interop lint-interop interop-peers test-all-ran \
        lint lint-c lint-tidy lint-js lint-python lint-shell \
        lint-lua format

deps:
	@scripts/setup.sh build

deps-containers deps-deb deps-demo deps-interop deps-test deps-lint: deps-%:
	@scripts/setup.sh $*

deps-matrix:
	@set -e; for suite in $(MATRIX); do scripts/debian-root.sh $$suite > /dev/null; done

deb: deps-deb
	@scripts/build-deb.sh $(BUILD)

demo: deps-demo
	@$(MAKE) $(SUBMAKE) all
	@KEEP=$(KEEP) $(call with_nginx,$(NGINX),$(BUILD)) node examples/demo/demo.js

# Files at a time. A quick test mostly waits for a timer of nginx, and an
# interoperability test for a client to reconnect.
test:                       export TEST_JOBS ?= $(shell echo $$((5 * $(JOBS))))
test-sanitize test-interop: export TEST_JOBS ?= $(shell echo $$((3 * $(JOBS))))

ifeq ($(origin TESTS),file)
test:      TESTS = $(QUICK_TESTS)
test-slow: TESTS = $(SLOW_TESTS)
endif

test: deps-test
	@$(MAKE) $(SUBMAKE) all unit
	@$(call run_tests,$(NGINX),$(BUILD),test,$(TESTS))

test-slow: deps-test
	@$(MAKE) $(SUBMAKE) all
	@$(call run_tests,$(NGINX),$(BUILD),slow,$(TESTS))

test-sanitize: deps-test
	@$(MAKE) $(SUBMAKE) nginx-sanitize unit
	@$(call run_tests,$(BUILDS)/sanitize/objs/nginx,$(BUILDS)/sanitize,sanitize,$(TESTS))

test-matrix: deps-test
	@set -e; for suite in $(MATRIX); do \
	    dir=$(abspath $(BUILD))/matrix/$$suite; \
	    scripts/matrix-build.sh $$suite $$dir; \
	    $(call run_tests,$$dir/nginx,$(BUILD)/matrix/$$suite,$$suite,$(TESTS)); \
	done

test-builds: deps-test
	@$(MAKE) $(SUBMAKE) all nginx-static nginx-lean module-compat
	@$(call run_tests,$(BUILDS)/static/objs/nginx,,static,builds)
	@$(call run_tests,$(NGINX),$(BUILDS)/compat/objs,compat,builds)
	@$(call run_tests,$(BUILDS)/lean/objs/nginx,$(BUILD),lean,builds)

PEER_DIR  := $(abspath $(BUILD))/interop
LANGUAGES := rust go java python node csharp
INTEROP   ?= interop

TOOLCHAINS := PATH="$$PATH:$(CURDIR)/build/toolchains/bin"

interop-peers: deps-interop
	@$(MAKE) $(SUBMAKE) $(LANGUAGES:%=peers-%)

peers-%:
	@echo "  PEERS  $*"
	@$(TOOLCHAINS) t/interop/peers/$*/build.sh $(PEER_DIR)

test-interop: interop-peers
	@$(MAKE) $(SUBMAKE) all
	@export MCP_PEERS=$(PEER_DIR); $(call run_tests,$(NGINX),$(BUILD),interop,$(INTEROP))

lint-interop: interop-peers
	@printf '%s\n' $(wildcard t/interop/peers/*/lint.sh) \
	    | $(TOOLCHAINS) xargs -P $(JOBS) -I @ bash @ $(PEER_DIR)

# It needs root, to build and to run the image.
container-image: deps-containers
	@t/containers/build.sh $(BUILD)/image

test-containers: container-image $(NGX_CONFIGURED) $(LUA_HEADER) $(PAGE_HEADER)
	@t/containers/check-musl.sh $(NGINX_SRC) $(NGX_OBJS) $(BUILD)/musl
	@export MCP_IMAGE=$(abspath $(BUILD))/image; $(call run_tests,$(NGINX),$(BUILD),containers,containers)

test-all-ran:
	@scripts/check-all-ran.sh $(RESULTS)

# Arguments: a name pattern. Finds the project's own files, committed or not.
own_files = $(sort $(shell find $(wildcard .ci examples scripts src t) \
                           -type f -name '$(1)'))

C_FILES     = $(call own_files,*.[ch])
SHELL_FILES = $(call own_files,*.sh) .ci/run $(wildcard docker/*sh)
PY_FILES    = $(call own_files,*.py)
RUFF        = build/python/bin/ruff
TIDY_INCS   = $(patsubst -I/%,-isystem /%,$(NGX_INCS))
TIDIED      = $(patsubst %,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

lint: deps-lint
	@$(MAKE) $(SUBMAKE) -k -Oline lint-c lint-js lint-python lint-shell lint-lua \
	    lint-tidy

lint-c: $(NGX_OBJS)/$(NAME)_modules.o $(LUA_HEADER) $(PAGE_HEADER)
	@clang-format --dry-run --Werror $(C_FILES)
	@$(MAKE) --no-print-directory OUT=$(BUILD)/werror CFLAGS="-O2 -Werror"
	@scripts/check-layers.sh src $(BUILD)/werror/obj

lint-tidy: $(TIDIED)

$(BUILD)/tidy/%.ok: % .clang-tidy $(filter %.h,$(C_FILES)) $(NGX_CONFIGURED) \
                    | $(LUA_HEADER) $(PAGE_HEADER)
	@echo "  TIDY  $<"
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(WARNINGS) $(TIDY_INCS) > $@ 2>&1 \
	    || { cat $@; exit 1; }

lint-js:
	@npm run --silent lint

lint-python:
	@$(RUFF) check --quiet --config t/ruff.toml $(PY_FILES)
	@$(RUFF) format --check --quiet --config t/ruff.toml $(PY_FILES)

lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)

lint-lua:
	@scripts/lint-lua.sh $(call own_files,*.lua)

format: deps-lint
	@clang-format -i $(C_FILES)
	@npm run --silent format -- --log-level=warn
	@$(RUFF) format --quiet --config t/ruff.toml $(PY_FILES)
