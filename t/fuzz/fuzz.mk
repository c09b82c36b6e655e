# make fuzz [FUZZ_SECONDS=300] [FUZZ_TARGETS="json sse"]
#
# Needs clang with libFuzzer. A target is t/fuzz/NAME.c, with its seeds in
# t/fuzz/corpus/NAME/ and its parser in PARSER_SRCS (t/unit/unit.mk). New inputs
# and those that fail go to $(FUZZ); add one that failed to the seeds, which
# "make test" replays.

FUZZ_ALL = $(basename $(notdir $(wildcard t/fuzz/*.c)))
FUZZ_TARGETS ?= $(FUZZ_ALL)
FUZZ_SECONDS ?= 300
FUZZ_CC ?= clang

FUZZ = $(BUILD)/fuzz
FUZZ_OBJS = $(PARSER_SRCS:%.c=$(FUZZ)/%.o)

.PHONY: fuzz $(FUZZ_ALL:%=fuzz-%)

fuzz: $(FUZZ_TARGETS:%=fuzz-%)

$(FUZZ_ALL:%=fuzz-%): fuzz-%: $(FUZZ)/%
	@mkdir -p $(FUZZ)/corpus/$*
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=10 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=$<- $(FUZZ)/corpus/$* t/fuzz/corpus/$*

$(FUZZ_ALL:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/t/fuzz/%.o $(FUZZ_OBJS)
	@$(FUZZ_CC) -fsanitize=fuzzer,address,undefined -o $@ $^ $(PARSER_LIBS)

$(FUZZ)/%.o: %.c $(NGX_CONFIGURED)
	@mkdir -p $(@D)
	@echo "  CC  $<"
	@$(FUZZ_CC) $(PARSER_CFLAGS) -fsanitize=fuzzer-no-link,address,undefined -c -o $@ $<

-include $(wildcard $(FUZZ)/*/*/*.d)
