//! The binary, as a user without the wheel meets it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};

const MACHINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../model/tests/cpu/small.yml");

/// Runs in `folder`, which is also all of the PATH.
fn kernroof(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernroof"));
    command.current_dir(folder).env("PATH", folder);
    command.args(arguments).output().unwrap()
}

fn folder_with_python(shell_code: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let python = folder.path().join("python3");
    fs::write(&python, format!("#!/bin/sh\n{shell_code}\n")).unwrap();
    fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

#[test]
fn loops_are_modelled_without_python() {
    let folder = tempfile::tempdir().unwrap();
    let copy = "double a[N], b[N]; for (int i = 0; i < N; ++i) b[i] = a[i];";
    fs::write(folder.path().join("copy.c"), copy).unwrap();
    let flags = [
        "model", "copy.c", "-p", "LC", "-m", MACHINE, "-D", "N", "9999999",
    ];
    let output = kernroof(folder.path(), &flags);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("L1-L2"));
}

#[test]
fn a_script_goes_to_python_with_its_arguments_or_the_error_names_the_fix() {
    let echo = folder_with_python(r#"[ "$1" = -c ] && exit; printf '%s|' "$@"; exit 7"#);
    let output = kernroof(echo.path(), &["analyze", "a b.py", "--", "-n"]);
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert_eq!(output.stdout, b"-m|kernroof|analyze|a b.py|--|-n|");

    let bare = folder_with_python("echo \"No module named 'kernroof'\" >&2; exit 1");
    let empty = tempfile::tempdir().unwrap();
    for (folder, cause) in [(bare, "No module named"), (empty, "cannot be started")] {
        let output = kernroof(folder.path(), &["bench", "suite.py"]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2));
        assert!(message.contains(cause) && message.contains("activate an environment"));
    }
}
