//! A tilefeed loading strategy: cp.async copies that complete on an mbarrier.
