//! Benchmarks of every registered tilefeed strategy.
