//! Files are written whole or not at all, and a closed pipe ends quietly.

use std::{fs, io};

use crate::arrays::{Array, safetensors};
use crate::support::{BINARY, Folder, Outcome, assert_mentions};

/// Each term overflows f32 while their sum is zero, so the result really is wrong.
const WRONG: &str = "a.npy b.npy --verify";

fn overflowing() -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", Array::new(&[1, 2], &[1e30, -1e30]).npy("<f4"));
    folder.write("b.npy", Array::new(&[2, 1], &[1e30, 1e30]).npy("<f4"));
    folder
}

fn into_closed_pipe(folder: &Folder, line: &str) -> Outcome {
    let (_, writer) = io::pipe().unwrap();
    Outcome::of(
        folder
            .command(BINARY)
            .args(line.split_whitespace())
            .stdout(writer),
    )
}

#[test]
fn a_failed_run_leaves_an_existing_file_and_nothing_else() {
    let folder = overflowing();
    folder.write("c.npy", "precious");
    let failed = folder.run(&format!("{WRONG} -o c.npy"));
    assert_eq!(failed.status, Some(1));
    assert_mentions(
        &failed.stdout,
        &["FAILED", "1 of 1 elements are wrong", "not saved"],
    );
    folder
        .run("a.npy b.npy --dtype f16 -o c.npy")
        .refused(&["infinity"]);
    assert_eq!(folder.read("c.npy"), b"precious");
    assert_eq!(folder.names(), ["a.npy", "b.npy", "c.npy"]);
}

#[test]
#[cfg(unix)]
fn a_write_that_breaks_off_leaves_an_existing_file_and_nothing_else() {
    let folder = Folder::new();
    folder.write("c.npy", "precious");
    let script =
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" run --shape 64x64x16 --device sim -o c.npy";
    Outcome::of(folder.command("sh").args(["-c", script, BINARY])).refused(&["cannot write c.npy"]);
    assert_eq!(folder.read("c.npy"), b"precious");
    assert_eq!(folder.names(), ["c.npy"]);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_work() {
    let folder = Folder::new();
    fs::create_dir(folder.path("folder.npy")).unwrap();
    // Were the output checked late, the message would be about this size.
    let run = |output| folder.run(&format!("--shape 50000x50000x50000 -o {output}"));
    run("nowhere/c.npy").refused(&["nowhere/c.npy", "No such file"]);
    run("folder.npy").refused(&["folder.npy", "not a regular file"]);
    run("c.csv").refused(&["c.csv", ".npy or .safetensors"]);
}

#[test]
fn a_model_is_not_replaced_by_what_was_made_from_one_of_its_tensors() {
    let (folder, w) = (Folder::new(), Array::integers(&[4, 4], 1));
    let model = safetensors(&[("a", "F32", &w), ("b", "F32", &w)]);
    folder.write("m.safetensors", &model);
    folder
        .run("m.safetensors:a m.safetensors:b -o ./m.safetensors")
        .refused(&["other tensors"]);
    folder
        .tilefeed("pack m.safetensors:b -o m.safetensors")
        .refused(&["other tensors"]);
    assert_eq!(folder.read("m.safetensors"), model);
}

#[test]
#[cfg(unix)]
fn replacing_a_file_keeps_its_links_and_its_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    let mode = |name| {
        fs::metadata(folder.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    folder.write("private.npy", "old").write("ordinary", "");
    fs::set_permissions(folder.path("private.npy"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("private.npy", folder.path("link.npy")).unwrap();
    folder.run("--shape 8x8x8 -o link.npy").ok();
    folder.run("--shape 8x8x8 -o new.npy").ok();
    assert_eq!(folder.read("private.npy"), folder.read("new.npy"));
    assert_eq!(
        (mode("private.npy"), mode("new.npy")),
        (0o600, mode("ordinary"))
    );
}

#[test]
#[cfg(unix)]
fn a_process_that_dies_while_saving_leaves_no_draft() {
    let folder = Folder::new();
    folder.write("c.npy", "precious");
    folder
        .tilefeed("tune --device sim:webgpu --best 1 --shape 8x8x8 -o times.toml")
        .ok();
    let times = folder.read("times.toml");
    for line in [
        "run --shape 64x64x16 --device sim -o c.npy",
        "run --shape 64x64x16 --device sim -o new.npy",
        "tune --device sim:webgpu --best 1 --shape 16x16x16 -o times.toml",
    ] {
        // The limit's signal ends the process at its first write, with no chance to clean up.
        let script = format!("ulimit -c 0; ulimit -f 0; exec \"$0\" {line}");
        let killed = Outcome::of(folder.command("sh").args(["-c", &script, BINARY]));
        assert_eq!(killed.status, None, "{line}");
    }
    assert_eq!(folder.names(), ["c.npy", "times.toml"]);
    assert_eq!(folder.read("c.npy"), b"precious");
    assert_eq!(folder.read("times.toml"), times);
}

#[test]
#[cfg(unix)]
fn a_file_that_the_shell_has_opened_is_not_replaced() {
    let folder = Folder::new();
    for line in [
        "bench --csv /dev/stdout >> log",
        "bench --csv log >> log",
        "bench --plot log 2>> log",
        "bench --csv /dev/fd/3 3>> log",
        "tune -o log >> log",
    ] {
        folder.write("log", "precious\n");
        let script = format!("exec \"$0\" {line} --device sim --shape 8x8x8");
        let outcome = Outcome::of(folder.command("sh").args(["-c", &script, BINARY]));
        let log = String::from_utf8(folder.read("log")).unwrap();
        assert_eq!(outcome.status, Some(2), "{line}");
        assert!(log.starts_with("precious\n"), "{line}");
        assert_mentions(&(log + &outcome.stderr), &["own"]);
    }
}

#[test]
fn no_output_replaces_a_file_that_the_command_reads_or_another_output() {
    let folder = Folder::new();
    let files = [
        ("tilefeed.toml", "select.tuning = 'times.toml'"),
        ("times.toml", "tilefeed_tuning = 1\n[end]\n"),
        ("flag.toml", ""),
        ("environment.npy", "# mine"),
        ("shapes.csv", "m,n,k\n8,8,8\n"),
    ];
    for (name, text) in files {
        folder.write(name, text);
    }
    fs::hard_link(folder.path("shapes.csv"), folder.path("alias.csv")).unwrap();
    for (line, role) in [
        ("bench --config flag.toml --csv flag.toml", "config file"),
        ("bench --plot ./tilefeed.toml", "config file"),
        ("bench --csv times.toml", "tuning file"),
        ("bench --shapes shapes.csv --csv alias.csv", "shapes file"),
        ("bench --csv new --plot ./new", "another output"),
        ("inspect 8x8x8 --cubin times.toml", "tuning file"),
        ("tune --config flag.toml -o flag.toml", "config file"),
    ] {
        (folder.tilefeed(&format!("{line} --device sim"))).refused(&[role]);
    }
    let mut run = folder.command(BINARY);
    run.args("run --shape 8x8x8 --device sim -o environment.npy".split(' '));
    Outcome::of(run.env("TILEFEED_CONFIG", "environment.npy")).refused(&["config file"]);
    for (name, text) in files {
        assert_eq!(folder.read(name), text.as_bytes());
    }
}

#[test]
#[cfg(unix)]
fn a_link_to_a_file_that_is_yet_to_be_made_stays_a_link() {
    let folder = Folder::new();
    let link = |target, name| std::os::unix::fs::symlink(target, folder.path(name)).unwrap();
    fs::create_dir(folder.path("sub")).unwrap();
    link("sub/next.npy", "link.npy");
    link("../c.npy", "sub/next.npy");
    link("times.toml", "link.toml");
    link("loop.npy", "loop.npy");
    folder.run("--shape 8x8x8 -o link.npy").ok();
    folder
        .tilefeed("tune --device sim:webgpu --best 1 --shape 8x8x8 -o link.toml")
        .ok();
    (folder.run("--shape 8x8x8 -o loop.npy")).refused(&["loop.npy", "a loop"]);
    for name in ["link.npy", "sub/next.npy", "link.toml", "loop.npy"] {
        assert!(folder.path(name).is_symlink(), "{name}");
    }
    assert_eq!(Array::from_npy(&folder.read("c.npy")).1.shape, [8, 8]);
    assert!(folder.read("times.toml").ends_with(b"[end]\n"));
}

#[test]
#[cfg(unix)]
fn hard_links_stay_one_file_and_hide_no_operand() {
    let folder = Folder::new();
    folder.write("c.npy", "old");
    fs::hard_link(folder.path("c.npy"), folder.path("alias.npy")).unwrap();
    // The file grows, and then shrinks.
    for shape in ["32x32x8", "8x8x8"] {
        folder.run(&format!("--shape {shape} -o c.npy")).ok();
        folder.run(&format!("--shape {shape} -o plain.npy")).ok();
        assert_eq!(folder.read("alias.npy"), folder.read("plain.npy"));
    }
    (folder.run("c.npy c.npy -o alias.npy")).refused(&["alias.npy", "c.npy", "hard link"]);
    assert_eq!(folder.read("c.npy"), folder.read("plain.npy"));
}

#[test]
fn a_closed_pipe_ends_quietly_but_loses_no_file_and_hides_no_failure() {
    let folder = overflowing();
    for line in [
        "list",
        "list --json",
        "completions zsh",
        "run --help",
        "run --shape 8x8x8 --device sim -o c.npy",
    ] {
        let outcome = into_closed_pipe(&folder, line);
        assert_eq!(outcome.status, Some(0), "{line}");
        assert!(!outcome.stderr.contains("pipe"), "{}", outcome.stderr);
    }
    assert_eq!(Array::from_npy(&folder.read("c.npy")).1.shape, [8, 8]);
    assert_eq!(
        into_closed_pipe(&folder, &format!("run {WRONG} --device sim")).status,
        Some(1)
    );
}

#[test]
fn a_closed_pipe_does_not_cut_tuning_short() {
    let folder = Folder::new();
    let line = "tune --device sim:webgpu --best 1 --shape 8x8x8 --shape 16x16x16 -o times.toml";
    assert_eq!(into_closed_pipe(&folder, line).status, Some(0));
    let times = String::from_utf8(folder.read("times.toml")).unwrap();
    assert_mentions(&times, &["8x8x8", "16x16x16"]);
}
