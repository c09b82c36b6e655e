/* Lists the tests, or runs the one named. Start it in the repository's root. */

#include "support.h"

typedef struct {
    const char *name;  /* as given to TEST() */
    void (*run)(void); /* aborts on a failure */
} test_t;

static test_t tests[512];
static size_t count;

void
test_add(const char *name, void (*run)(void))
{
    CHECK(count < COUNT(tests));

    tests[count].name = name;
    tests[count++].run = run;
}

int
main(int argc, char **argv)
{
    size_t i;

    for (i = 0; i < count; i++) {
        if (argc == 1) {
            puts(tests[i].name);

        } else if (strcmp(argv[1], tests[i].name) == 0) {
            test_seed(1);
            tests[i].run();
            test_reset();
            return 0;
        }
    }

    if (argc > 1) {
        fprintf(stderr, "no test is named \"%s\"\n", argv[1]);
        return 1;
    }

    return 0;
}
