//! Puts the load-only planes between the two halves of the computing ones.

use tilefeed_core::prelude::*;

struct LoadOnlyMiddle;

register_role_rule!(LoadOnlyMiddle);

#[cube]
impl RoleRule for LoadOnlyMiddle {
    const NAME: &'static str = "load_only_middle";
    const HAS_LOAD_ONLY_PLANES: bool = true;

    fn is_load_only(plane: u32, #[comptime] planes: Planes) -> bool {
        let first = planes.compute / 2;
        plane >= first && plane < first + planes.load_only
    }

    fn index(plane: u32, #[comptime] planes: Planes) -> u32 {
        let first = planes.compute / 2;
        let past = select(plane < first + planes.load_only, first, planes.load_only);
        plane - select(plane < first, 0, past)
    }
}
