// Checks every hand-written gradient against finite differences of the float64 reference.
#include "lib/numbers.h"
#include "test/support/check.h"
#include "test/support/suites.h"

// Every kind in the registry is checked with each of these.
static const char *const for_every_kind[] = {
    "--position learned",
    "--position rope --no-bias --dropout 0.2",
    "--rope-fraction 0.5 --qk-norm --attention-scale 0.3 --window 5@0 --document-mask --recompute 2",
    // Several blocks of queries and tiles of keys, and a head size that is no multiple of a vector.
    "--layers 1 --channels 24 --batch 1 --context 83 --rope-base 100",
};

static const char *const particular[] = {
    "--attention diff --subln rms-plain --position none",
    "--attention diff --subln layer --lambda-init 0.5 --no-bias",
    "--attention diff --subln none --recompute 1",
    "--attention paired --paired-stagger head-parity --heads 6 --channels 24",
    "--attention paired --paired-stagger none",
    "--layers 3 --channels 16 --attention diff@0 --attention paired@2 --window 3@1",
    "--attention diff --context 1 --batch 3",
};

static void check_case(const char *options, const TestOptions *test) {
    Case test_case = case_of("%s", options);
    test_case.machine = test->chosen.machine;
    check_against_reference(options, &test_case, test->probes);
}

static void check_all(const TestOptions *test) {
    for (int kind = 0; attention_kind(kind); kind++) {
        char options[256];
        for (int i = 0; i < COUNT_OF(for_every_kind); i++) {
            snprintf(options, sizeof options, "--attention %s %s", attention_kind_name(kind),
                     for_every_kind[i]);
            check_case(options, test);
        }
        if (!test->full) continue;
        snprintf(options, sizeof options, "--attention %s --channels 16 --context 7 --qk-norm",
                 attention_kind_name(kind));
        check_case(options, &(TestOptions){.chosen = test->chosen, .probes = INT32_MAX});  // every element
        snprintf(options, sizeof options, "--attention %s --layers 1 --channels 96 --batch 1 --context 300",
                 attention_kind_name(kind));
        check_case(options, test);
    }
    for (int i = 0; i < COUNT_OF(particular); i++) check_case(particular[i], test);
}

int main(int argc, char **argv) {
    TestOptions test = test_options_parse(argc, argv, "Checks every gradient against a float64 reference.");
    if (test.golden)
        check_golden(test.golden, &test.chosen.machine);
    else if (test.has_chosen)
        check_against_reference("the options given", &test.chosen, test.probes);
    else
        check_all(&test);
    return checks_finish();
}
