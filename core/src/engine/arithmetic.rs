//! In which types an engine multiplies a problem, and where the scales come in.

use super::Engine;
use super::instruction::Instruction;
use crate::{DType, Decline, Device, Problem, Side};

/// The longest run of K that a tensor core sums in less than f32's precision. Beyond it the error
/// grows fast: positive fp8 data is 6.6% off at a K of 4096.
const PROMOTION: u32 = 128;
/// Scales that change more often than this along K fit no step of a tensor core's.
const LEAST_STEP: u32 = 32;

/// All that decides how close a plan's result is to the exact product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Arithmetic {
    /// The types of A's stages and of B's. Each holds its operand's values exactly.
    pub inputs: [DType; 2],
    /// What the engine sums in.
    pub accumulator: Accumulator,
    /// Whether f32 stages are multiplied as TF32.
    pub tf32: bool,
    /// The significant bits that the engine's sums keep.
    pub precision: u32,
    /// If it is some, the sums are added to a second set in f32 after each step, which divides it.
    pub promotion: Option<u32>,
    /// Where A's scales are applied, and B's.
    pub scales: [Option<ScaleAt>; 2],
}

/// The type of an engine's sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulator {
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Exact integers. K is split before they could overflow.
    I32,
}

/// Where an operand's scales are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleAt {
    /// To each element, on its way to a stage of f32 or f64. Any scales can be.
    Load,
    /// To the sums of each step, as they are promoted.
    Step,
    /// To the finished sums, if they are the same for all of K.
    Epilogue,
}

impl Engine {
    /// How it would multiply `problem`. It takes the operands' own types if it has an instruction for
    /// them, and else the narrowest float that holds both.
    pub fn arithmetic(
        self,
        device: &Device,
        problem: &Problem,
        tf32: bool,
    ) -> Result<Arithmetic, Decline> {
        let depths = Side::BOTH.map(|side| problem.scales(side).map(|scales| scales.depth(side)));
        let scales = depths.map(|depth| {
            Some(match depth? {
                None => ScaleAt::Epilogue,
                Some(depth) if self.has_tensor_cores() && depth.is_multiple_of(LEAST_STEP) => {
                    ScaleAt::Step
                }
                Some(_) => ScaleAt::Load,
            })
        });

        let own = [problem.a.dtype, problem.b.dtype];
        let is_scaled_on_load = scales.contains(&Some(ScaleAt::Load));
        let is_wide_enough = |&float: &DType| {
            // A scaled element has the range of its scale, and wants the output's precision.
            let scaled = [DType::F32, problem.out.dtype]
                .into_iter()
                .filter(|_| is_scaled_on_load);
            own.into_iter()
                .chain(scaled)
                .all(|dtype| float.holds(dtype))
                && device.require(float).is_ok()
        };
        let narrowest_first = [DType::F16, DType::BF16, DType::F32, DType::F64];
        let float =
            (narrowest_first.into_iter().find(is_wide_enough)).ok_or(Decline::Lacks("f64"))?;

        let find = |inputs| self.instruction(device, inputs);
        let native = find(own).filter(|_| !is_scaled_on_load);
        let Some(Instruction {
            accumulator,
            precision,
            ..
        }) = native.or_else(|| find([float; 2]))
        else {
            return Err(Decline::DType {
                engine: self,
                dtype: float,
            });
        };
        let inputs = if native.is_some() && self.has_tensor_cores() {
            own
        } else {
            [float; 2]
        };
        let is_tf32 = self.has_tensor_cores() && inputs[0] == DType::F32;
        match (is_tf32, tf32) {
            (true, false) if problem.dtype == DType::F32 => {
                return Err(Decline::NeedsTf32 { engine: self });
            }
            (true, false) => {
                return Err(Decline::Plan(
                    "scales that change within 32 of K need the unit engine",
                ));
            }
            (false, true) => return Err(Decline::Plan("TF32 is for f32 operands on tensor cores")),
            _ => {}
        }

        let is_stepped = |side: &Side| scales[*side as usize] == Some(ScaleAt::Step);
        let blocks = Side::BOTH
            .into_iter()
            .filter(is_stepped)
            .filter_map(|side| depths[side as usize]?);
        let short_sums = (precision < DType::F32.precision()).then_some(PROMOTION);
        Ok(Arithmetic {
            inputs,
            accumulator,
            tf32,
            precision,
            promotion: blocks.chain(short_sums).reduce(crate::gcd),
            scales,
        })
    }
}
