#pragma once

#include "runtime/overflow_guard.h"
#include "runtime/program.h"

namespace camshaft::core {

/// Groups scans into few launches, by putting each off until its memory is about to be written again.
/// The scans are in the order of their readers, with the outputs' last. The program's memory must have been planned.
std::vector<Checkpoint> place_checkpoints(const Program& program, const std::vector<Scan>& scans);

/// Gives small scanned tensors memory of their own where another would reuse theirs, so that their scans can wait for
/// the last checkpoint. It takes at most as much again as the activations, or else under 1% of the weights' size.
void keep_small_tensors(Program& program, const std::vector<Scan>& scans, Symbols tuning);

}  // namespace camshaft::core
