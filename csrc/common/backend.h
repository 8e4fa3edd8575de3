// The kernels that each device provides. Python checks shapes, types and limits before a call;
// the kernels check values. One that returns false met a bad value and left its output undefined.
#pragma once

#include "common/class_confidence.h"
#include "common/context.h"
#include "common/coverage.h"
#include "common/draw_groups.h"
#include "common/parity.h"
#include "common/ranked_sums.h"
#include "common/scan_ranked.h"
#include "common/score_bins.h"
#include "common/sufficiency.h"
#include "common/tally.h"

namespace fairsel {

// Called once the number of points is known. It may throw.
using AllocateCurves = std::function<CurvesOutput(int64_t points)>;

struct Cpu;
struct Cuda;

// Each function is specialised under cpu/ and cuda/, in the file of its name or of the function
// that it follows. All need one row or more.
template <typename Device>
struct Backend {
  static bool coverage_areas(const Context&, const ScoredRows&, int32_t min_count, AreasOutput);
  static void ranked_areas(const Context&, const RankedRecords&, int32_t min_count, AreasOutput);
  // `points` of 0 asks for every distinct threshold.
  static bool coverage_curves(const Context&, const ScoredRows&, int64_t points,
                              const AllocateCurves&);
  static bool rank_rows(const Context&, const ScoredRows&, RankOutput);
  static void gather_rows(const Context&, const Gather&);
  static void scan_ranked(const Context&, const ScanInput&);
  static void ranked_pairs(const Context&, const PairsInput&);
  static void ranked_risk(const Context&, const RiskInput&);
  static void ranked_positives(const Context&, const PositivesInput&);
  static void tally_rows(const Context&, const RowTally&);
  static void tally_windows(const Context&, const WindowTally&);
  static void shuffle_blocks(const Context&, const BlockShuffle&);
  static void class_confidence(const Context&, const ClassLogits&, ClassOutput);
  static bool score_bins(const Context&, const BinnedRows&, BinsOutput);
  // These two also take no rows. On CUDA a bad id is only counted, and makes the penalty NaN.
  static bool parity_tally(const Context&, const parity::Rows&, int64_t* tally);
  static void parity_gradient(const Context&, const parity::Rows&, const parity::Step&);
  static void draw_groups(const Context&, const GroupDraw&);
  // On CUDA a bad id makes the losses NaN and the result is still true: finding out needs a sync.
  static bool sufficiency(const Context&, const SufficiencyBatch&, const Losses&, const Saved&);
  // A row with a bad id gets a NaN gradient, and adds nothing to the heads'.
  static void sufficiency_backward(const Context&, const SufficiencyBatch&,
                                   const SufficiencyGradients&);
};

}  // namespace fairsel
