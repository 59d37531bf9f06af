//! Reads a plan's names back as those of the plug-ins that are linked.

use serde::de::{Deserialize, Deserializer, Error};

use crate::plugins::Plugins;
use crate::side::StrategyPair;

pub fn role<E: Error>(name: &str) -> Result<&'static str, E> {
    let role = Plugins::linked().map_err(E::custom)?.role(name);
    Ok(role.ok_or_else(|| unlinked::<E>(name))?.name())
}

impl<'de> Deserialize<'de> for StrategyPair {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let both = String::deserialize(deserializer)?;
        let plugins = Plugins::linked().map_err(Error::custom)?;
        let linked = |name| plugins.strategy(name).ok_or_else(|| unlinked(name));
        let (a, b) = both.split_once('+').unwrap_or((&both, &both));
        Ok(Self([linked(a)?.name(), linked(b)?.name()]))
    }
}

fn unlinked<E: Error>(name: &str) -> E {
    E::custom(format_args!("`{name}` is not linked"))
}
