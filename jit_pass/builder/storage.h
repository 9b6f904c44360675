#pragma once

#include <memory>

#include "fuser/ops/views.h"

namespace tsfuser {

// One step of a chain of views. A null pointer to one stands for the base.
struct ViewStep {
  std::shared_ptr<ViewStep> parent;
  View view;
  bool detaches = false;

  // What the view showed when the storage had been written `writes` times.
  TensorView* value = nullptr;
  int64_t writes = -1;
};

using ViewChain = std::shared_ptr<ViewStep>;

// The memory that eager would have behind a tensor and its aliases, held as a value. A write makes a new value.
class Storage {
 public:
  // A part that was written, as a tensor and the map from its coordinates to the base's.
  struct Store {
    TensorView* values;
    IndexMap map;
  };

  // `value` is the base, and `argument` the number of the group's argument that the base is.
  Storage(TensorView* value, Indices strides, std::optional<size_t> argument)
      : value_(value), sizes_(value->sizes()), strides_(std::move(strides)), argument_(argument) {}

  const Indices& sizes() const { return sizes_; }
  const Indices& strides() const { return strides_; }
  const std::optional<size_t>& argument() const { return argument_; }
  int versionBumps() const { return version_bumps_; }

  TensorView* read(const ViewChain& chain);
  // Views with the same `placement` show the same elements.
  void write(const ViewChain& chain, const Indices& placement, TensorView* values, bool bumps_version);
  // The present values of all the elements that were written. Where two stores meet, they agree.
  std::vector<Store> stores();

 private:
  struct Region {
    ViewChain chain;
    Indices placement;
  };

  TensorView* value_;
  Indices sizes_;
  Indices strides_;
  std::optional<size_t> argument_;
  int64_t writes_ = 0;
  int version_bumps_ = 0;
  bool is_all_written_ = false;
  std::vector<Region> regions_;
};

}  // namespace tsfuser
