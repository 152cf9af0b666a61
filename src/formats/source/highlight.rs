//! Splits source lines into keywords, strings and the like, with syntect's grammars. The screen's
//! theme chooses their colours.

use std::sync::LazyLock;

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use crate::progress::LoadProgress;

/// The grammars backtrack, so a longer line, such as one of data, is left plain.
const LONGEST_LINE: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_nonewlines);
/// The first scope here that a token has decides its kind.
static KINDS: LazyLock<Vec<(Scope, TokenKind)>> = LazyLock::new(|| {
    let named = [
        ("comment", TokenKind::Comment),
        ("string", TokenKind::String),
        ("constant", TokenKind::Constant),
        ("entity.name", TokenKind::Definition),
        ("keyword.operator", TokenKind::Plain),
        ("keyword", TokenKind::Keyword),
        ("storage", TokenKind::Keyword),
    ];
    named.into_iter().filter_map(|(name, kind)| Some((Scope::new(name).ok()?, kind))).collect()
});

/// What a piece of source text is, as far as its colour goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Plain,
    Keyword,
    String,
    Constant,
    Comment,
    /// The name of a function or a class, where it is defined.
    Definition,
}

/// A piece of one source line.
pub type SourceToken = (TokenKind, String);

fn tokens_of(
    line: &str,
    parser: &mut ParseState,
    scopes: &mut ScopeStack,
) -> Option<Vec<SourceToken>> {
    (line.len() <= LONGEST_LINE).then_some(())?;
    let changes = parser.parse_line(line, &SYNTAXES).ok()?;
    let mut tokens = Vec::<SourceToken>::new();
    for (range, change) in ScopeRangeIterator::new(&changes, line) {
        scopes.apply(change).ok()?;
        let is_open = |scope: Scope| scopes.as_slice().iter().any(|&open| scope.is_prefix_of(open));
        let kind = KINDS.iter().find(|it| is_open(it.0)).map_or(TokenKind::Plain, |it| it.1);
        match (tokens.last_mut(), line.get(range)?) {
            (_, "") => {}
            (Some((last, text)), piece) if *last == kind => text.push_str(piece),
            (_, piece) => tokens.push((kind, piece.into())),
        }
    }
    Some(tokens)
}

/// Returns the tokens of each line. It stops early once `progress` is cancelled.
pub fn highlight(path: &str, lines: &[String], progress: &LoadProgress) -> Vec<Vec<SourceToken>> {
    let extension = match path.rsplit('.').next().unwrap_or_default() {
        "py" | "pyx" => "py",
        "rs" => "rs",
        _ => "cpp",
    };
    let syntax = SYNTAXES.find_syntax_by_extension(extension);
    let mut parser = ParseState::new(syntax.unwrap_or_else(|| SYNTAXES.find_syntax_plain_text()));
    let mut scopes = ScopeStack::new();
    let tokens = |line: &String| {
        tokens_of(line, &mut parser, &mut scopes)
            .unwrap_or_else(|| vec![(TokenKind::Plain, line.clone())])
    };
    lines.iter().take_while(|_| !progress.is_cancelled()).map(tokens).collect()
}
