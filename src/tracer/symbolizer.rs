//! Turns addresses in a program's ELF files into functions, source files and lines.

use std::borrow::Cow;
use std::path::PathBuf;

use addr2line::Loader;
use cpp_demangle::{DemangleOptions, Symbol};
use gpumem_core::model::FastMap;
use gpumem_formats::TextFrame;

/// The frames of these libraries say nothing about a block. Some are hundreds of megabytes, which
/// would take a second to index.
const INTERNAL_FILES: [&str; 9] = [
    "libgpumem_inject.",
    "libcuda.",
    "libcudart.",
    "libcupti.",
    "libc.so",
    "libpthread.",
    "libstdc++.",
    "libpython",
    "ld-linux",
];
const INTERNAL_FOLDERS: [&str; 4] = ["/torch/lib/", "/jaxlib/", "/jax_plugins/", "/bin/python"];
/// These prefixes mark the functions of CUDA's runtime, which nvcc links into the program itself.
const RUNTIME_PREFIXES: [&str; 3] = ["libcudart_static_", "__cudart", "cudart::"];

fn is_internal(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    INTERNAL_FILES.iter().any(|start| name.starts_with(start))
        || INTERNAL_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// Matches `cudaMalloc`, but not a program's own `cuda_alloc`.
fn is_runtime(function: &str) -> bool {
    let is_api = |rest: &str| rest.starts_with(char::is_uppercase);
    function.strip_prefix("cuda").is_some_and(is_api)
        || RUNTIME_PREFIXES.iter().any(|prefix| function.starts_with(prefix))
}

/// Demangles a name and leaves out its parameters, which would take a whole row.
pub fn demangled(name: &str) -> Cow<'_, str> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let as_cpp = || Symbol::new(name).ok()?.demangle_with_options(&options).ok();
    // A plain name such as `f` would be read as a type.
    if !name.starts_with('_') {
        return name.into();
    }
    addr2line::demangle(name, addr2line::gimli::DW_LANG_Rust)
        .or_else(as_cpp)
        .map_or(name.into(), Cow::Owned)
}

/// Resolves native addresses to frames, and caches the debugging data of each file.
#[derive(Default)]
pub struct Symbolizer {
    /// The key is a file's path, and the value is `None` if the file cannot be read.
    files: FastMap<String, Option<Loader>>,
    /// This leads to the process's files, if it does not see the same ones as we do.
    pub root: Option<PathBuf>,
}

/// Returns several frames, innermost first, where functions were inlined, and none without
/// debugging data.
fn with_lines(file: &Loader, address: u64) -> Vec<TextFrame> {
    let mut frames = Vec::new();
    let Ok(mut found) = file.find_frames(address) else { return frames };
    while let Ok(Some(frame)) = found.next() {
        let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let function = function.as_deref().or_else(|| file.find_symbol(address));
        if let Some(place) = frame.location
            && let Some((file, line)) = place.file.zip(place.line)
        {
            let function = demangled(function.unwrap_or_default()).into();
            frames.push(TextFrame { function, file: file.into(), line: line.into() });
        }
    }
    frames
}

impl Symbolizer {
    /// Returns the frames at an address in a file, innermost first.
    pub fn frames_at(&mut self, path: &str, address: u64) -> Vec<TextFrame> {
        if is_internal(path) {
            return Vec::new();
        }
        let ours =
            || self.root.as_ref().map_or(path.into(), |it| it.join(path.trim_start_matches('/')));
        let file = self.files.entry(path.into()).or_insert_with(|| Loader::new(ours()).ok());
        let Some(file) = file else { return Vec::new() };
        let mut frames = with_lines(file, address);
        if frames.is_empty()
            && let Some(symbol) = file.find_symbol(address)
        {
            frames.push(TextFrame {
                function: demangled(symbol).into(),
                file: path.into(),
                line: 0,
            });
        }
        frames.retain(|frame| !is_runtime(&frame.function));
        frames
    }
}
