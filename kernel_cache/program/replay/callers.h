#pragma once

// While a stream is being captured, CUDA fails any thread's wait for the whole device, such as
// torch.cuda.synchronize(). So a capture is safe only if the capturing thread has the device to itself.

namespace tsfuser {

// Counts this thread as a user of the device for as long as it lives.
void noteCaller();

// Whether several threads have been counted, and still live.
bool hasSeveralCallers();

}  // namespace tsfuser
