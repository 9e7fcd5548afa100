use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::*;

const TIMES: Kind = Kind {
    name: "a list of times",
    recognises: |contents| contents.head().starts_with("times"),
};

fn output(path: &Path) -> Result<Output, Refusal> {
    Files::default().output("--out", path, TIMES)
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_replaced_file_keeps_its_links_and_permissions_and_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    symlink("file", &link).unwrap();
    output(&link).unwrap().write("times 1").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();

    output(&link).unwrap().write("times 2").unwrap();

    assert_eq!(text(&file), "times 2");
    let mode = fs::metadata(&file).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o640);
    assert!(link.is_symlink());
    assert_eq!(count(folder.path()), 2);
}

#[test]
fn a_file_of_another_kind_stays_even_if_it_appears_during_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    let early = output(&file).unwrap();
    fs::write(&file, "thesis").unwrap();
    assert!(matches!(early.write("times"), Err(Refusal::Foreign { .. })));
    assert!(matches!(output(&file), Err(Refusal::Foreign { .. })));
    assert_eq!(text(&file), "thesis");

    fs::write(&file, "").unwrap();
    early.write("times").unwrap();
    assert_eq!(text(&file), "times");
}

#[test]
fn an_input_or_another_output_is_refused_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("input"), "times").unwrap();
    fs::hard_link(at("input"), at("hard")).unwrap();
    symlink(".", at("here")).unwrap();
    let mut files = Files::default().reading("the input", Some(&at("input")));
    files.output("--first", &at("new"), TIMES).unwrap();
    for name in ["hard", "here/input", "here/new"] {
        let refusal = files.output("--second", &at(name), TIMES);
        assert!(matches!(refusal, Err(Refusal::Taken { .. })), "{name}");
    }
    for _ in 0..2 {
        files
            .output("--void", Path::new("/dev/null"), TIMES)
            .unwrap();
    }
    for name in ["absent/file", "here", "folder/", "input/file"] {
        let refusal = output(&at(name));
        assert!(matches!(refusal, Err(Refusal::Unwritable { .. })), "{name}");
    }
}

#[test]
fn a_run_without_results_fills_only_an_empty_place() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    let write = |bytes| output(&file).unwrap().write_without_result(bytes).unwrap();
    assert_eq!(write("times: none"), None);
    assert!(write("times: none again").is_some());
    assert_eq!(text(&file), "times: none");
}

#[test]
fn a_descriptor_is_added_to_between_the_writes_of_its_owner() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = File::create(&path).unwrap();
    log.write_all(b"before ").unwrap();
    let output = output(Path::new(&format!("/dev/fd/{}", log.as_raw_fd()))).unwrap();
    output.write("times").unwrap();
    log.write_all(b" after").unwrap();
    assert_eq!(text(&path), "before times after");
}

#[test]
fn the_first_part_replaces_a_file_and_the_others_follow_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    fs::write(&file, "times of an earlier run").unwrap();
    let output = output(&file).unwrap();
    for (part, expected) in [("times", "times"), (" 1", "times 1")] {
        output.add(part.as_bytes()).unwrap();
        assert_eq!(text(&file), expected);
    }
}

#[test]
fn only_the_scratch_files_of_processes_that_have_ended_are_cleared() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    let dead = scratch::prefix_of(child.id());
    let make = |name: &str, days: u64| {
        let path = folder.path().join(name);
        let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        File::create(&path).unwrap().set_modified(then).unwrap();
        path
    };
    let kept = [
        make(&scratch::scratch_prefix(), 0),
        make(".kernroof-unfinished-elsewhere-1-a", 0),
        make(".kernroof-settings", 9),
    ];
    make(&dead, 0);
    make(".kernroof-unfinished-elsewhere-1-b", 2);
    fs::create_dir_all(folder.path().join(dead + "build/deep")).unwrap();

    output(&folder.path().join("file")).unwrap();

    assert!(kept.iter().all(|path| path.exists()));
    assert_eq!(count(folder.path()), kept.len());
}
