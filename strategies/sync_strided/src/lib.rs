//! A tilefeed loading strategy: plain loads and stores, for any operand on any device.
