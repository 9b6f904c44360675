#pragma once

#include <memory>

#include "fuser/ops/views.h"

namespace tsfuser {

// One view in a chain that starts at a storage's base tensor. The chains of a storage form a tree, in which a null
// pointer stands for the base.
struct ViewStep {
  std::shared_ptr<ViewStep> parent;
  View view;
  bool detaches = false;

  // The rest belongs to the Storage.

  // What the view showed when the storage had been written `writes` times.
  TensorView* value = nullptr;
  int64_t writes = -1;
  // Whether `value` is right but for a write to a view further down the chain.
  bool lacks_write = false;
  // Whether all of its elements were written at once.
  bool is_written = false;
};

using ViewChain = std::shared_ptr<ViewStep>;

// The memory that eager would have behind a tensor and its aliases, held as a value. A write makes a new value: the old
// one, with the elements that the written view shows replaced.
//
// A write is carried from its view up to the base only as far as a later read needs it. So a program that keeps taking
// views of views and writing to them costs a few expressions for each op, and not one for each view above it.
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

  // What the last view of `chain` shows now.
  TensorView* read(const ViewChain& chain);
  // `geometry` is the view's sizes, strides and offset. Views that agree in it show the same elements.
  void write(const ViewChain& chain, const Indices& geometry, TensorView* values, bool bumps_version);
  // The present values of all the elements that were written. Where two stores meet, they agree.
  std::vector<Store> stores();

 private:
  struct Region {
    ViewChain chain;
    Indices geometry;
  };

  // Carries the latest write up the chain until `ancestor` shows it.
  void carryWriteTo(const ViewStep* ancestor);

  TensorView* value_;
  Indices sizes_;
  Indices strides_;
  std::optional<size_t> argument_;
  int64_t writes_ = 0;
  // The highest view that shows the latest write. All views above it, and `value_`, lack that write.
  ViewChain carried_to_;
  int version_bumps_ = 0;
  bool is_all_written_ = false;
  std::vector<Region> regions_;  // one for each write to a part of an argument
};

}  // namespace tsfuser
