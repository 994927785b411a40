// The AdamW update. A tensor is stored with zeros after it, up to a multiple of 128, so a thread can always
// take four whole numbers. Zeros with no gradient stay zeros.
#include "lib/cuda/packs.cuh"

struct Buffers {
    float4 *value, *grad, *first_moment, *second_moment;
    uint2 *rounded;  // the working copy in bf16, if there is one
};

DEVICE void update(float &value, float &m, float &v, float gradient, const AdamW &step) {
    float g = step.gradient_scale * gradient;
    m = step.beta1 * m + (1 - step.beta1) * g;
    v = step.beta2 * v + (1 - step.beta2) * g * g;
    float change = step.learning_rate / step.correction1 * m / (sqrtf(v / step.correction2) + step.epsilon);
    value = (1 - step.learning_rate * step.weight_decay) * value - change;
}

__global__ void adamw_kernel(Buffers buffers, int64_t fours, AdamW step) {
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= fours) return;
    float4 value = buffers.value[i], g = buffers.grad[i], m = buffers.first_moment[i],
           v = buffers.second_moment[i];
    update(value.x, m.x, v.x, g.x, step);
    update(value.y, m.y, v.y, g.y, step);
    update(value.z, m.z, v.z, g.z, step);
    update(value.w, m.w, v.w, g.w, step);
    buffers.value[i] = value;
    buffers.first_moment[i] = m;
    buffers.second_moment[i] = v;
    buffers.grad[i] = make_float4(0, 0, 0, 0);
    if (buffers.rounded)
        buffers.rounded[i] = make_uint2(pair_of(value.x, value.y), pair_of(value.z, value.w));
}

static void update_tensor(Backend *on, Parameter *parameter, AdamW step) {
    if (!parameter->decays) step.weight_decay = 0;
    auto fours_of = [](Tensor tensor) { return static_cast<float4 *>(tensor.data); };
    Buffers buffers = {fours_of(parameter->value), fours_of(parameter->grad),
                       fours_of(parameter->first_moment), fours_of(parameter->second_moment),
                       on->precision == BF16 ? static_cast<uint2 *>(parameter->working.data) : nullptr};
    int64_t fours = ceil_div(parameter->rows * parameter->cols, 4);
    launch(on, adamw_kernel, {dim3(ceil_div(fours, 256)), 256}, buffers, fours, step);
}

void cuda_adamw(Backend *on, Parameter *parameters, int count, const AdamW *step) {
    for (int i = 0; i < count; i++) update_tensor(on, &parameters[i], *step);
}
