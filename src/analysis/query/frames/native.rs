//! Classifies native stack frames. A line number does not prove that a frame is the program's,
//! since interpreters and C libraries ship debug information too, so the rest of the stack decides.

use super::location::{CodeKind, SourceLocation};

const FRAMEWORK_NAMESPACES: [&str; 5] = ["torch::", "c10::", "at::", "std::", "__"];
/// Path fragments of system and CUDA headers, such as Thrust's.
const HEADERS: [&str; 4] = ["/usr/include/", "/include/c++/", "/thrust/", "/cub/"];
/// Folders in glibc's and GCC's sources that hold the code which runs before `main` or a thread's
/// function.
const RUNTIME_TREES: [&str; 5] = ["csu", "nptl", "sysdeps", "libstdc++-v3", "libgomp"];
/// Process and thread entry points, for unwinders that give no folder.
const ENTRY_POINTS: [&str; 3] = ["_start", "start_thread", "execute_native_thread_routine"];
/// The top-level folders of CPython's source tree.
const INTERPRETER_TREES: [&str; 5] = ["Include", "Modules", "Objects", "Programs", "Python"];
/// The prefix of nvcc's intermediate file names.
const NVCC_TEMPORARY: &str = "tmpxft_";

/// The facts about a whole stack that are needed to classify any native frame in it.
#[derive(Clone, Copy)]
pub struct NativeStack {
    /// Whether Python frames or an autograd node already identify the allocation site, as they do
    /// when no native frames are recorded.
    has_better_site: bool,
    /// Whether the stack has Python frames or calls to CPython's C API.
    is_in_interpreter: bool,
}

/// Strips a C++ signature of its return type, template arguments and parameters, which may name
/// other namespaces than the function's own.
fn qualified_name(function: &str) -> String {
    let mut depth = 0_usize;
    let mut name = String::new();
    for c in function.trim_end_matches(" const").chars() {
        match c {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 && !name.contains("operator") && !name.contains('{') => name.clear(),
            _ if depth == 0 => name.push(c),
            _ => {}
        }
    }
    name
}

/// Returns whether a function belongs to CPython's C API: true for `PyObject_Call` and
/// `_Py_Dealloc`, false for `Pyramid::build`.
fn is_python_api(function: &str) -> bool {
    let rest = function.trim_start_matches('_').strip_prefix("Py");
    rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase() || c == '_'))
}

fn lies_in(file: &str, trees: &[&str]) -> bool {
    file.split(['/', '\\']).any(|folder| trees.contains(&folder))
}

impl NativeStack {
    /// Examines a stack, given as `(is_native, location)` pairs.
    pub fn of<'a>(stack: impl Iterator<Item = (bool, SourceLocation<'a>)>) -> Self {
        let mut context = Self { has_better_site: false, is_in_interpreter: false };
        for (is_native, SourceLocation { function, .. }) in stack {
            context.has_better_site |=
                !is_native || function.starts_with("torch::autograd::Engine::");
            context.is_in_interpreter |= !is_native || is_python_api(function);
        }
        context
    }

    fn is_plumbing(self, SourceLocation { file, function, .. }: SourceLocation) -> bool {
        let is_c = file.ends_with(".c") || file.ends_with(".h");
        let is_interpreter = self.is_in_interpreter
            && (is_c && lies_in(file, &INTERPRETER_TREES) || function.starts_with("ffi_call"));
        let is_runtime = lies_in(file, &RUNTIME_TREES) || ENTRY_POINTS.contains(&function);
        let is_nvcc = file.contains(NVCC_TEMPORARY);
        if is_interpreter || is_runtime || is_nvcc || is_python_api(function) {
            return true;
        }
        let name = qualified_name(function);
        FRAMEWORK_NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
    }

    pub fn classify(self, place: SourceLocation) -> CodeKind {
        let SourceLocation { file, function, line } = place;
        match line {
            // Without a line, a function in a known file is still better than nothing.
            0 if !file.starts_with('/') || function.is_empty() => CodeKind::Plumbing,
            _ if self.is_plumbing(place) => CodeKind::Plumbing,
            0 => CodeKind::Framework,
            _ if self.has_better_site => CodeKind::Framework,
            _ if HEADERS.iter().any(|path| file.contains(path)) => CodeKind::Framework,
            _ => CodeKind::Library,
        }
    }
}
