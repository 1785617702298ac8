// The tensors inside an operator's arguments and results.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace tensorsan {

template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) for_each_tensor(element, visit);
  }
}

// Lists are copied, since the caller may still hold them.
template <class Change>
void change_tensors(c10::IValue& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(value.toTensor());
  } else if (value.isList()) {
    auto elements = value.toListRef();
    if (elements.empty() || !(elements[0].isTensor() || elements[0].isNone() || elements[0].isList())) return;
    c10::impl::GenericList changed(value.toList().elementType());
    changed.reserve(elements.size());
    for (c10::IValue element : elements) {
      change_tensors(element, change);
      changed.push_back(std::move(element));
    }
    value = std::move(changed);
  }
}

}  // namespace tensorsan
