#[test]
fn a_command_is_its_program_and_script_and_nothing_secret() {
    let short =
        |words: &[&str]| super::short_command(&Vec::from_iter(words.iter().map(Into::into)));
    let train = ["/opt/env/bin/python3", "-u", "src/train.py", "--token", "secret"];
    assert_eq!(short(&train).unwrap(), "python3 train.py");
    assert_eq!(short(&["python", "-m", "vllm", "serve"]).unwrap(), "python -m vllm");
    assert_eq!(short(&["./server -m secret"]).unwrap(), "server");
    assert_eq!(short(&[]), None);
}
