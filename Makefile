# docs/install.md describes these settings, and docs/internals/testing.md the targets for tests.
BUILD       ?= build
NGINX_SRC   ?= /usr/share/nginx/src
NGINX_FLAGS ?=
NGINX       ?= $(or $(shell command -v nginx),/usr/sbin/nginx)
CFLAGS      ?= -O2 -g -flto=auto -fno-plt

ifndef MCP_AUTH
MCP_AUTH := $(shell $(CC) $(CPPFLAGS) -E -include cjose/version.h - < /dev/null \
                    > /dev/null 2>&1 && echo yes || echo no)
endif

# nginx reads its inherited sockets from a variable of this name.
unexport NGINX

NAME   := ngx_http_mcp_module
OUT    := $(BUILD)
MODULE := $(OUT)/$(NAME).so

AUTH_NAME   := ngx_http_mcp_auth_module
AUTH_MODULE := $(if $(filter yes,$(MCP_AUTH)),$(OUT)/$(AUTH_NAME).so)

NGX_OBJS       := $(BUILD)/nginx/objs
NGX_CONFIGURED := $(BUILD)/nginx/configured
NGX_DIRS       := core event event/modules event/quic os/unix \
                  http http/modules http/v2 http/v3
NGX_INCS       := -Isrc $(NGX_DIRS:%=-I$(NGINX_SRC)/src/%) -I$(NGX_OBJS)

SOURCES     := $(sort $(wildcard src/*.c src/*/*.c))
ALL_OBJECTS := $(SOURCES:src/%.c=$(OUT)/obj/%.o)
OBJECTS     := $(filter-out $(OUT)/obj/auth/%,$(ALL_OBJECTS))
AUTH_OBJECTS := $(filter $(OUT)/obj/auth/%,$(ALL_OBJECTS))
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
AUTH_LINK      = $(CC) -shared $(CFLAGS) $(LDFLAGS) $(AUTH_OBJECTS) \
                 $(NGX_OBJS)/$(AUTH_NAME)_modules.o -lcjose -ljansson -lcrypto

# One for each module, with the only symbols that nginx looks up.
EXPORTS := $(patsubst $(OUT)/%.so,$(NGX_OBJS)/%_modules.o,$(OUT)/$(NAME).so $(AUTH_MODULE))

# Writes a command's output to the target only if it differs, so that what
# depends on the target is rebuilt exactly when that output changes.
refresh = mkdir -p $(@D) && { $(1); } > $@.$$$$ && \
          if cmp -s $@.$$$$ $@; then rm $@.$$$$; else mv $@.$$$$ $@; fi
quote   = '$(subst ','\'',$(1))'

.PHONY: all sanitize install clean FORCE
.DELETE_ON_ERROR:

all: $(MODULE) $(AUTH_MODULE)

# Renamed into place, so that a running nginx keeps the file it has mapped.
$(MODULE): $(OBJECTS) $(NGX_OBJS)/$(NAME)_modules.o $(OUT)/obj/link.settings
	@echo "  LD  $@"
	@$(MODULE_LINK) -o $@.tmp && mv $@.tmp $@

$(OUT)/$(AUTH_NAME).so: $(AUTH_OBJECTS) $(NGX_OBJS)/$(AUTH_NAME)_modules.o \
                        $(OUT)/obj/link.settings
	@echo "  LD  $@"
	@$(AUTH_LINK) -o $@.tmp && mv $@.tmp $@

$(OUT)/obj/%.o: src/%.c $(NGX_CONFIGURED) $(OUT)/obj/compile.settings \
                | $(LUA_HEADER) $(PAGE_HEADER)
	@echo "  CC  $<"
	@mkdir -p $(@D)
	@$(MODULE_COMPILE) -MMD -MP -c $< -o $@

$(EXPORTS): $(NGX_CONFIGURED)
	@$(CC) -fPIC $(CPPFLAGS) $(NGX_INCS) -c $(@:.o=.c) -o $@

$(NGX_CONFIGURED): config scripts/configure-nginx.sh $(BUILD)/nginx/settings
	@echo "  CONFIGURE  $(NGINX_SRC)"
	@CC=$(call quote,$(CC)) MCP_AUTH=$(MCP_AUTH) \
	    scripts/configure-nginx.sh $(NGINX_SRC) $(@D) \
	    --with-cc-opt=$(call quote,$(CPPFLAGS)) \
	    --with-ld-opt=$(call quote,$(LDFLAGS)) $(NGINX_FLAGS)
	@touch $@

$(LUA_HEADER): FORCE
	@$(call refresh,scripts/embed.sh $(LUA_SCRIPTS))

$(PAGE_HEADER): FORCE
	@$(call refresh,scripts/embed.sh $(wildcard src/admin/page/*))

$(BUILD)/nginx/settings: FORCE
	@$(call refresh,echo $(call quote,$(NGINX_SRC) $(NGINX_FLAGS) $(MCP_AUTH)); \
	    cat $(NGINX_SRC)/conf_flags $(NGINX_SRC)/src/core/*.h 2>&1 | cksum)

$(OUT)/obj/compile.settings: FORCE
	@$(call refresh,echo $(call quote,$(MODULE_COMPILE)))

$(OUT)/obj/link.settings: FORCE
	@$(call refresh,echo $(call quote,$(MODULE_LINK) $(AUTH_LINK)))

sanitize: $(EXPORTS)
	@$(MAKE) --no-print-directory OUT=$(BUILD)/sanitize \
	    CFLAGS="$(SANITIZE_CFLAGS) $(SANITIZERS)"

MODULES_DIR ?= $(shell scripts/nginx-dir.sh $(NGINX) modules)
CONF_DIR    ?= $(shell scripts/nginx-dir.sh $(NGINX) conf)

install: $(MODULE) $(AUTH_MODULE)
	@test -n "$(MODULES_DIR)"
	install -d "$(DESTDIR)$(MODULES_DIR)"
	install -m 644 $^ "$(DESTDIR)$(MODULES_DIR)"
	@scripts/install-params.sh "$(DESTDIR)" "$(CONF_DIR)"
	@echo "Add this line to the top of nginx.conf, then restart nginx:"
	@echo "    load_module $(MODULES_DIR)/$(NAME).so;"
ifneq ($(AUTH_MODULE),)
	@echo "For mcp_auth, add this one after it:"
	@echo "    load_module $(MODULES_DIR)/$(AUTH_NAME).so;"
else
	@echo "$(AUTH_NAME), which needs cjose, was left out."
endif

clean:
	rm -rf $(BUILD)

include scripts/builds.mk scripts/checks.mk

-include $(ALL_OBJECTS:.o=.d)
-include t/unit/unit.mk t/unit/attempt.mk t/fuzz/fuzz.mk t/chaos/chaos.mk t/bench/bench.mk
-include t/auth/auth.mk
