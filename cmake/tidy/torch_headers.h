#pragma once

// Parsing these takes most of clang-tidy's time. It cannot read the compiler's precompiled headers, so `make lint` has
// it build them once as a module.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/jit/ir/ir.h>

#include <deque>
#include <map>
#include <set>
