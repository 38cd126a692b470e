#pragma once

// The precompiled header of the tests that use tensors.
#include "kernels/probes.h"

// libtorch defines macros of these names too.
#undef CHECK
#undef CHECK_EQ
#undef CHECK_NE
#undef CHECK_LT
#undef CHECK_LE
#undef CHECK_GT
#undef CHECK_GE
#include <doctest/doctest.h>
