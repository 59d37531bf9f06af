//! The named sets of shapes, each a file in `suites/`.

use std::{fmt, str::FromStr};

use tilefeed::DType;

use super::{Case, read_shapes};

/// A named set of shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suite {
    name: &'static str,
    csv: &'static str,
    /// The type of its problems, unless another is asked for.
    dtype: Option<DType>,
}

macro_rules! suite {
    ($name:literal) => {
        Suite {
            name: $name,
            csv: include_str!(concat!("../../suites/", $name, ".csv")),
            dtype: None,
        }
    };
}

/// A name that is no [`Suite`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no suite `{0}`; there are {names}", names = Suite::ALL.map(Suite::name).join(", "))]
pub struct UnknownSuite(pub String);

impl Suite {
    /// Small shapes that any device runs in seconds.
    pub const SMOKE: Self = suite!("smoke");

    /// Problems of every kind that the cost model has to rank plans for. Each sixteen in a row have
    /// some of each kind, so that a sweep is of use however early it ends.
    pub const VARIED: Self = suite!("varied");

    /// Every suite.
    pub const ALL: [Self; 7] = [
        suite!("square"),
        suite!("prefill"),
        suite!("decode"),
        suite!("awkward"),
        Self {
            dtype: Some(DType::E4M3),
            ..suite!("fp8")
        },
        Self::VARIED,
        Self::SMOKE,
    ];

    /// What `--suite` calls it.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its problems.
    pub fn cases(self) -> Vec<Case> {
        self.cases_in(None)
    }

    /// Its problems, with this type for those that have none of their own.
    pub fn cases_in(self, dtype: Option<DType>) -> Vec<Case> {
        let shapes = read_shapes(self.csv.as_bytes()).expect("a test reads every suite");
        let typed = |case: Case| Case {
            dtype: case.dtype.or(dtype).or(self.dtype),
            ..case
        };
        shapes.cases.into_iter().map(typed).collect()
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl FromStr for Suite {
    type Err = UnknownSuite;

    fn from_str(name: &str) -> Result<Self, UnknownSuite> {
        let found = Self::ALL
            .into_iter()
            .find(|suite| suite.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownSuite(name.into()))
    }
}
