//! Reads a plan's names back as those of the plug-ins that are linked.

use serde::de::{Deserialize, Deserializer, Error};

use crate::plugins::Plugins;
use crate::side::StrategyPair;

pub fn role<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static str, D::Error> {
    let name = String::deserialize(deserializer)?;
    let role = Plugins::linked().map_err(Error::custom)?.role(&name);
    Ok(role.ok_or_else(|| unlinked(&name))?.name())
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
