#pragma once

#include <memory>

namespace tsfuser {

class Backward;
struct Launched;

// Makes one autograd node the history of a call's outputs, and saves in it what `backward` needs.
void recordNode(const std::shared_ptr<Backward>& backward, const Launched& call);

}  // namespace tsfuser
