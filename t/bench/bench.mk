# docs/internals/benchmarks.md describes these targets and their method.

BENCHMARKS := calls instructions scale latency reap restart soak streams tools upstreams
PEER_SUITE ?= trixie
PEERS      := $(abspath $(BUILD))/peers

run_bench = $(call with_nginx,$(NGINX),$(BUILD)) \
            $(if $(MCP_MODULE),MCP_MODULE="$(MCP_MODULE)") node t/bench/$(1).js $(CASES)

.PHONY: bench bench-auth bench-overload bench-peers deps-bench $(BENCHMARKS:%=bench-%)

deps-bench:
	@scripts/setup.sh bench
	@$(MAKE) $(SUBMAKE) all

bench: bench-calls bench-peers

$(BENCHMARKS:%=bench-%): bench-%: deps-bench
	@$(call run_bench,$*)

bench-auth bench-overload bench-peers: bench-%: deps-bench
	@set -e; mkdir -p $(PEERS); \
	root=$$(scripts/debian-root.sh $(PEER_SUITE) haproxy libnginx-mod-http-lua \
	    lua-nginx-redis); \
	for program in nginx haproxy; do \
	    scripts/root-wrapper.sh $$root /usr/sbin/$$program > $(PEERS)/$$program; \
	    chmod +x $(PEERS)/$$program; \
	done; \
	PEER_ROOT=$$root PEER_BIN=$(PEERS) $(call run_bench,$*)
