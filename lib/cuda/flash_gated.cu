// Compiles the kernels of attention_diff.cuh for `diff2`.
#include "attention_diff.cuh"

void flash_gated_forward(Backend *on, const Problem &problem) { launch_diff_forward<true>(on, problem); }
void flash_gated_backward(Backend *on, const Problem &problem) { launch_diff_backward<true>(on, problem); }
