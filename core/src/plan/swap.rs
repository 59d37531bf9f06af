//! Between the caller's A and B, and those of a plan that swaps them.

use std::borrow::Cow;

use super::Plan;
use crate::decline::Decline;
use crate::problem::Problem;
use crate::side::Side;

impl Plan {
    /// The problem that its kernels see: the caller's, or its transpose if the plan swaps A and B.
    ///
    /// Whatever takes a plan and a problem wants the caller's, and applies this itself.
    pub fn oriented<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
        match self.swap {
            true => Cow::Owned(problem.swapped()),
            false => Cow::Borrowed(problem),
        }
    }

    /// The plan's side for one of the caller's, or the other way round.
    pub fn side(&self, side: Side) -> Side {
        Side::BOTH[side as usize ^ usize::from(self.swap)]
    }

    /// Names the operand at fault as the caller does, who has to find it.
    pub(super) fn for_caller(&self, mut reason: Decline) -> Decline {
        if let Decline::Misaligned { side, .. }
        | Decline::Strided { side, .. }
        | Decline::Converted { side, .. }
        | Decline::Operand { side, .. }
        | Decline::Uneven { side, .. }
        | Decline::Hint { side, .. } = &mut reason
        {
            *side = self.side(*side);
        }
        reason
    }
}
