//! The pipeline, engines and plug-in traits of tilefeed's GPU matrix multiplication.
