//! The libraries that can be measured beside the strategies.

use std::{fmt, str::FromStr};

/// Another library's matmul. Measuring one needs the feature `peers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The fastest of the first eight kernels of cuBLASLt's heuristic.
    CublasLt,
    /// The fastest of cubek-matmul's strategies.
    Cubek,
}

/// A name that is no [`Peer`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no peer `{0}`; there are {names}", names = Peer::ALL.map(Peer::name).join(", "))]
pub struct UnknownPeer(pub String);

impl Peer {
    /// Every peer, in the order of reports.
    pub const ALL: [Self; 2] = [Self::CublasLt, Self::Cubek];

    /// What reports and `--peers` call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CublasLt => "cublaslt",
            Self::Cubek => "cubek-matmul",
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Peer {
    type Err = UnknownPeer;

    fn from_str(name: &str) -> Result<Self, UnknownPeer> {
        let found = Self::ALL
            .into_iter()
            .find(|peer| peer.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownPeer(name.into()))
    }
}
