// Device memory and pinned memory. Both are host memory under another label.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>

#include <unordered_set>

#include "machine.h"

namespace tensorsan {

constexpr int64_t kCapacity = int64_t{80} << 30;

// A pointer to the bytes of `storage` that keeps it alive and claims to be on `device`.
inline c10::DataPtr borrow(const c10::Storage& storage, c10::Device device) {
  auto release = [](void* owner) { c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner)); };
  void* bytes = storage.mutable_data();
  return {bytes, c10::Storage(storage).unsafeReleaseStorageImpl(), release, device};
}

class DeviceMemory final : public c10::DeviceAllocator {
  struct Counter {
    std::atomic<int64_t> current{0}, peak{0}, added{0};

    void add(int64_t amount) {
      int64_t now = current += amount;
      added.fetch_add(amount, std::memory_order_relaxed);
      if (now > peak.load(std::memory_order_relaxed)) peak.store(now, std::memory_order_relaxed);
    }

    void copy_to(c10::CachingAllocator::Stat& stat) const {
      stat.current = current;
      stat.peak = peak;
      stat.allocated = added;
      stat.freed = added - current;
    }
  };

  struct Usage {
    Counter bytes, blocks;
  };

  struct Block {
    c10::DataPtr host;
    int64_t size;
    Usage& usage;

    ~Block() {
      usage.bytes.current -= size;
      usage.blocks.current -= size > 0;
    }
  };

 public:
  // Takes over host memory and counts it, in CUDA's steps of 512 bytes.
  c10::DataPtr adopt(c10::DataPtr host, size_t size, c10::Device device) {
    void* bytes = host.get();
    auto* block =
        new Block{std::move(host), bytes ? int64_t((size + 511) / 512 * 512) : 0, usage_[device.index()]};
    block->usage.bytes.add(block->size);
    block->usage.blocks.add(block->size > 0);
    return {bytes, block, [](void* owner) { delete static_cast<Block*>(owner); }, device};
  }

  c10::DataPtr allocate(size_t size) override {
    machine.check_can_allocate();
    c10::Device device = machine.resolve(machine.type);
    TORCH_CHECK_WITH(OutOfMemoryError, size <= kCapacity, machine.is_cuda() ? "CUDA" : "MPS backend",
                     " out of memory. Tried to allocate ", size >> 30, " GiB. GPU ", int(device.index()),
                     " has a total capacity of ", kCapacity >> 30, " GiB.");
    return adopt(c10::GetCPUAllocator()->allocate(size), size, device);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* of :
         {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes}) {
      usage(index).bytes.copy_to((*of)[0]);
    }
    for (auto* of : {&stats.allocation, &stats.segment, &stats.active}) usage(index).blocks.copy_to((*of)[0]);
    return stats;
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    for (Counter* counter : {&usage(index).bytes, &usage(index).blocks})
      counter->peak = counter->current.load();
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    for (Counter* counter : {&usage(index).bytes, &usage(index).blocks})
      counter->added = counter->current.load();
  }

  // Not marked `override`: PyTorch 2.9 has no such method.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) {
    return {std::max<int64_t>(kCapacity - usage(index).bytes.current, 0), kCapacity};
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

 private:
  Usage& usage(c10::DeviceIndex index) { return usage_[machine.resolve({machine.type, index}).index()]; }

  std::array<Usage, kMostGpus> usage_;
};

class PinnedMemory final : public c10::Allocator {
  struct Block {
    c10::DataPtr host;
    PinnedMemory& owner;

    ~Block() {
      std::lock_guard lock(owner.mutex);
      owner.addresses_.erase(host.get());
    }
  };

 public:
  // Held across a fork, so that no child inherits it locked by the pinning thread.
  std::mutex mutex;

  c10::DataPtr allocate(size_t size) override {
    machine.check_can_launch();
    machine.resolve(machine.type);
    auto* block = new Block{c10::GetCPUAllocator()->allocate(std::max<size_t>(size, 1)), *this};
    std::lock_guard lock(mutex);
    addresses_.insert(block->host.get());
    return {block->host.get(), block, [](void* owner) { delete static_cast<Block*>(owner); }, c10::kCPU};
  }

  bool holds(const void* address) {
    std::lock_guard lock(mutex);
    return addresses_.count(address);
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

 private:
  std::unordered_set<const void*> addresses_;
};

// Never destroyed: tensors are still freed while the process exits.
inline DeviceMemory& device_memory = *new DeviceMemory;
inline PinnedMemory& pinned_memory = *new PinnedMemory;

}  // namespace tensorsan
