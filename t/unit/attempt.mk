# The decision after an attempt runs without nginx too.
$(UNIT)/tests: $(UNIT)/src/proxy/next.o $(UNIT)/src/core/outcome.o
