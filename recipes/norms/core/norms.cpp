#include "norms.hpp"

#include <cmath>
#include <sstream>
#include <stdexcept>

#if BACKEND_gpu
std::vector<double> sum_squares(const std::vector<double> &values, int row_count);
#elif BACKEND_mkl
#include <mkl_cblas.h>
#else
#include <cblas.h>
#endif

const char *const norms::backend = BACKEND;

std::vector<double> norms::compute_norms(const Matrix &rows) {
    for (size_t index = 0; index < rows.size(); index++) {
        if (rows[index].size() != rows[0].size()) {
            std::ostringstream message;
            message << "row " << index << " has " << rows[index].size() << " values, expected " << rows[0].size();
            throw std::invalid_argument(message.str());
        }
    }
#if BACKEND_gpu
    std::vector<double> values;
    for (const auto &row : rows) values.insert(values.end(), row.begin(), row.end());
    const std::vector<double> sums = sum_squares(values, rows.size());
#endif
    std::vector<double> result(rows.size());
#pragma omp parallel for
    for (size_t index = 0; index < rows.size(); index++) {
#if BACKEND_gpu
        result[index] = std::sqrt(sums[index]);
#else
        result[index] = std::sqrt(cblas_ddot(rows[index].size(), rows[index].data(), 1, rows[index].data(), 1));
#endif
    }
    return result;
}
