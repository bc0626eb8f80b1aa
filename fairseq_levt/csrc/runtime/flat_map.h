// A hash table for a search's many small entries, which allocates only when it doubles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace levt {

// The keys must be hashes already, since their highest bits choose the slot.
template <class Value>
class FlatMap {
 public:
  // Returns the key's value, which `make` gives if it is new.
  template <class Make>
  Value get(uint64_t key, const Make& make) {
    if (2 * used_ >= slots_.size()) grow();
    Slot& slot = slot_of(key);
    if (!slot.is_used) slot = {key, make(), true}, ++used_;
    return slot.value;
  }

 private:
  struct Slot {
    uint64_t key;
    Value value;
    bool is_used;
  };

  Slot& slot_of(uint64_t key) {
    size_t at = key >> shift_;
    while (slots_[at].is_used && slots_[at].key != key) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    --shift_;
    for (const Slot& slot : old) {
      if (slot.is_used) slot_of(slot.key) = slot;
    }
  }

  int shift_ = 64 - 10;
  size_t used_ = 0;
  std::vector<Slot> slots_ = std::vector<Slot>(1 << 10);
};

}  // namespace levt
