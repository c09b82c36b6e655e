# The builds of nginx and of the module that only the tests use.

BUILDS := $(BUILD)/builds

# nginx-dev has headers only, so Debian's source package stands in for it.
FULL_SRC := $(if $(wildcard $(NGINX_SRC)/src/core/nginx.c),$(NGINX_SRC),build/nginx-source)

# What the tests configure, beyond nginx's default modules.
TESTED_MODULES := --with-threads $(patsubst %,--with-http_%_module,ssl v2 realip \
    auth_request stub_status addition sub gunzip slice)

# nginx itself passes null to memcpy() for no bytes, reads unaligned words, and
# moves stale pointers when it takes a larger header buffer.
NGINX_SANITIZERS := $(SANITIZERS) -fno-sanitize=nonnull-attribute,alignment,pointer-overflow

.PHONY: nginx-source nginx-sanitize nginx-static nginx-lean module-compat

nginx-source:
	@scripts/nginx-source.sh $(FULL_SRC)

# NGX_DEBUG_PALLOC gives each allocation from a pool a block of its own.
nginx-sanitize: nginx-source
	@scripts/build-nginx.sh $(FULL_SRC) $(BUILDS)/sanitize binary \
	    --with-compat --with-debug $(TESTED_MODULES) --add-module=module/t/leak-check \
	    --with-cc-opt="$(SANITIZE_CFLAGS) $(NGINX_SANITIZERS) -DNGX_DEBUG_PALLOC=1 -Wno-error" \
	    --with-ld-opt="$(SANITIZERS)"
	@$(MAKE) --no-print-directory all BUILD=$(BUILDS)/sanitize NGINX_SRC=$(FULL_SRC) \
	    NGINX_FLAGS=--with-debug CFLAGS="$(SANITIZE_CFLAGS) $(SANITIZERS)"

nginx-static: nginx-source
	@scripts/build-nginx.sh $(FULL_SRC) $(BUILDS)/static binary \
	    $(TESTED_MODULES) --add-module=module --with-cc-opt=-O0

# It lacks stub_status, which the module's own build assumes for Debian.
nginx-lean: nginx-source
	@scripts/build-nginx.sh $(FULL_SRC) $(BUILDS)/lean binary \
	    --with-compat --with-http_ssl_module --with-http_v2_module --with-cc-opt=-O0

module-compat:
	@scripts/build-nginx.sh $(NGINX_SRC) $(BUILDS)/compat modules \
	    --with-compat --add-dynamic-module=module
