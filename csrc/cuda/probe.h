#pragma once

#include <string>

namespace fairsel::cuda {

// Why the kernels cannot run on a device, such as an old driver or card; empty if they can.
std::string probe(int device);

}  // namespace fairsel::cuda
