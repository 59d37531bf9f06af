//! Values of which a later release may have more kinds: engines, types, back ends and the like.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A value in a tuning file. One that this program does not know equals nothing that it could
/// choose or be asked for, and is written back as it came.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a name, an integer or a list of them")]
pub(crate) enum Open<T> {
    Known(T),
    Unknown(Box<Written>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Written {
    Name(String),
    Integer(i64),
    List(Vec<Written>),
}

impl<T: Copy> Open<T> {
    /// The value under `key`, or why it is of no use.
    pub fn known(&self, key: &str) -> Result<T, String> {
        match self {
            Self::Known(value) => Ok(*value),
            Self::Unknown(value) => Err(format!("{key} is {value}, which this tilefeed lacks")),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Open<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(value) => value.fmt(f),
            Self::Unknown(value) => value.fmt(f),
        }
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = toml::Value::try_from(self).map_err(|_| fmt::Error)?;
        f.write_str(&crate::file::abridged(&value.to_string()))
    }
}
