//! What a recording knows about the source files that its stacks name.

/// A source file as it was while the program ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordedSource {
    /// The path as the stack frames give it.
    pub path: String,
    /// This is `None` if the file changed after the program had started, so that it is not known
    /// which version ran.
    pub checksum: Option<u64>,
    /// The text is stored only if the user asks, and only with the first track that names the file.
    pub text: Option<String>,
    /// These are the Python lines that assign to a plain variable, in order, each with a number that
    /// stands for the variable's name. They tell when a function drops a tensor.
    pub assignments: Vec<(u32, u32)>,
}
