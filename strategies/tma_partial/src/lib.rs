//! A tilefeed loading strategy: bulk tensor copies by Hopper's TMA.
