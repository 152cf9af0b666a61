//! Whose code a Python frame is.

use super::place::{Code, Place, file_name};

const INSTALLED: [&str; 2] = ["site-packages", "dist-packages"];
const FRAMEWORKS: [&str; 13] = [
    "torch",
    "triton",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "equinox",
    "haiku",
    "cupy",
    "cuda",
    "numpy",
    "tensorflow",
    "keras",
];
/// Python's own library, and frameworks in a checkout, a Bazel tree or a `pip install --target`.
const FRAMEWORK_PATHS: [&str; 15] = [
    "/lib/python",
    "\\Lib\\",
    "<frozen",
    "/torch/nn/",
    "/torch/optim/",
    "/torch/autograd/",
    "/torch/_",
    "/torch/cuda/",
    "/torch/functional.py",
    "/torch/utils/_",
    "/jax/_src/",
    "/optax/_src/",
    "/flax/linen/",
    "/flax/nnx/",
    "/cupy/_",
];
const PASS_THROUGH: [&str; 14] = [
    "_call_impl",
    "_wrapped_call_impl",
    "wrapper",
    "wrapped",
    "wrapped_func",
    "inner",
    "_fn",
    "decorate_context",
    "decorate_autocast",
    "_use_grad",
    "maybe_fallback",
    "__torch_function__",
    "<lambda>",
    "<genexpr>",
];
/// Inductor names a generated file `c` and 51 characters of a hash.
const GENERATED_NAME_LENGTH: usize = 52 + ".py".len();
const TEMPORARY_FOLDERS: [&str; 4] = ["/tmp/", "/var/tmp/", "/dev/shm/", "\\Local\\Temp\\"];
/// Words that show a name in a temporary folder to be a library's choice, as `tempfile`'s are.
const GENERATED_WORDS: [&str; 4] = ["tmp", "cache", "generated", "torchinductor"];

fn has_generated_name(file: &str) -> bool {
    let name = file_name(file);
    let is_hash = || name.trim_end_matches(".py").bytes().all(|byte| byte.is_ascii_alphanumeric());
    file.starts_with("<eval_with_key>") || (name.len() == GENERATED_NAME_LENGTH && is_hash())
}

fn code_by_path(Place { file, function, .. }: Place) -> Code {
    let installed = INSTALLED.iter().find_map(|folder| file.rsplit_once(folder));
    let package = installed.and_then(|(_, rest)| rest.split(['/', '\\']).nth(1));
    let code = match package {
        _ if has_generated_name(file) => return Code::Plumbing,
        Some(package) if FRAMEWORKS.contains(&package) => Code::Framework,
        Some(_) => Code::Library,
        // PyTorch's profiler cuts the folder of packages off its paths.
        None if file.starts_with("torch/") => Code::Framework,
        None if FRAMEWORK_PATHS.iter().any(|path| file.contains(path)) => Code::Framework,
        None => return Code::Own,
    };
    if PASS_THROUGH.contains(&function) { Code::Plumbing } else { code }
}

/// The entry of a temporary folder that holds the file, or is the file.
fn temporary_entry(file: &str) -> Option<&str> {
    let inside = TEMPORARY_FOLDERS.iter().find_map(|folder| match folder.starts_with('/') {
        true => file.strip_prefix(folder),
        false => Some(file.split_once(folder)?.1),
    })?;
    inside.split(['/', '\\']).next()
}

/// Programs and notebook cells lie in temporary folders too, but they are entered at their top
/// level or from the user's own code. Generated code is entered by the library that wrote it.
fn is_generated<'a>(entry: &str, stack: impl Iterator<Item = Place<'a>>) -> bool {
    let stack: Vec<_> = stack.collect();
    let outermost = stack.iter().rposition(|place| temporary_entry(place.file) == Some(entry));
    let Some([entered, caller, ..]) = outermost.map(|index| &stack[index..]) else { return false };
    let is_top_level = entered.function == "<module>" || entered.function.starts_with("<cell");
    // A console script such as bin/pytest has no ending, and says nothing of where the program is.
    let is_program_elsewhere = |place: &Place| {
        place.file.ends_with(".py")
            && temporary_entry(place.file).is_none()
            && code_by_path(*place) == Code::Own
    };
    !is_top_level
        && code_by_path(*caller) != Code::Own
        && (GENERATED_WORDS.iter().any(|word| entry.contains(word))
            || stack.iter().any(is_program_elsewhere))
}

/// `stack` has the Python frames of the stack that `place` is in, innermost first.
pub fn code<'a>(place: Place, stack: impl Iterator<Item = Place<'a>>) -> Code {
    match code_by_path(place) {
        Code::Own if temporary_entry(place.file).is_some_and(|it| is_generated(it, stack)) => {
            Code::Plumbing
        }
        code => code,
    }
}
