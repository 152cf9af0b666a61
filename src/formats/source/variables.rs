//! Finds where a Python file assigns and reads its plain variables, from its words and indentation.
//! A word in a string or a comment counts too, which only makes a variable seem to be read later.

use std::sync::LazyLock;

use foldhash::HashSet;
use gpumem_core::model::VariableMention;
use regex::Regex;

/// This matches `x = `, `x: T = ` and `x, y = `. A keyword argument on a line of its own ends with a
/// comma.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*\(?(\w+(?:\s*,\s*\*?\w+)*)\)?(?:\s*:[^=]+)?\s*=[^=](?:.*[^,\s])?\s*$")
        .expect("it is valid")
});

/// By convention nothing reads this variable, though comprehensions name it.
const THROWAWAY: &str = "_";

/// This matches the variables of a `for` statement.
static LOOP_TARGETS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*for\s([\w\s,()]+?)\sin\s").expect("it is valid"));

/// A `for`, `while` or `def` statement whose body is being read.
struct OpenBlock {
    indent: usize,
    is_loop: bool,
    /// The index of its first mention.
    first: usize,
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Returns the variables that a line's statements assign to.
fn targets(code: &str) -> impl Iterator<Item = &str> {
    let found = |it| ASSIGNMENT.captures(it).or_else(|| LOOP_TARGETS.captures(it));
    let statements = code.split(';').filter_map(move |it| Some(found(it)?.get(1)?.as_str()));
    statements.flat_map(words)
}

/// Lists the assignments, and with `with_reads` every other mention of the names that they assign.
pub fn variables(text: &str, with_reads: bool) -> Vec<VariableMention> {
    let assigned: HashSet<_> = text.lines().filter(|_| with_reads).flat_map(targets).collect();
    let mut mentions: Vec<VariableMention> = Vec::new();
    let mut open: Vec<OpenBlock> = Vec::new();
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, it)| !matches!(it.trim().chars().next(), None | Some('#')));
    // The empty line after the last closes every block.
    for (line, code) in lines.chain([(text.lines().count() as u32 + 1, "")]) {
        let indent = code.len() - code.trim_start().len();
        while let Some(block) = open.pop_if(|block| block.indent >= indent) {
            let inside = mentions[block.first..].iter_mut().filter(|_| block.is_loop);
            inside.for_each(|mention| mention.reach = line - 1);
        }
        let keyword = words(code).find(|&word| word != "async");
        if let Some(keyword @ ("for" | "while" | "def")) = keyword {
            open.push(OpenBlock { indent, is_loop: keyword != "def", first: mentions.len() });
        }
        let is_in_function =
            open.iter().any(|block| !block.is_loop) || words(code).any(|it| it == "lambda");
        let mut unmatched: Vec<_> = targets(code).collect();
        for word in words(code) {
            let target = unmatched.iter().position(|&it| it == word).map(|it| unmatched.remove(it));
            if target.is_some() || (assigned.contains(word) && word != THROWAWAY) {
                let (name, is_assignment) = (VariableMention::key(word), target.is_some());
                mentions.push(VariableMention {
                    line,
                    name,
                    reach: line,
                    is_assignment,
                    is_in_function,
                });
            }
        }
    }
    mentions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Describes each mention of `name` as its line, `=` if it assigns, its reach and `f` in a function.
    fn mentions_of(name: &str, text: &str, with_reads: bool) -> Vec<String> {
        let describe = |it: &VariableMention| {
            let mark = |is_so, mark| if is_so { mark } else { "" };
            let (sign, place) = (mark(it.is_assignment, "="), mark(it.is_in_function, "f"));
            format!("{}{sign} {}{place}", it.line, it.reach)
        };
        let all = variables(text, with_reads);
        all.iter().filter(|it| it.name == VariableMention::key(name)).map(describe).collect()
    }

    #[test]
    fn a_read_in_a_loop_can_run_again_until_the_outermost_loop_ends() {
        let text =
            "x, y = f()\nfor i in a:\n    while b:\n        g(x)\n\n    # x\n    h()\nx = x + 1\n";
        assert_eq!(mentions_of("x", text, true), ["1= 1", "4 7", "8= 8", "8 8"]);
        assert_eq!(mentions_of("x", text, false), ["1= 1", "8= 8"]);
    }

    #[test]
    fn reads_in_functions_and_lambdas_are_marked() {
        let text = "x: T = 1\nasync def f():\n    return x\ng = lambda: x\nprint(x)";
        assert_eq!(mentions_of("x", text, true), ["1= 1", "3 3f", "4 4f", "5 5"]);
    }

    #[test]
    fn a_loop_assigns_its_variables() {
        assert_eq!(mentions_of("x", "for i, (x, y) in z:\n    f(x)", true), ["1= 2", "2 2"]);
    }

    #[test]
    fn a_comparison_or_a_keyword_argument_assigns_nothing() {
        assert_eq!(mentions_of("x", "x == 1\nf(\n    x=2,\n)\n", true), [""; 0]);
    }
}
