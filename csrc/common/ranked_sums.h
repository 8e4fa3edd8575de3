// The inputs of the small scans. fairsel_fast/ops/ranked_sums.py says what each computes.
#pragma once

#include "common/ranked_rows.h"

namespace fairsel {

struct PairsInput {
  RankedRows rows;
  const uint8_t* rated;  // Rows that are 0 here count for nothing. May be null.
  double* out;           // [groups + 1, 3, kOutcomes]
};

struct RiskInput {
  RankedRows rows;
  double max_risk;
  double* out;  // In the order of RiskSums in fairsel_fast/ops/ranked_sums.py.
};

struct PositivesInput {
  RankedRows rows;
  const int64_t* starts;  // [groups + 2]: where each group's entries start, then those of all rows.
  int32_t* places;
  double* weight_before;
  double* group_weights;  // [groups + 1]
};

}  // namespace fairsel
