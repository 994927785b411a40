// Finding, opening and closing the GPU, and saying what to do when that fails.
#include <cstdio>
#include <cstring>

#include "lib/cuda/cuda.cuh"
#include "lib/cuda/gemm.cuh"

bool note_status(Backend *on, cudaError_t status, const char *call) {
    if (status != cudaSuccess && !gpu(on)->fault.status) {
        error_set(&gpu(on)->fault, STATUS_FAILED, "the GPU reported '%s' at %s. nvidia-smi shows its state.",
                  cudaGetErrorString(status), call);
        ranks_may_be_stuck();
    }
    return status == cudaSuccess;
}

bool report_fault(const Backend *on, Error *error) {
    if (gpu(on)->fault.status) *error = gpu(on)->fault;
    return !gpu(on)->fault.status;
}

static bool explain_absence(cudaError_t status, Error *error) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0)
        return FAILURE(error,
                       "there is no NVIDIA driver on this machine. Install one (in a container, pass the "
                       "GPU in), or train on the CPU with ./train_gpt2.");
    if (status == cudaErrorInsufficientDriver)
        return FAILURE(
            error,
            "the NVIDIA driver supports CUDA %d.%d, but this program was built with %d.%d. Update the "
            "driver, or build with an older toolkit: make NVCC=/usr/local/cuda-%d.%d/bin/nvcc.",
            driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
            driver / 1000, driver % 1000 / 10);
    return FAILURE(
        error,
        "no GPU was found (%s). Check nvidia-smi and CUDA_VISIBLE_DEVICES, or train on the CPU with "
        "./train_gpt2.",
        cudaGetErrorString(status));
}

// Each rank on a machine takes the next GPU. Where Slurm shows each only its own, that is the one.
bool find_device(Backend *on, Error *error) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    gpu(on)->ordinal = count > 0 ? ranks()->own_on_node % count : 0;
    if (status == cudaSuccess) status = cudaGetDeviceProperties(&gpu(on)->properties, gpu(on)->ordinal);
    return status == cudaSuccess || explain_absence(status, error);
}

__global__ void probe_kernel() {}

// Asking about a kernel loads it, which shows whether the program holds code that this GPU can run.
static bool take_device(Backend *on, Error *error) {
    const cudaDeviceProp &card = gpu(on)->properties;
    cudaFuncAttributes attributes;
    cudaError_t status = cudaSetDevice(gpu(on)->ordinal);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, probe_kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion ||
        status == cudaErrorInvalidDeviceFunction)
        return FAILURE(error,
                       "this program holds no code for the %s. Build it again with make CUDA_ARCHS=%d%d.",
                       card.name, card.major, card.minor);
    return status == cudaSuccess ||
           FAILURE(error, "the %s cannot be used (%s). nvidia-smi shows whether another process holds it.",
                   card.name, cudaGetErrorString(status));
}

// Dense bf16 products with fp32 sums, from the makers' data sheets. A name must come before any that it
// holds.
static double peak_bf16_flops(const char *name) {
    static const struct {
        const char *name;
        double teraflops;
    } cards[] = {{"H100 PCIe", 756}, {"H100 NVL", 0},    {"H100", 989},    {"H200 NVL", 0},
                 {"H200", 989},      {"A100", 312},      {"A10", 125},     {"L4", 121},
                 {"Laptop", 0},      {"RTX 3090 Ti", 0}, {"RTX 3090", 71}, {"RTX 4090", 165},
                 {"RTX 5090", 209.5}};
    if (strstr(name, "MIG")) return 0;  // a slice of a card
    for (const auto &card : cards) {
        const char *found = strstr(name, card.name);
        // "A10" is not "A10G", and "L4" is not "L40".
        if (found && strchr(" -", found[strlen(card.name)])) return card.teraflops * 1e12;
    }
    return 0;
}

bool cuda_open(Backend *on, Error *error) {
    CudaBackend *cuda = gpu(on);
    if (!find_device(on, error) || !take_device(on, error)) return false;
    snprintf(on->device, sizeof on->device, "%.200s, sm_%d%d, %.0f GiB", cuda->properties.name,
             cuda->properties.major, cuda->properties.minor,
             (double)cuda->properties.totalGlobalMem / (1 << 30));
    on->peak_flops = on->precision == BF16 ? peak_bf16_flops(cuda->properties.name) : 0;
    bool ok = TRY_CUDA(on, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking)) &&
              TRY_CUDA(on, cudaMallocHost(&cuda->staging.memory, 2 * Staging::HALF_BYTES)) &&
              TRY_CUDA(on, cudaEventCreateWithFlags(&cuda->staging.emptied[0], cudaEventDisableTiming)) &&
              TRY_CUDA(on, cudaEventCreateWithFlags(&cuda->staging.emptied[1], cudaEventDisableTiming)) &&
              TRY_CUDA(on, cudaMallocHost(&cuda->pinned_totals, sizeof(Totals))) &&
              TRY_CUDA(on, cudaMalloc(&cuda->totals, sizeof(Totals))) &&
              TRY_CUDA(on, cudaMemsetAsync(cuda->totals, 0, sizeof(Totals), cuda->stream)) && gemm_open(on);
    if (!ok) *error = cuda->fault;
    return ok && (cuda->options.alone || peers_open(on, error));
}

void cuda_destroy(Backend *on) {
    CudaBackend *cuda = gpu(on);
    if (cuda->stream) {
        peers_close(on);
        cudaStreamSynchronize(cuda->stream);
        gemm_close(on);
        for (void *allocation : cuda->allocations) cudaFree(allocation);
        cudaFree(cuda->totals);
        cudaFreeHost(cuda->pinned_totals);
        cudaFreeHost(cuda->staging.memory);
        for (cudaEvent_t event : cuda->staging.emptied)
            if (event) cudaEventDestroy(event);
        for (cudaEvent_t event : cuda->marks) cudaEventDestroy(event);
        cudaStreamDestroy(cuda->stream);
    }
    delete cuda;
}

void cuda_mark(Backend *on, int number) {
    std::vector<cudaEvent_t> &marks = gpu(on)->marks;
    while ((int)marks.size() <= number) TRY_CUDA(on, cudaEventCreate(&marks.emplace_back()));
    TRY_CUDA(on, cudaEventRecord(marks[number], gpu(on)->stream));
}

double cuda_seconds_between(Backend *on, int earlier, int later) {
    const std::vector<cudaEvent_t> &marks = gpu(on)->marks;
    float milliseconds = 0;
    if (TRY_CUDA(on, cudaEventSynchronize(marks[later])))
        TRY_CUDA(on, cudaEventElapsedTime(&milliseconds, marks[earlier], marks[later]));
    return milliseconds / 1000.0;
}
