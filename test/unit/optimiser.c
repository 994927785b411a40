// Clipping, the schedules and AdamW on the CPU, against the float64 reference.
#include "test/support/check.h"
#include "test/support/suites.h"

int main(void) {
    check_optimiser(&(BackendOptions){0});
    return checks_finish();
}
