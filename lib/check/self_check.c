#include "lib/check/self_check.h"

bool self_check_run(SelfCheck *check, const Model *model, const BackendOptions *machine, Error *error) {
    (void)model, (void)machine, (void)error;
    *check = (SelfCheck){0};
    return true;
}

void self_check_write_json(const SelfCheck *check, JsonWriter *json) {
    if (check->results == 0) {
        json_write_string(json, "self_check", NULL);
        return;
    }
    json_begin_object(json, "self_check");
    json_write_double(json, "worst_error", check->worst_error);
    json_write_string(json, "worst_kernel", check->worst_kernel);
    json_write_double(json, "worst_share_of_allowance", check->worst_share);
    json_write_int(json, "tensors", check->results);
    json_write_double(json, "seconds", check->seconds);
    json_end_object(json);
}

void self_check_print(const SelfCheck *check) {
    if (check->results == 0) return;
    printf("checked  %d tensors against the CPU in %.1f s; the worst error is %.1e\n", check->results,
           check->seconds, check->worst_error);
}
