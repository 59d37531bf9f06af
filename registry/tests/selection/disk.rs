//! Saving a file: what others see meanwhile, and what a signal does.

use std::{fs, io};

use tilefeed::disk::WholeFile;

#[test]
fn nothing_shows_in_the_folder_until_the_file_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let contents = || -> Vec<_> {
        let entries = fs::read_dir(&folder).unwrap().flatten();
        (entries.map(|entry| fs::read_to_string(entry.path()).unwrap())).collect()
    };
    let file = WholeFile::new(&path).unwrap();
    for text in ["the first", "second"] {
        let before = contents();
        let fill = |draft: &mut dyn io::Write| {
            draft.write_all(text.as_bytes())?;
            draft.flush()?;
            assert_eq!(contents(), before);
            Ok(())
        };
        file.write(fill).unwrap();
        assert_eq!(contents(), [text]);
    }
    let taken = file.create(|draft| draft.write_all(b"third")).unwrap_err();
    assert_eq!(taken.kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(contents(), ["second"]);
}

#[test]
#[cfg(unix)]
fn a_signal_ends_the_process_only_after_an_uninterrupted_step() {
    use std::os::unix::process::ExitStatusExt;
    use std::{env, process::Command};

    const IS_CHILD: &str = "TILEFEED_TEST_IS_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        tilefeed::disk::uninterrupted(|| {
            let sent = Command::new("sh").args(["-c", "kill $PPID"]).status();
            assert!(sent.unwrap().success());
            std::thread::sleep(std::time::Duration::from_millis(100));
            println!("the step ended");
        });
        unreachable!("the signal was lost");
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--nocapture", "an_uninterrupted_step"]);
    let output = child.env(IS_CHILD, "1").output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGTERM));
    assert!(String::from_utf8_lossy(&output.stdout).contains("the step ended"));
}
