// The profiler's CUDA events, which read the host's clock.
#pragma once

#include <torch/csrc/profiler/stubs/base.h>

#include "machine.h"

namespace tensorsan {

struct Profiler final : torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;
  using Clock = std::chrono::steady_clock;

  void record(c10::DeviceIndex* device, Event* event, int64_t* nanoseconds) const override {
    Clock::time_point now = Clock::now();
    *event = std::make_shared<Clock::time_point>(now);
    if (device) *device = Machine::current;
    if (nanoseconds) *nanoseconds = std::chrono::nanoseconds(now.time_since_epoch()).count();
  }

  float elapsed(const Event* start, const Event* end) const override {
    auto time = [](const Event* event) { return *static_cast<Clock::time_point*>(event->get()); };
    return std::chrono::duration<float, std::micro>(time(end) - time(start)).count();
  }

  void onEachDevice(std::function<void(int)> action) const override {
    for (int index = 0; index < machine.start_driver(); index++) action(index);
  }

  bool enabled() const override { return true; }
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
  void synchronize() const override {}
};

}  // namespace tensorsan
