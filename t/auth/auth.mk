# The fuzz targets of src/auth, which alone need cjose.

AUTH_PARSERS := $(patsubst %,src/auth/%.o,claims jwks jwt)
AUTH_FUZZED  := jwks jwt

$(AUTH_FUZZED:%=$(UNIT)/mutate-%): $(AUTH_PARSERS:%=$(UNIT)/%)
$(AUTH_FUZZED:%=$(FUZZ)/%): $(AUTH_PARSERS:%=$(FUZZ)/%)
$(AUTH_FUZZED:%=$(UNIT)/mutate-%) $(AUTH_FUZZED:%=$(FUZZ)/%): PARSER_LIBS += -lcjose
