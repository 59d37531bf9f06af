//! The constants in use. The example `fit` of `tilefeed-benches` writes this file.

use super::Constants;

impl Constants {
    /// Those by which plans are ranked.
    pub const FITTED: Self = Self {
        latency: 1350.0,
        launch: 5600.0,
        ring_rate: 1500.0,
        l2_rate_alone: 118.0,
        l2_rate_shared: 60.0,
        memory_rate: 12.8,
        zero_fill_rate: 19.0,
        bulk_store_rate: 42.0,
        plain_store_rate: 20.0,
        issue: 8.5,
        plain_loads: 330.0,
        fragments: 24.0,
        handover: 10.0,
        mma_share: 0.51,
        math_power: 0.98,
        fetch_power: 0.08,
        read_slots: 1.8,
        widening_slots: 5.3,
    };
}
