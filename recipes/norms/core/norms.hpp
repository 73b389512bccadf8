#pragma once
#include <vector>

namespace norms {

using Matrix = std::vector<std::vector<double>>;

extern const char *const backend;

// The Euclidean norm of each row. Throws std::invalid_argument if their lengths differ.
std::vector<double> compute_norms(const Matrix &rows);

}  // namespace norms
