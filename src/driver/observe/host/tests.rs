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

#[test]
fn a_jupyter_kernel_is_named_by_its_notebook_or_else_its_id() {
    let list = |words: &[&str]| Vec::from_iter(words.iter().map(Into::into));
    let title = |words: &[&str], set: &[&str]| super::kernel_title(&list(words), || list(set));
    let kernel = ["python", "-m", "ipykernel_launcher", "-f", "/run/kernel-3f2a9c1e-77aa.json"];
    assert_eq!(title(&kernel, &["JPY_SESSION_NAME=/w/eval.ipynb"]).unwrap(), "kernel eval.ipynb");
    assert_eq!(title(&kernel, &["HOME=/w"]).unwrap(), "kernel 3f2a9c1e");
    assert_eq!(title(&["python", "train.py"], &["JPY_SESSION_NAME=/w/eval.ipynb"]), None);
}
