#pragma once

// The rules that give a piece its axes. Each looks at an evaluation of the piece in its own graph, and returns whether
// it changed anything.

#include "fuser/segment/piece.h"

namespace tsfuser::segment {

// Splits an axis whose digits go separate ways, as they do in a reshape. group_norm is then an ordinary normalisation.
bool refineAxes(Piece& piece, const Evaluator& evaluator);

// Gives the piece the rows that suit the longest of the reductions that it asked for.
bool chooseRows(Piece& piece, const Evaluator& evaluator);

// Unrolls a short axis that is stacked, crossed or normalised, or the outer digit of a cat of a few equal parts. The
// choices along it then fold away, and its elements share their work.
bool unrollAxes(Piece& piece, const Evaluator& evaluator);

// Whether the piece may also unroll an axis of `extent`.
bool mayUnroll(const Piece& piece, const Index& extent);

}  // namespace tsfuser::segment
