//! The steps of K, cut into parts that differ by at most one.

use cubecl::prelude::*;

#[derive(CubeType, CubeLaunch)]
pub struct Parts {
    /// In each part.
    pub steps: u32,
    /// How many parts, from the first, have one more.
    longer: u32,
}

impl PartsLaunch {
    pub fn of(steps: u32, parts: u32) -> Self {
        Self::new(steps / parts, steps % parts)
    }
}

#[cube]
impl Parts {
    /// A part's first step.
    pub fn start(&self, part: u32) -> u32 {
        part * self.steps + part.min(self.longer)
    }
}
