#pragma once

// Stands in for a header of the CUDA compiler: see host_defines.h.
