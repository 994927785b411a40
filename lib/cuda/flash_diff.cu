// Compiles the kernels of attention_diff.cuh for `diff` and `diff-paired`.
#include "attention_diff.cuh"

void flash_diff_forward(Backend *on, const Problem &problem) { launch_diff_forward<false>(on, problem); }
void flash_diff_backward(Backend *on, const Problem &problem) { launch_diff_backward<false>(on, problem); }
