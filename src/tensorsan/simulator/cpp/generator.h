// Random number generators of the device, which draw from CPU engines.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include <deque>
#include <string>

#include "machine.h"

namespace tensorsan {

// A device's default generator joins the CPU's stream whenever the two are seeded or restored together, so
// that the program draws the numbers of its CPU run. Seeded alone, it has a stream of its own, as on a GPU.
class Generator final : public c10::GeneratorImpl {
  // What a real CUDA generator saves. The offset is a digest of the engine's state here.
  struct Header {
    uint64_t seed, offset;
  };
  enum class Stream { kOwn, kJoined, kJustSet };
  static constexpr size_t kStatesKept = 64;

 public:
  explicit Generator(c10::Device device) : GeneratorImpl(device, c10::DispatchKeySet(machine.dense_key)) {}

  // Python makes the default generators, since only it can make their Python objects.
  static void make_default(c10::GeneratorImpl* made) {
    auto* generator = static_cast<Generator*>(made);
    generator->is_default_ = true;
    generator->stream_ = Stream::kJoined;
    defaults_.at(made->device().index()) =
        at::Generator(c10::intrusive_ptr<GeneratorImpl>::reclaim_copy(made));
  }

  static const at::Generator& default_of(c10::DeviceIndex index) {
    return defaults_.at(index < 0 ? Machine::current : index);
  }

  at::Generator engine_for_draw() {
    std::lock_guard lock(mutex_);
    stream_ = is_joined() ? Stream::kJoined : Stream::kOwn;
    return engine();
  }

  void set_current_seed(uint64_t seed) override {
    own_.set_current_seed(seed);
    join_if_equal();
  }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return own_.current_seed();
  }

  uint64_t current_seed() const override {
    return (stream_ == Stream::kJoined ? host() : own_).current_seed();
  }
  uint64_t get_offset() const override { return remember(state_of(engine())); }
  void set_offset(uint64_t offset) override { restore({current_seed(), offset}, ""); }

  // The tensor shows the 16 bytes that a real GPU accepts. The engine's state follows them in the same
  // storage, where torch.save keeps it.
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    std::string state = state_of(engine());
    Header header{current_seed(), remember(state)};
    at::TensorBase saved = at::detail::empty_cpu({int64_t(sizeof header + state.size())}, c10::kByte);
    auto* bytes = static_cast<char*>(saved.mutable_data_ptr());
    std::memcpy(bytes, &header, sizeof header);
    std::memcpy(bytes + sizeof header, state.data(), state.size());
    saved.unsafeGetTensorImpl()->set_sizes_contiguous({int64_t(sizeof header)});
    return saved.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& saved) override {
    at::detail::check_rng_state(saved);
    // The state of a real MPS generator is longer, and means nothing to these engines.
    TORCH_CHECK(saved.numel() == sizeof(Header) || saved.numel() == sizeof(Header::seed) ||
                    (!machine.is_cuda() && saved.numel() > int64_t(sizeof(Header))),
                "RNG state is wrong size");
    Header header{};
    auto* bytes = static_cast<const char*>(saved.data());
    size_t shown = std::min<size_t>(saved.numel(), sizeof header);
    std::memcpy(&header, bytes, shown);
    restore(header, std::string(bytes + shown, saved.storage().nbytes() - saved.storage_offset() - shown));
  }

 private:
  static const at::Generator& host() { return at::detail::getDefaultCPUGenerator(); }
  const at::Generator& engine() const { return is_joined() ? host() : own_; }
  static uint64_t digest(const std::string& state) { return std::hash<std::string>{}(state) >> 24 << 2; }

  static std::string state_of(const at::Generator& engine) {
    auto state = engine.unsafeGetGeneratorImpl()->get_state();
    return {static_cast<const char*>(state->data()), size_t(state->numel())};
  }

  // The CPU's generator may be restored just after the device's, so the two are compared again at the first
  // draw.
  bool is_joined() const {
    return stream_ == Stream::kJoined || (stream_ == Stream::kJustSet && state_of(host()) == state_of(own_));
  }

  void join_if_equal() {
    if (!is_default_) return;
    stream_ = Stream::kJustSet;
    if (is_joined()) stream_ = Stream::kJoined;
  }

  // A clone of a saved state has only the header, so the latest states are kept by their digests.
  static uint64_t remember(const std::string& state) {
    std::lock_guard lock(recent_mutex_);
    if (recent_.size() == kStatesKept) recent_.pop_back();
    return digest(recent_.emplace_front(state));
  }

  static std::string recall(uint64_t offset) {
    std::lock_guard lock(recent_mutex_);
    for (const std::string& state : recent_) {
      if (digest(state) == offset) return state;
    }
    return "";
  }

  void restore(Header header, std::string state) {
    if (digest(state) != header.offset) state = state_of(host());
    if (digest(state) != header.offset) state = recall(header.offset);
    if (state.empty()) return set_current_seed(header.seed);
    at::TensorBase bytes = at::detail::empty_cpu({int64_t(state.size())}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state.data(), state.size());
    own_.unsafeGetGeneratorImpl()->set_state(*bytes.unsafeGetTensorImpl());
    join_if_equal();
  }

  Generator* clone_impl() const override {
    auto* copy = new Generator(device());
    copy->own_ = engine().clone();
    return copy;
  }

  bool is_default_ = false;
  Stream stream_ = Stream::kOwn;
  at::Generator own_ = at::detail::createCPUGenerator();
  static inline auto& defaults_ = *new std::array<at::Generator, kMostGpus>;
  static inline std::mutex recent_mutex_;
  static inline std::deque<std::string> recent_;
};

}  // namespace tensorsan
