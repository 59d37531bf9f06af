//! Which planes load and which compute.

#![allow(missing_docs, reason = "CubeCL's macros generate items without any")]

use std::fmt;
use std::hash::{Hash, Hasher};

use cubecl::prelude::*;

use crate::decline::Decline;

/// The sizes of a cube's two groups of planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Planes {
    /// Planes that only load.
    pub load_only: u32,
    /// Planes that compute, and load whatever is in the main flow.
    pub compute: u32,
}

impl Planes {
    /// All the planes of the cube.
    pub fn total(self) -> u32 {
        self.load_only + self.compute
    }
}

/// Deals a cube's planes to the load-only group and the computing one.
///
/// The rest follows from the two answers: an operand is loaded by the first planes of its group,
/// and its leader is one elected unit of the very first. The host calls the same two functions to
/// check that the groups suit the engine, so they must be plain arithmetic.
#[cube]
pub trait RoleRule: 'static {
    /// The name that plans and config files use.
    const NAME: &'static str;
    /// Whether the cube has a load-only group at all.
    const HAS_LOAD_ONLY_PLANES: bool;

    /// Whether this plane of the cube only loads. Otherwise it computes.
    fn is_load_only(plane: u32, #[comptime] planes: Planes) -> bool;

    /// The plane's place in its own group, from zero.
    fn index(plane: u32, #[comptime] planes: Planes) -> u32;
}

type OnHost<T> = fn(u32, Planes) -> T;
type OnDevice<T> = fn(&Scope, NativeExpand<u32>, Planes) -> NativeExpand<T>;

/// A [`RoleRule`] with its type erased.
#[doc(hidden)]
pub struct RoleEntry {
    name: &'static str,
    has_load_only_planes: bool,
    on_host: (OnHost<bool>, OnHost<u32>),
    on_device: (OnDevice<bool>, OnDevice<u32>),
}

impl RoleEntry {
    pub const fn of<R: RoleRule>() -> Self {
        Self {
            name: R::NAME,
            has_load_only_planes: R::HAS_LOAD_ONLY_PLANES,
            on_host: (R::is_load_only, R::index),
            on_device: (R::__expand_is_load_only, R::__expand_index),
        }
    }
}

#[doc(hidden)]
#[linkme::distributed_slice]
pub static ROLE_RULES: [RoleEntry];

/// Makes a [`RoleRule`] available, by its name, to every program that links this crate.
#[macro_export]
macro_rules! register_role_rule {
    ($rule:ty) => {
        const _: () = {
            use $crate::__private::{ROLE_RULES, RoleEntry, linkme};
            #[linkme::distributed_slice(ROLE_RULES)]
            #[linkme(crate = linkme)]
            static ENTRY: RoleEntry = RoleEntry::of::<$rule>();
        };
    };
}

/// A registered role rule.
#[derive(Clone, Copy)]
pub struct Role(&'static RoleEntry);

impl Role {
    pub(crate) fn new(entry: &'static RoleEntry) -> Self {
        Self(entry)
    }

    /// The rule's name.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether some planes only load.
    pub fn has_load_only_planes(self) -> bool {
        self.0.has_load_only_planes
    }

    /// Checks that the rule numbers each group once through, and that the `group` planes which the
    /// engine runs together stay together and in order.
    pub(crate) fn check(self, planes: Planes, group: u32) -> Result<(), Decline> {
        let decline = |fault| {
            Err(Decline::Role {
                role: self.name(),
                fault,
            })
        };
        let (is_load_only, index) = self.0.on_host;
        let place = |plane| (is_load_only(plane, planes), index(plane, planes));
        let mut taken = [0u128; 2];
        for plane in 0..planes.total() {
            let (loads, index) = place(plane);
            let size = if loads {
                planes.load_only
            } else {
                planes.compute
            };
            let seen = &mut taken[usize::from(loads)];
            if index >= size.min(u128::BITS) || *seen >> index & 1 == 1 {
                return decline("does not give each plane of a group its own index");
            }
            *seen |= 1 << index;
            let within = plane % group;
            if index % group != within || place(plane - within) != (loads, index - within) {
                return decline("splits a warpgroup");
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Role {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Role {}

impl Hash for Role {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// Asks a rule for a plane's group (true for load-only) and its index there.
#[cube]
#[allow(unused_variables)]
pub(crate) fn place(plane: u32, #[comptime] role: Role, #[comptime] planes: Planes) -> (bool, u32) {
    intrinsic!(|scope| {
        let (is_load_only, index) = role.0.on_device;
        (
            is_load_only(scope, plane, planes),
            index(scope, plane, planes),
        )
    })
}

/// Every plane both loads and computes.
struct MainFlowOnly;

#[cube]
impl RoleRule for MainFlowOnly {
    const NAME: &'static str = "main_flow_only";
    const HAS_LOAD_ONLY_PLANES: bool = false;

    fn is_load_only(_plane: u32, #[comptime] _planes: Planes) -> bool {
        false
    }

    fn index(plane: u32, #[comptime] _planes: Planes) -> u32 {
        plane
    }
}

/// The first planes of the cube only load.
struct LoadOnlyFirst;

#[cube]
impl RoleRule for LoadOnlyFirst {
    const NAME: &'static str = "load_only_first";
    const HAS_LOAD_ONLY_PLANES: bool = true;

    fn is_load_only(plane: u32, #[comptime] planes: Planes) -> bool {
        plane < planes.load_only
    }

    fn index(plane: u32, #[comptime] planes: Planes) -> u32 {
        plane - select(plane < planes.load_only, 0, planes.load_only)
    }
}

/// The last planes of the cube only load.
struct LoadOnlyLast;

#[cube]
impl RoleRule for LoadOnlyLast {
    const NAME: &'static str = "load_only_last";
    const HAS_LOAD_ONLY_PLANES: bool = true;

    fn is_load_only(plane: u32, #[comptime] planes: Planes) -> bool {
        plane >= planes.compute
    }

    fn index(plane: u32, #[comptime] planes: Planes) -> u32 {
        plane - select(plane >= planes.compute, planes.compute, 0)
    }
}

register_role_rule!(MainFlowOnly);
register_role_rule!(LoadOnlyFirst);
register_role_rule!(LoadOnlyLast);
