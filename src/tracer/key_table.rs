//! Stores the stacks, frames and names that one process has defined in its ring.

use gpumem_core::model::{FastMap, Language};
use gpumem_formats::TextFrame;
use gpumem_protocol::environment::OWN_CODE;
use gpumem_protocol::record::{Definition, op};

use super::symbolizer::{Symbolizer, demangled};

/// Beyond this many, the modules of dead models are dropped. A program can make a model each step.
const MOST_MODULES: usize = 200_000;

/// A stack frame as the injected library reported it. A native one is symbolized only when a stack
/// needs it.
enum FrameDefinition {
    Python(TextFrame),
    Native { file: String, address: u64 },
}

/// The path of a `torch.nn.Module` within its model.
struct ModulePath {
    path: String,
    /// This many models had been freed before the module was named.
    deaths: u64,
}

/// Resolves the numeric keys that a traced process sends to the stacks, frames and names that they
/// stand for.
#[derive(Default)]
pub struct KeyTable {
    frame_definitions: FastMap<u64, FrameDefinition>,
    stacks: FastMap<u64, Box<[u64]>>,
    names: FastMap<u64, String>,
    modules: FastMap<u64, ModulePath>,
    /// This has the titles of notebooks' cells, which replace the names that IPython gives their files.
    pub cell_titles: FastMap<String, String>,
    pub symbols: Symbolizer,
}

fn text_of(words: &[u64]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').into()
}

/// `N5torch8autograd9generated11MmBackward0E` becomes `MmBackward0`. Other names stay as they are.
fn without_namespaces(name: String) -> String {
    if !name.starts_with("N5torch") {
        return name;
    }
    let mangled = format!("_Z{name}");
    let whole = demangled(&mangled);
    // A function written in C++ is the parameter of a template.
    whole.trim_end_matches([' ', '>']).rsplit([':', '<']).next().unwrap_or_default().into()
}

impl KeyTable {
    /// In a dry run, every PyTorch operation passes through a function of the hook.
    fn is_the_hooks(&self, frame: &u64) -> bool {
        let definition = self.frame_definitions.get(frame);
        matches!(definition, Some(FrameDefinition::Python(it)) if it.file.starts_with(OWN_CODE))
    }

    pub fn define(&mut self, Definition { op, key, number, body }: Definition) {
        match op {
            op::STACK => {
                let frames = body.iter().copied().filter(|frame| !self.is_the_hooks(frame));
                self.stacks.insert(key, frames.collect());
            }
            op::PYTHON_FRAME => {
                let text = text_of(body);
                let (function, file) = text.split_once('\0').unwrap_or((&text, ""));
                let file = self.cell_titles.get(file).map_or(file, String::as_str).into();
                let function = function.into();
                self.frame_definitions.insert(
                    key,
                    FrameDefinition::Python(TextFrame { function, file, line: number as i64 }),
                );
            }
            op::NATIVE_FRAME => {
                self.frame_definitions
                    .insert(key, FrameDefinition::Native { file: text_of(body), address: number });
            }
            op::NAME => {
                self.names.insert(key, without_namespaces(text_of(body)));
            }
            op::MODULE => {
                if self.modules.len() > MOST_MODULES && !self.modules.contains_key(&key) {
                    self.modules.retain(|_, module| module.deaths == number);
                }
                self.modules.insert(key, ModulePath { path: text_of(body), deaths: number });
            }
            _ => {}
        }
    }

    /// Returns an empty string for an unknown key.
    pub fn name(&self, key: u64) -> &str {
        self.names.get(&key).map_or("", String::as_str)
    }

    /// Returns an empty string for an unknown key.
    pub fn module(&self, key: u64) -> &str {
        self.modules.get(&key).map_or("", |module| &module.path)
    }

    pub fn is_python(&self, stack: u64) -> bool {
        let innermost = self.stacks.get(&stack).and_then(|frames| frames.first());
        matches!(
            innermost.and_then(|key| self.frame_definitions.get(key)),
            Some(FrameDefinition::Python(_))
        )
    }

    /// Returns a stack's frames, innermost first.
    pub fn frames(&mut self, stack: u64) -> Vec<(Language, TextFrame)> {
        let mut frames = Vec::new();
        for key in self.stacks.get(&stack).into_iter().flatten() {
            match self.frame_definitions.get(key) {
                Some(FrameDefinition::Python(frame)) => {
                    frames.push((Language::Python, frame.clone()))
                }
                Some(FrameDefinition::Native { file, address }) => {
                    let found = self.symbols.frames_at(file, *address);
                    frames.extend(found.into_iter().map(|frame| (Language::Native, frame)));
                }
                None => {}
            }
        }
        frames
    }
}
