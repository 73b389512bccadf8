#include <memory>
#include <stdexcept>
#include <vector>

static void check_status(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

static auto allocate_values(size_t count) {
    double *values;
    check_status(cudaMalloc(&values, count * sizeof(double)));
    return std::unique_ptr<double, cudaError_t (*)(void *)>(values, cudaFree);
}

__global__ void sum_row_squares(const double *values, int row_count, size_t row_length, double *sums) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= row_count) return;
    sums[row] = 0;
    for (size_t index = row * row_length; index < (row + 1) * row_length; index++) sums[row] += values[index] * values[index];
}

std::vector<double> sum_squares(const std::vector<double> &values, int row_count) {
    std::vector<double> sums(row_count);
    if (values.empty()) return sums;
    const auto device_values = allocate_values(values.size());
    const auto device_sums = allocate_values(row_count);
    check_status(cudaMemcpy(device_values.get(), values.data(), values.size() * sizeof(double), cudaMemcpyHostToDevice));
    sum_row_squares<<<(row_count + 127) / 128, 128>>>(device_values.get(), row_count, values.size() / row_count, device_sums.get());
    check_status(cudaGetLastError());
    check_status(cudaMemcpy(sums.data(), device_sums.get(), row_count * sizeof(double), cudaMemcpyDeviceToHost));
    return sums;
}
