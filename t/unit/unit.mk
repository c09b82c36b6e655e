# "make unit" builds what t/unit/unit.test.js runs, under ASan and UBSan: one program
# with the tests of t/unit/*_test.c, and a property test from each fuzz target.

# The sources that run without nginx. The fuzz targets link them too.
PARSER_SRCS += src/protocol/json.c src/protocol/value.c src/protocol/splice.c \
	src/protocol/rpc.c src/protocol/message.c src/protocol/session_lost.c \
	src/format/crypto.c src/format/id.c src/protocol/endpoint.c src/protocol/sse.c
PARSER_SRCS += src/core/text.c src/redis/url.c src/protocol/result.c src/protocol/revision.c
PARSER_SRCS += src/protocol/tool_list.c
PARSER_SRCS += src/format/record.c src/format/kvlist.c src/format/state.c src/store/change_log.c
PARSER_SRCS += t/unit/nginx.c t/unit/support.c
PARSER_LIBS = -ljansson -lcrypto
PARSER_CFLAGS = -g -O1 -Wall -Wextra -Werror -Wno-unused-parameter -MMD -MP \
	-fno-omit-frame-pointer -fno-sanitize-recover=all $(NGX_INCS)

UNIT = $(BUILD)/unit
UNIT_SANITIZE = -fsanitize=address,undefined
UNIT_OBJS = $(PARSER_SRCS:%.c=$(UNIT)/%.o)
UNIT_TESTS = $(patsubst %.c,$(UNIT)/%.o,t/unit/main.c $(wildcard t/unit/*_test.c))
UNIT_TESTS += $(UNIT)/src/protocol/chain.o
UNIT_PROPERTIES = $(patsubst t/fuzz/%.c,$(UNIT)/mutate-%,$(wildcard t/fuzz/*.c))

.PHONY: unit unit-directory

unit: $(UNIT)/tests $(UNIT_PROPERTIES)

unit-directory: unit
	@echo $(abspath $(UNIT))

$(UNIT)/tests: $(UNIT_TESTS) $(UNIT_OBJS)
	@$(CC) $(UNIT_SANITIZE) -o $@ $^ $(PARSER_LIBS)

$(UNIT_PROPERTIES): $(UNIT)/mutate-%: $(UNIT)/t/fuzz/%.o $(UNIT)/t/unit/mutate.o $(UNIT_OBJS)
	@$(CC) $(UNIT_SANITIZE) -o $@ $^ $(PARSER_LIBS)

$(UNIT)/%.o: %.c $(NGX_CONFIGURED)
	@mkdir -p $(@D)
	@echo "  CC  $<"
	@$(CC) $(PARSER_CFLAGS) $(UNIT_SANITIZE) -c -o $@ $<

-include $(wildcard $(UNIT)/*/*/*.d)
