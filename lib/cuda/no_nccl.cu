// What stands in for nccl.cu in a build without NCCL. train_gpt2.cu then allows only one rank.
#include "lib/cuda/cuda.cuh"

const bool built_with_nccl = false;

bool peers_open(Backend *, Error *) { return true; }
void peers_close(Backend *) {}
void cuda_sum_over_ranks(Backend *, Tensor) {}
void await_sums(Backend *) {}
bool finish_work(Backend *on) { return TRY_CUDA(on, cudaStreamSynchronize(gpu(on)->stream)); }
