#pragma once

// Which axes of a producer and a consumer are the same, exactly or through a broadcast. computeAt, schedule
// propagation, allocation, indices and predicates all ask here.

#include "fuser/ir/tensor_view.h"

namespace tsfuser {

// Pairs of axes, the first of a producer and the second of its consumer.
class AxisMap {
 public:
  using Pair = std::pair<IterDomain*, IterDomain*>;

  void add(IterDomain* producer, IterDomain* consumer) { pairs_.emplace_back(producer, consumer); }
  // Null for an axis that has no partner.
  IterDomain* consumerOf(const IterDomain* producer) const;
  IterDomain* producerOf(const IterDomain* consumer) const;
  const std::vector<Pair>& pairs() const { return pairs_; }

 private:
  std::vector<Pair> pairs_;
};

// Whether `consumer` reads `producer` only at its own coordinates.
bool readsAligned(const TensorView& consumer, const TensorView& producer);

// The producer's logical axes with the consumer's root axes. Empty unless the consumer reads it aligned.
AxisMap mapRoots(const TensorView& producer, const TensorView& consumer);

// How many of the first `count` loops of the two are made from the same axes by the same transforms. `map` starts as
// mapRoots gives it, and gains the pairs that those loops are made from, borrowed axes among them.
int matchLoops(const TensorView& producer, const TensorView& consumer, int count, AxisMap& map);

// The transform of `tensor` that makes `axis`, or that takes it; null if there is none.
const Transform* transformMaking(const TensorView& tensor, const IterDomain* axis);
const Transform* transformTaking(const TensorView& tensor, const IterDomain* axis);

Domain inputsOf(const Transform& transform);
Domain outputsOf(const Transform& transform);
// Whether the two do the same to their inputs.
bool isSameStep(const Transform& a, const Transform& b);

bool contains(const Domain& domain, const IterDomain* axis);
// Its position there, or the size of `domain` if that lacks it.
int placeOf(const Domain& domain, const IterDomain* axis);

}  // namespace tsfuser
