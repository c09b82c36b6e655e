#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include "../unit/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Defines the target. "input" is a copy that it may change or consume. */
#define FUZZ(input)                                                            \
    static void fuzz(ngx_str_t *input);                                        \
    int         LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)       \
    {                                                                          \
        fuzz(test_bytes(data, size));                                          \
        test_reset();                                                          \
        return 0;                                                              \
    }                                                                          \
    static void fuzz(ngx_str_t *input)

#endif
