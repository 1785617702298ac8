// Runs a CPU kernel in a wider dtype, for dtypes that only the GPU's kernel takes.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "values.h"

namespace tensorsan {

inline c10::ScalarType wider_than(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return c10::kComplexFloat;
  return c10::isFloatingType(dtype) ? c10::kFloat : c10::kDouble;
}

template <class Run>
void run_widened(const c10::FunctionSchema& schema, torch::jit::Stack& stack, c10::ScalarType narrow,
                 const Run& run) {
  using at::Tensor;
  const c10::ScalarType wide = wider_than(narrow);
  const size_t base = stack.size() - schema.arguments().size();
  std::vector<std::pair<Tensor, Tensor>> written;
  for (size_t i = base; i < stack.size(); i++) {
    const c10::Argument& argument = schema.arguments()[i - base];
    if (argument.name() == "dtype" && stack[i].isInt() && stack[i].toScalarType() == narrow) stack[i] = wide;
    change_tensors(stack[i], [&](const Tensor& tensor) {
      Tensor widened = tensor.scalar_type() == narrow ? tensor.to(wide) : tensor;
      if (argument.alias_info() && argument.alias_info()->isWrite()) written.emplace_back(tensor, widened);
      return widened;
    });
  }
  run();
  for (const auto& [tensor, widened] : written) {
    if (!tensor.is_same(widened)) tensor.resize_(widened.sizes()).copy_(widened);
  }
  for (size_t i = base; i < stack.size(); i++) {
    change_tensors(stack[i], [&](const Tensor& result) {
      for (const auto& [tensor, widened] : written) {
        if (result.is_same(widened)) return tensor;
      }
      if (result.scalar_type() == wide) return result.to(narrow);
      // An FFT turns real into complex numbers, and back.
      if (narrow == c10::kHalf && result.scalar_type() == c10::kComplexFloat)
        return result.to(c10::kComplexHalf);
      if (narrow == c10::kComplexHalf && result.scalar_type() == c10::kFloat) return result.to(c10::kHalf);
      return result;
    });
  }
}

}  // namespace tensorsan
