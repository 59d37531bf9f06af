//! A plane's registers, and pure functions that run on all 32 lanes at once.

/// The units in a plane.
pub const LANES: usize = 32;

/// A set of lanes, one bit each.
pub type Mask = u32;

/// One 32-bit register of every lane.
pub type Row = [u32; LANES];

/// The index of a row in a plane's register file.
pub type Reg = u32;

/// The lanes in `mask`, lowest first.
#[inline(always)]
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The lanes whose value is not zero.
#[inline(always)]
pub fn nonzero(row: &Row) -> Mask {
    let bit = |lane: usize| Mask::from(row[lane] != 0) << lane;
    (0..LANES).fold(0, |mask, lane| mask | bit(lane))
}

/// A pure function of registers. It ignores which lanes are active, so it must not panic on
/// whatever the others hold.
#[derive(Clone, Copy, Debug)]
pub struct LaneFn {
    /// The rows of its result.
    pub outs: usize,
    /// Takes the register file and the operands, results first.
    pub run: fn(&mut [Row], &[Reg]),
}

/// A Rust type that a lane holds in one row, or in two with the low half first.
pub trait Lane: Copy + Default {
    const CELLS: usize;
    fn from_cells(low: u32, high: u32) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lane_types {
    ($($ty:ty, $cells:literal, |$bits:ident| $from:expr, |$value:ident| $to:expr;)*) => {$(
        impl Lane for $ty {
            const CELLS: usize = $cells;

            #[inline(always)]
            fn from_cells(low: u32, high: u32) -> Self {
                let $bits = u64::from(high) << 32 | u64::from(low);
                $from
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                let $value = self;
                $to
            }
        }
    )*};
}

lane_types! {
    bool, 1, |bits| bits as u32 != 0, |value| value.into();
    u32, 1, |bits| bits as u32, |value| value.into();
    i32, 1, |bits| bits as i32, |value| value as u64;
    f32, 1, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    u64, 2, |bits| bits, |value| value;
    i64, 2, |bits| bits as i64, |value| value as u64;
    f64, 2, |bits| f64::from_bits(bits), |value| value.to_bits();
}

/// Takes the next operand off `operands`.
#[inline(always)]
pub fn read<T: Lane>(rows: &[Row], operands: &mut &[Reg]) -> [T; LANES] {
    let low = &rows[operands[0] as usize];
    let high = &rows[operands[T::CELLS - 1] as usize];
    *operands = &operands[T::CELLS..];
    let mut values = [T::default(); LANES];
    for lane in 0..LANES {
        values[lane] = T::from_cells(low[lane], high[lane]);
    }
    values
}

#[inline(always)]
pub fn write<T: Lane>(rows: &mut [Row], outs: &[Reg], values: &[T; LANES]) {
    for cell in 0..T::CELLS {
        let row = &mut rows[outs[cell] as usize];
        for lane in 0..LANES {
            row[lane] = (values[lane].bits() >> (32 * cell)) as u32;
        }
    }
}

/// Runs `work` with AVX2 and FMA where the host has them. Only what is inlined gains.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the host has both features.
        return unsafe { wide(work) };
    }
    work()
}

/// Makes a [`LaneFn`] of a typed closure. `hot` adds a second copy for wide vector units.
macro_rules! lanes {
    (|$($arg:ident: $ty:ty),*| -> $out:ty $body:block) => {
        $crate::lanes::LaneFn {
            outs: <$out as $crate::lanes::Lane>::CELLS,
            run: |rows, regs| lanes!(@run rows, regs, $($arg: $ty),* => $out $body),
        }
    };
    (hot |$($arg:ident: $ty:ty),*| -> $out:ty $body:block) => {
        $crate::lanes::LaneFn {
            outs: <$out as $crate::lanes::Lane>::CELLS,
            run: |rows, regs| $crate::lanes::vectorized(
                #[inline(always)]
                || lanes!(@run rows, regs, $($arg: $ty),* => $out $body),
            ),
        }
    };
    (@run $rows:ident, $regs:ident, $($arg:ident: $ty:ty),* => $out:ty $body:block) => {{
        let (outs, mut ins) = $regs.split_at(<$out as $crate::lanes::Lane>::CELLS);
        $(let $arg = $crate::lanes::read::<$ty>($rows, &mut ins);)*
        let mut result = [<$out>::default(); $crate::lanes::LANES];
        for (lane, result) in result.iter_mut().enumerate() {
            $(let $arg = $arg[lane];)*
            *result = $body;
        }
        $crate::lanes::write($rows, outs, &result)
    }};
}
pub(crate) use lanes;
