use super::*;

#[test]
fn only_files_of_code_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let text_of = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        source_text(&folder.path().join(name))
    };
    assert_eq!(text_of("train.py", b"\xef\xbb\xbfx = 1\n").as_deref(), Some("x = 1\n"));
    assert_eq!(text_of("id_rsa", b"secret"), None);
    assert_eq!(text_of("notes.txt", b"secret"), None);
    std::fs::create_dir(folder.path().join("package.py")).unwrap();
    assert_eq!(source_text(&folder.path().join("package.py")), None);
}

const PROGRAM: &str = "import torch\n\ndef step():\n    return torch.ones(3)\n";

/// A query for a file of another machine, and a folder with one file.
fn moved(recorded: &str, name: &str, text: &str) -> (SourceQuery, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
    let frames = vec![("step".into(), 4)];
    (SourceQuery { path: recorded.into(), frames, ..SourceQuery::default() }, folder)
}

fn verdict(query: &SourceQuery, folder: &tempfile::TempDir) -> String {
    match query.find(&[folder.path().into()]) {
        SourceLookup::Found { proof, .. } => format!("{proof:?}"),
        SourceLookup::Changed(_) => "Changed".into(),
        SourceLookup::Missing => "Missing".into(),
    }
}

#[test]
fn a_moved_file_is_shown_only_with_the_recorded_checksum() {
    let edited = PROGRAM.replace('3', "4");
    let from_windows = format!("\u{feff}{}", PROGRAM.replace('\n', "\r\n"));
    for (text, recorded, expected) in [
        (PROGRAM, Some(checksum(PROGRAM)), "Checksum"),
        (&from_windows, Some(checksum(PROGRAM)), "Checksum"),
        (&edited, Some(checksum(PROGRAM)), "Changed"),
        (PROGRAM, None, "Changed"),
    ] {
        let (query, folder) = moved("/gone/project/lib/net.py", "lib/net.py", text);
        assert_eq!(verdict(&SourceQuery { checksum: Some(recorded), ..query }, &folder), expected);
    }
}

#[test]
fn with_no_checksum_the_frames_must_fit_the_file() {
    let (query, folder) = moved(r"C:\project\net.py", "net.py", PROGRAM);
    assert_eq!(verdict(&query, &folder), "Unchecked");
    let older = SourceQuery { run_ended: Some(std::time::UNIX_EPOCH), ..query };
    assert_eq!(verdict(&older, &folder), "Newer");
    for text in [PROGRAM.replace("step", "other"), format!("\n\n{PROGRAM}"), "x = 1".into()] {
        let (query, folder) = moved("/gone/net.py", "net.py", &text);
        assert_eq!(verdict(&query, &folder), "Changed", "{text}");
    }
}

#[test]
fn a_file_of_a_package_is_sought_with_the_packages_name() {
    let recorded = "/gone/lib/site-packages/timm/utils.py";
    for (name, expected) in [("timm/utils.py", "Unchecked"), ("utils.py", "Missing")] {
        let (query, folder) = moved(recorded, name, PROGRAM);
        assert_eq!(verdict(&query, &folder), expected);
    }
}

#[test]
fn python_and_cuda_are_highlighted_across_lines_and_lose_no_text() {
    for (path, text, kind) in [
        ("a.py", "def f():\n    x = f\"\"\"é\n    for\"\"\"", TokenKind::String),
        ("a.cu", "__global__ void f() { /* é\n    for */", TokenKind::Comment),
        ("a.cu", "void f() {\n    for (;;) {}", TokenKind::Keyword),
    ] {
        let lines: Vec<String> = text.lines().map(Into::into).collect();
        let tokens = highlight(path, &lines, &crate::LoadProgress::default());
        let joined = |line: &Vec<SourceToken>| String::from_iter(line.iter().map(|it| &*it.1));
        assert_eq!(Vec::from_iter(tokens.iter().map(joined)), lines);
        let token = tokens.last().unwrap().iter().find(|it| it.1.contains("for"));
        assert_eq!(token.unwrap().0, kind, "{text}");
    }
}
