// Blocks run one at a time, so a __shared__ array is a static one, between the sanitizer's guards.
#pragma once

#define __shared__ static

namespace stand_in {

// Fills every __shared__ array with garbage, as a block may find it.
void spoil_shared_memory();

}  // namespace stand_in
