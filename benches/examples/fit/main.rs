//! Fits the cost model's constants to a sweep of an H100.
//!
//! ```sh
//! cargo run --release --example fit -- benches/timings/h100.csv registry/src/cost/fitted.rs
//! ```
//!
//! It prints the constants and how well they pick, before and after. The second file, if one is
//! named, is replaced with the new ones.

mod solve;
#[cfg(test)]
mod tests;
mod timings;

use std::error::Error;
use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tilefeed::Constants;
use tilefeed::disk::WholeFile;

use timings::{Timed, Timings};

fn main() -> ExitCode {
    let paths: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let outcome = match &paths[..] {
        [sweep] => run(sweep, None),
        [sweep, source] => run(sweep, Some(source)),
        _ => Err("usage: fit SWEEP.csv [FITTED.rs]".into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(sweep: &Path, source: Option<&Path>) -> Result<(), Box<dyn Error>> {
    let timings = File::open(sweep)
        .map_err(Into::into)
        .and_then(Timings::read);
    let timings = timings.map_err(|error| format!("{}: {error}", sweep.display()))?;
    if source.is_some_and(|source| source.extension() != Some("rs".as_ref())) {
        return Err("the constants are written as Rust, to a file that ends in .rs".into());
    }
    let mut old = Constants::FITTED;
    let mut new = solve::fit(old, &timings.to_fit).map_err(|error| format!("no fit: {error}"))?;

    println!("{:18} {:>9} {:>9}", "constant", "before", "after");
    for ((name, old), (_, new)) in old.each().into_iter().zip(new.each()) {
        println!("{name:18} {old:9} {new:9}");
    }
    println!("\nThe speed of the model's pick over that of the best timed plan:");
    for (name, problems) in [
        ("fitted to", &timings.to_fit),
        ("left out", &timings.left_out),
    ] {
        println!("{} problems {name}", problems.len());
        println!("  before: {}", picks(&old, problems));
        println!("  after:  {}", picks(&new, problems));
    }
    if timings.unknown > 0 {
        println!(
            "{} times are of plans that are no candidates now, and were not used",
            timings.unknown
        );
    }
    if let Some(source) = source {
        WholeFile::new(source)?.write(|file| file.write_all(as_source(new).as_bytes()))?;
    }
    Ok(())
}

fn picks(constants: &Constants, problems: &[Timed]) -> String {
    let shares = problems
        .iter()
        .map(|timed| (timed.pick(constants), &timed.name));
    let mean = shares.clone().map(|(share, _)| share.ln()).sum::<f64>() / problems.len() as f64;
    let (worst, name) =
        (shares.min_by(|left, right| left.0.total_cmp(&right.0))).expect("neither half is empty");
    format!(
        "geometric mean {:.3}, worst {worst:.3} ({name})",
        mean.exp()
    )
}

fn as_source(mut constants: Constants) -> String {
    let mut fields = String::new();
    for (name, value) in constants.each() {
        writeln!(fields, "        {name}: {value:?},").expect("a string takes it");
    }
    format!(
        "//! The constants in use. The example `fit` of `tilefeed-benches` writes this file.

use super::Constants;

impl Constants {{
    /// Those by which plans are ranked.
    pub const FITTED: Self = Self {{
{fields}    }};
}}
"
    )
}
