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
