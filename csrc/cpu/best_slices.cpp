// One pass over the rows counts a cube for three columns. Its prefix sums then give the counts of
// any conjunction of ranges by subtraction, so the number of conjunctions never multiplies the
// rows.
#include "cpu/best_slices.h"

#include <algorithm>
#include <cmath>

#include "cpu/parallel.h"

namespace fairsel::cpu {
namespace {

// Rows are in the low half and events in the high half, so that one addition counts both.
using Cell = uint64_t;
double rows_of(Cell cell) { return static_cast<uint32_t>(cell); }
double events_of(Cell cell) { return static_cast<uint32_t>(cell >> 32); }

double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

double log_likelihood(Cell cell) {
  const double rows = rows_of(cell), events = events_of(cell);
  return x_log_x(events) + x_log_x(rows - events) - x_log_x(rows);
}

// Afterwards cube[i][j][k] counts the rows whose three codes are below i, j and k.
void count_cube(const SliceSearch& search, const int64_t* columns, const int* sides, Cell* cube) {
  constexpr int kBlock = 512;
  const int line = sides[2], plane = sides[1] * line, cells = sides[0] * plane;
  std::fill_n(cube, cells, 0);
  for (int64_t start = 0; start < search.rows; start += kBlock) {
    const int size = std::min<int64_t>(kBlock, search.rows - start);
    const auto codes = [&](int axis) { return search.codes + columns[axis] * search.rows + start; };
    const uint8_t *a = codes(0), *b = codes(1), *c = codes(2), *events = search.events + start;
    uint32_t places[kBlock];  // Apart from the scattered additions, this loop vectorises.
    for (int row = 0; row < size; ++row) {
      places[row] = a[row] * uint16_t(plane) + uint16_t(b[row] * line + c[row]);
    }
    Cell* first = cube + plane + line + 1;
    for (int row = 0; row < size; ++row) first[places[row]] += 1 + (Cell{events[row]} << 32);
  }
  for (int start = 0; start < cells; start += line) {
    for (int at = start + 1; at < start + line; ++at) cube[at] += cube[at - 1];
  }
  for (int start = 0; start < cells; start += plane) {
    for (int at = start + line; at < start + plane; ++at) cube[at] += cube[at - line];
  }
  for (int at = plane; at < cells; ++at) cube[at] += cube[at - plane];
}

void search_triple(const SliceSearch& search, const int64_t* columns, Cell* cube, double& best,
                   int64_t* chosen) {
  int sides[3];
  for (int axis = 0; axis < 3; ++axis) sides[axis] = search.sizes[columns[axis]] + 1;
  count_cube(search, columns, sides, cube);
  const int line_size = sides[2], plane_size = sides[1] * line_size;
  Cell *plane = cube + sides[0] * plane_size, *line = plane + plane_size;
  const Cell all = plane[-1];
  const double total = rows_of(all), events = events_of(all), pooled = log_likelihood(all);
  const double spread = events * (total - events) / total;

  const auto each_condition = [&](int axis, auto visit) {
    const int64_t first = columns[axis] * search.conditions;
    for (int64_t at = first; at < first + search.conditions; ++at) {
      const int64_t low = search.ranges[2 * at], high = search.ranges[2 * at + 1];
      if (low < high) visit(at - first, low, high, search.costs[at]);
    }
  };
  const auto subtract = [&](const Cell* table, int size, int64_t low, int64_t high, Cell* out) {
    for (int at = 0; at < size; ++at) out[at] = table[high * size + at] - table[low * size + at];
    return rows_of(out[size - 1]) >= search.min_rows;
  };
  each_condition(0, [&](int64_t a, int64_t a_low, int64_t a_high, double a_cost) {
    if (!subtract(cube, plane_size, a_low, a_high, plane)) return;
    each_condition(1, [&](int64_t b, int64_t b_low, int64_t b_high, double b_cost) {
      if (!subtract(plane, line_size, b_low, b_high, line)) return;
      each_condition(2, [&](int64_t c, int64_t low, int64_t high, double c_cost) {
        const Cell cell = line[high] - line[low];
        const double rows = rows_of(cell), cost = a_cost + b_cost + c_cost;
        const double excess = events_of(cell) * total - rows * events;
        // Pearson's statistic bounds the log of the likelihood ratio, and needs no logarithm.
        if (excess * std::abs(excess) <= (best + cost) * rows * (total - rows) * spread) return;
        if (excess <= 0 || rows < search.min_rows) return;
        const double score = log_likelihood(cell) + log_likelihood(all - cell) - pooled - cost;
        if (score > best) best = score, chosen[0] = a, chosen[1] = b, chosen[2] = c;
      });
    });
  });
}

}  // namespace

void best_slices(const Context& context, const SliceSearch& search, double* scores,
                 int64_t* chosen) {
  const int threads = threads_for(context, search.rows * search.num_triples, 1 << 14);
  const int64_t side = *std::max_element(search.sizes, search.sizes + search.columns) + 1;
  const int64_t stride = side * side * (side + 2) + 8;  // A cube, a plane and a line, kept apart.
  Cell* tables = context.scratch<Cell>(threads * stride);
  parallel_for(threads, search.num_triples, [&](int64_t triple, int thread) {
    double best = scores[triple];
    search_triple(search, search.triples + 3 * triple, tables + thread * stride, best,
                  chosen + 3 * triple);
    scores[triple] = best;
  });
}

}  // namespace fairsel::cpu
