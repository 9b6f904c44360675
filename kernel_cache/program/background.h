#pragma once

// The thread that builds variants while their calls run unfused. It takes one job at a time, at a low priority.

#include <cstdint>
#include <functional>

namespace tsfuser {

// Queues the job that `prepare` gives, unless `owner` has one with this `key` already, or has too many. A job must not
// throw.
void queueInBackground(const void* owner, uint64_t key, const std::function<std::function<void()>()>& prepare);

// Returns when no job is left.
void waitForBackground();

// Drops the jobs that have not started and all later ones, and waits for the one that has. The process does this as it
// exits. An interpreter calls it earlier, as a job may hold the last reference to one of its objects.
void stopBackground();

}  // namespace tsfuser
