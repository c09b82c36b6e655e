# docs/install.md describes these settings, and docs/internals/testing.md the targets for tests.
BUILD       ?= build
NGINX_SRC   ?= /usr/share/nginx/src
NGINX_FLAGS ?=
NGINX       ?= $(or $(shell command -v nginx),/usr/sbin/nginx)
CFLAGS      ?= -O2 -g -flto=auto -fno-plt

# nginx reads its inherited sockets from a variable of this name.
unexport NGINX

NAME   := ngx_http_mcp_module
OUT    := $(BUILD)
MODULE := $(OUT)/$(NAME).so

NGX_OBJS       := $(BUILD)/nginx/objs
NGX_CONFIGURED := $(BUILD)/nginx/configured
NGX_DIRS       := core event event/modules event/quic os/unix \
                  http http/modules http/v2 http/v3
NGX_INCS       := -Isrc $(NGX_DIRS:%=-I$(NGINX_SRC)/src/%) -I$(NGX_OBJS)

SOURCES     := $(sort $(wildcard src/*.c src/*/*.c))
OBJECTS     := $(SOURCES:src/%.c=$(OUT)/obj/%.o)
LUA_SCRIPTS := $(sort $(wildcard src/store/lua/*.lua))
LUA_HEADER  := $(NGX_OBJS)/ngx_mcp_lua.h
PAGE_HEADER := $(NGX_OBJS)/ngx_mcp_page.h

WARNINGS   := -Wall -Wextra -Wpointer-arith -Wno-unused-parameter
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=undefined

SANITIZE_CFLAGS := -O1 -g -fno-omit-frame-pointer

MODULE_COMPILE = $(CC) -fPIC -fvisibility=hidden $(WARNINGS) $(CPPFLAGS) \
                 $(CFLAGS) $(NGX_INCS)
MODULE_LINK    = $(CC) -shared $(CFLAGS) $(LDFLAGS) $(OBJECTS) \
                 $(NGX_OBJS)/$(NAME)_modules.o -ljansson -lhiredis -lssl -lcrypto

# Writes a command's output to the target only if it differs, so that what
# depends on the target is rebuilt exactly when that output changes.
refresh = mkdir -p $(@D) && { $(1); } > $@.$$$$ && \
          if cmp -s $@.$$$$ $@; then rm $@.$$$$; else mv $@.$$$$ $@; fi
quote   = '$(subst ','\'',$(1))'

.PHONY: all sanitize install clean FORCE
.DELETE_ON_ERROR:

all: $(MODULE)

# Renamed into place, so that a running nginx keeps the file it has mapped.
$(MODULE): $(OBJECTS) $(NGX_OBJS)/$(NAME)_modules.o $(OUT)/obj/link.settings
	@echo "  LD  $@"
	@$(MODULE_LINK) -o $@.tmp && mv $@.tmp $@

$(OUT)/obj/%.o: src/%.c $(NGX_CONFIGURED) $(OUT)/obj/compile.settings \
                | $(LUA_HEADER) $(PAGE_HEADER)
	@echo "  CC  $<"
	@mkdir -p $(@D)
	@$(MODULE_COMPILE) -MMD -MP -c $< -o $@

# The only symbols that nginx looks up, and so the only visible ones.
$(NGX_OBJS)/$(NAME)_modules.o: $(NGX_CONFIGURED)
	@$(CC) -fPIC $(CPPFLAGS) $(NGX_INCS) -c $(@:.o=.c) -o $@

$(NGX_CONFIGURED): config scripts/configure-nginx.sh $(BUILD)/nginx/settings
	@echo "  CONFIGURE  $(NGINX_SRC)"
	@CC=$(call quote,$(CC)) scripts/configure-nginx.sh $(NGINX_SRC) $(@D) \
	    --with-cc-opt=$(call quote,$(CPPFLAGS)) \
	    --with-ld-opt=$(call quote,$(LDFLAGS)) $(NGINX_FLAGS)
	@touch $@

$(LUA_HEADER): FORCE
	@$(call refresh,scripts/embed.sh $(LUA_SCRIPTS))

$(PAGE_HEADER): FORCE
	@$(call refresh,scripts/embed.sh $(wildcard src/admin/page/*))

$(BUILD)/nginx/settings: FORCE
	@$(call refresh,echo $(call quote,$(NGINX_SRC) $(NGINX_FLAGS)); \
	    cat $(NGINX_SRC)/conf_flags $(NGINX_SRC)/src/core/*.h 2>&1 | cksum)

$(OUT)/obj/compile.settings: FORCE
	@$(call refresh,echo $(call quote,$(MODULE_COMPILE)))

$(OUT)/obj/link.settings: FORCE
	@$(call refresh,echo $(call quote,$(MODULE_LINK)))

sanitize: $(NGX_OBJS)/$(NAME)_modules.o
	@$(MAKE) --no-print-directory OUT=$(BUILD)/sanitize \
	    CFLAGS="$(SANITIZE_CFLAGS) $(SANITIZERS)"

MODULES_DIR ?= $(shell scripts/nginx-dir.sh $(NGINX) modules)
CONF_DIR    ?= $(shell scripts/nginx-dir.sh $(NGINX) conf)

install: $(MODULE)
	@test -n "$(MODULES_DIR)"
	install -d "$(DESTDIR)$(MODULES_DIR)"
	install -m 644 $(MODULE) "$(DESTDIR)$(MODULES_DIR)"
	@scripts/install-params.sh "$(DESTDIR)" "$(CONF_DIR)"
	@echo "Add this line to the top of nginx.conf, then restart nginx:"
	@echo "    load_module $(MODULES_DIR)/$(NAME).so;"

clean:
	rm -rf $(BUILD)

include scripts/builds.mk scripts/checks.mk

-include $(OBJECTS:.o=.d)
-include t/unit/unit.mk t/unit/attempt.mk t/fuzz/fuzz.mk t/chaos/chaos.mk t/bench/bench.mk
