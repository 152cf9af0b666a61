//! Whose code a frame is, and so which frames of a stack are worth a person's attention.

use std::fmt;

use crate::model::{Frame, Language, Names, OriginId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// The user's own.
    Own,
    /// An installed package that decides what to allocate, such as a model's.
    Library,
    /// Tensor operations and layers, and Python's own library: they allocate what they are told.
    Framework,
    /// Dispatch, decorators and generated code, which say nothing about a block.
    Plumbing,
}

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
/// Python's own library, and PyTorch in a checkout of its source.
const FRAMEWORK_PATHS: [&str; 7] = [
    "/lib/python",
    "\\Lib\\",
    "<frozen",
    "/torch/nn/",
    "/torch/optim/",
    "/torch/autograd/",
    "/torch/_",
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
const NATIVE_PLUMBING: [&str; 7] = ["torch::", "c10::", "at::", "std::", "Py", "_Py", "__"];
/// The headers of the system and of CUDA, such as Thrust's.
const NATIVE_FRAMEWORK_PATHS: [&str; 4] = ["/usr/include/", "/include/c++/", "/thrust/", "/cub/"];
/// Inductor names a generated file `c` and 51 characters of a hash.
const GENERATED_NAME_LENGTH: usize = 52 + ".py".len();

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

fn is_generated(file: &str) -> bool {
    let name = file_name(file);
    let is_hash = || name.trim_end_matches(".py").bytes().all(|byte| byte.is_ascii_alphanumeric());
    file.starts_with("<eval_with_key>") || (name.len() == GENERATED_NAME_LENGTH && is_hash())
}

fn python_code(file: &str, function: &str) -> Code {
    let installed = INSTALLED.iter().find_map(|folder| file.rsplit_once(folder));
    let package = installed.and_then(|(_, rest)| rest.split(['/', '\\']).nth(1));
    let code = match package {
        _ if is_generated(file) => return Code::Plumbing,
        Some(package) if FRAMEWORKS.contains(&package) => Code::Framework,
        Some(_) => Code::Library,
        // PyTorch's profiler cuts the folder of packages off its paths.
        None if file.starts_with("torch/") => Code::Framework,
        None if FRAMEWORK_PATHS.iter().any(|path| file.contains(path)) => Code::Framework,
        None => return Code::Own,
    };
    if PASS_THROUGH.contains(&function) { Code::Plumbing } else { code }
}

fn native_code(file: &str, function: &str, line: u32) -> Code {
    // By whole words, so that `Mat::create` is not taken for a function of `at::`.
    let mut words = function.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    let is_plumbing = words.any(|word| NATIVE_PLUMBING.iter().any(|it| word.starts_with(it)));
    match line {
        _ if is_plumbing => Code::Plumbing,
        // Without a line, a function in a known file is still better than nothing.
        0 if file.starts_with('/') && !function.is_empty() => Code::Framework,
        0 => Code::Plumbing,
        _ if NATIVE_FRAMEWORK_PATHS.iter().any(|path| file.contains(path)) => Code::Framework,
        _ => Code::Library,
    }
}

impl Code {
    pub fn of(names: &Names, frame: &Frame) -> Self {
        let function = names.text(frame.function);
        match frame.language {
            Language::Python => python_code(names.text(frame.file), function),
            Language::Native => native_code(names.text(frame.file), function, frame.line),
        }
    }
}

/// A line of code. It holds text rather than symbols, so that two tracks can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub file: &'a str,
    pub line: u32,
    pub function: &'a str,
}

impl<'a> Place<'a> {
    pub fn of(names: &'a Names, frame: &Frame) -> Self {
        Self {
            file: names.text(frame.file),
            line: frame.line,
            function: names.text(frame.function),
        }
    }

    pub fn folder(&self) -> &'a str {
        &self.file[..self.file.len() - file_name(self.file).len()]
    }

    /// Without its function.
    pub fn brief(&self) -> String {
        format!("{}:{}", file_name(self.file), self.line)
    }

    /// A lambda or a comprehension.
    pub fn is_anonymous(&self) -> bool {
        self.function.starts_with('<') && self.function != "<module>"
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 if matches!(self.file, "" | "??") => f.write_str(self.function),
            0 => write!(f, "{} {}", file_name(self.file), self.function),
            line => write!(f, "{}:{line} {}", file_name(self.file), self.function),
        }
    }
}

/// A stack's frames, innermost first.
pub fn places(names: &Names, origin: OriginId) -> impl Iterator<Item = (Code, Place<'_>)> + Clone {
    names.frames(origin).map(|frame| (Code::of(names, frame), Place::of(names, frame)))
}

/// The autograd node that was running, where a stack has native frames: `AddmmBackward0`.
pub fn autograd_node(names: &Names, origin: OriginId) -> Option<&str> {
    let node = |frame: &Frame| {
        let (owner, _) = names.text(frame.function).split_once("::apply(")?;
        owner.strip_prefix("torch::autograd::")?.rsplit("::").next()
    };
    names.frames(origin).filter(|frame| frame.language == Language::Native).find_map(node)
}
