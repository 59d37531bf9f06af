//! `tilefeed tune`. The simulator's times mean nothing, so no test depends on which plan wins.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::{BINARY, Folder, Outcome, assert_mentions};

const TUNE: &str = "tune --device sim:webgpu --best 2 -o times.toml";

fn explain(folder: &Folder, options: &str) -> Value {
    folder
        .tilefeed(&format!("explain --dtype f32 --json {options}"))
        .json()
}

fn folder_that_uses_the_times() -> Folder {
    let folder = Folder::new();
    folder.write("tilefeed.toml", "[select]\ntuning = 'times.toml'");
    folder
}

#[test]
fn the_winner_is_what_later_commands_choose_on_that_device_alone() {
    let folder = folder_that_uses_the_times();
    folder
        .tilefeed("explain 32x32x32")
        .refused(&["times.toml", "cannot be read"]);

    let tuned = folder
        .tilefeed(&format!("{TUNE} --shape 32x32x32 --json"))
        .json();
    let plans = tuned["results"][0]["plans"].as_array().unwrap();
    assert_eq!(plans.len(), 2);
    let explained = explain(&folder, "32x32x32 --device sim:webgpu");
    assert_eq!(
        (&explained["source"], &explained["plan"]),
        (&"tuned".into(), &plans[0]["plan"])
    );
    let ran =
        folder.tilefeed("run --shape 32x32x32 --dtype f32 --device sim:webgpu --verify --json");
    assert_eq!(ran.json()["plan"], plans[0]["plan"]);
    assert_eq!(
        explain(&folder, "32x32x32 --device sim:a100")["source"],
        "model"
    );

    let again = folder.tilefeed(&format!("{TUNE} --shape 32x32x32")).ok();
    assert_mentions(
        &again,
        &["0 timed now and 2 before", "the choice without tuning"],
    );
}

#[test]
fn times_are_kept_apart_for_each_scaling() {
    let folder = folder_that_uses_the_times();
    let format = "--device sim --dtype fp8 --scales";
    let line =
        format!("tune --best 2 --per-pair 0 -o times.toml --shape 32x32x256 {format} block --json");
    assert_eq!(
        folder.tilefeed(&line).json()["results"][0]["scales"],
        "block"
    );
    for (scales, source) in [("block", "tuned"), ("row", "model")] {
        let explained = folder.tilefeed(&format!("explain 32x32x256 {format} {scales} --json"));
        assert_eq!(explained.json()["source"], source);
    }
}

#[test]
fn a_run_that_is_killed_keeps_the_problems_that_it_had_finished() {
    let folder = folder_that_uses_the_times();
    let line = format!("{TUNE} --shape 32x32x32 --shape 512x512x512");
    let mut command = folder.command(BINARY);
    let command = command.args(line.split_whitespace()).stdout(Stdio::null());
    let mut run = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(run.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().starts_with("512x512x512")));
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(
        explain(&folder, "32x32x32 --device sim:webgpu")["source"],
        "tuned"
    );
    // It has left no lock behind that would hold up the next.
    folder.tilefeed(&format!("{TUNE} --shape 16x16x16")).ok();
}

#[test]
fn two_processes_keep_each_others_entries() {
    let folder = &folder_that_uses_the_times();
    let shapes = ["16x16x16", "32x32x32", "64x32x16"];
    std::thread::scope(|scope| {
        for shape in shapes {
            scope.spawn(move || folder.tilefeed(&format!("{TUNE} --shape {shape}")).ok());
        }
    });
    for shape in shapes {
        assert_eq!(
            explain(folder, &format!("{shape} --device sim:webgpu"))["source"],
            "tuned"
        );
    }
}

/// Only root can be two users. Anyone else plays both parts, under the same modes.
#[test]
#[cfg(unix)]
fn a_second_user_can_tune_a_shared_file() {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;

    const NOBODY: u32 = 65534;
    // The build folder may be closed to that user.
    let programs = Folder::new();
    let program = programs.path("tilefeed");
    let linked = fs::hard_link(BINARY, &program);
    (linked.or_else(|_| fs::copy(BINARY, &program).map(drop))).unwrap();
    let set_mode = |path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    set_mode(programs.path("."), 0o755);

    for (folder_mode, file_mode) in [
        (0o777, 0o644),
        (0o777, 0o666),
        (0o1777, 0o666),
        (0o555, 0o666),
    ] {
        let folder = Folder::new();
        folder.tilefeed(&format!("{TUNE} --shape 8x8x8")).ok();
        set_mode(folder.path("times.toml"), file_mode);
        set_mode(folder.path("."), folder_mode);
        let metadata = || fs::metadata(folder.path("times.toml")).unwrap();
        let owner = metadata().uid();

        let mut second = folder.command(&program);
        second.args(TUNE.split(' ')).args(["--shape", "16x16x16"]);
        if owner == 0 {
            second.uid(NOBODY).gid(NOBODY);
        }
        Outcome::of(&mut second).ok();
        set_mode(folder.path("."), 0o700);
        let times = String::from_utf8(folder.read("times.toml")).unwrap();
        assert_mentions(&times, &["8x8x8", "16x16x16"]);
        assert_eq!(folder.names(), ["times.toml"]);
        assert_eq!(metadata().mode() & 0o777, file_mode);
        assert!(file_mode == 0o644 || metadata().uid() == owner);
    }
}

#[test]
fn a_bar_is_explained_and_holds_until_the_problem_is_tuned_again() {
    let folder = folder_that_uses_the_times();
    let tune = |options| folder.tilefeed(&format!("{TUNE} --shape 8x8x8 {options}"));
    tune("").ok();
    let times = String::from_utf8(folder.read("times.toml")).unwrap();
    let wrong = "failure = 'a made-up fault', blame = 'both', stages";
    folder.write("times.toml", times.replacen("stages", wrong, 1));

    let explained = folder.tilefeed("explain 99x99x99 --dtype f32 --device sim:webgpu");
    assert_eq!(explained.status, Some(2));
    assert_mentions(
        &explained.stdout,
        &["is barred", "8x8x8 f32 rc (a made-up fault)"],
    );
    let barred = tune("");
    assert_eq!(barred.status, Some(1));
    assert_mentions(&barred.stderr, &["sync_strided is barred", "--again"]);
    tune("--again").ok();
    assert_eq!(
        explain(&folder, "8x8x8 --device sim:webgpu")["source"],
        "tuned"
    );
}

#[test]
fn what_cannot_be_tuned_or_saved_is_refused_before_any_timing() {
    let folder = Folder::new();
    folder.write("notes.toml", "mine = true\n");
    let refused = |options: &str, words| {
        let outcome = folder.tilefeed(&format!("tune --device sim:webgpu --json {options}"));
        assert!(!outcome.stderr.contains("verifying"), "{}", outcome.stderr);
        outcome.refused(words);
    };
    refused("--shape 8x8x8 -o notes.toml", &["not a tuning file"]);
    refused("--shape 8x8x8 -o absent/times.toml", &["absent/times.toml"]);
    refused("--shape 8x8x8 -o .", &["not a regular file"]);
    refused("--shape 0x8x8 -o times.toml", &["empty"]);
    refused("--shape 40000x40000x8 -o times.toml", &["limit"]);
    refused(
        "--shape 8x8x8 --strategy tma_partial -o times.toml",
        &["no TMA"],
    );
    assert_eq!(folder.names(), ["notes.toml"]);
    assert_eq!(folder.read("notes.toml"), b"mine = true\n");
}

#[test]
fn the_simulator_is_tuned_only_when_named() {
    // No engine but the H100's can run this, so `auto` gets that far unless there is such a card.
    let outcome = Folder::new()
        .tilefeed("tune --shape 64x64x64 --dtype f16 --engine wgmma --best 1 -o times.toml");
    match outcome.status {
        Some(0) => assert_mentions(&outcome.stdout, &["cuda:0"]),
        _ => outcome.refused(&["only with `--device sim`"]),
    }
}
