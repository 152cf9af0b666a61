//! Recognises unsupported text files, which would otherwise be read as a log with no OOM in it.

use std::sync::LazyLock;

use gpumem_core::model::{OomCause, ReasonKind};
use regex::Regex;

use super::{PASTE_AS_TEXT, RECORD_A_RUN, UnsupportedFormat, unsupported};
use crate::pattern::pattern;

const OPEN_THE_SOURCE: &str = "Open the file that it was made from. Of the exports, only `--to \
    recording` can be opened again";
const OPEN_THE_PICKLE: &str = "Open the pickle that torch.cuda.memory._dump_snapshot(path) writes";
const EXPORT_THE_TRACE: &str =
    "Open what the profiler's export_chrome_trace(path) writes with profile_memory=True";
const WATCH: &str = "`gpumem-tui watch --record gpus.rec` records the same figures, and `gpumem-tui \
    run -- PROGRAM` shows what the memory is for";
const TIMELINE: UnsupportedFormat = unsupported(
    "from torch.profiler's export_memory_timeline, which has no blocks",
    EXPORT_THE_TRACE,
);

/// Patterns for text that is never a log, even if it quotes an OOM or names a function after one.
const NEVER_LOGS: [(&str, UnsupportedFormat); 12] = [
    (
        r"^version\ https://git-lfs\.",
        unsupported("a Git LFS pointer, and not the file itself", "Fetch that with `git lfs pull`"),
    ),
    // This matches two of the columns. Other tools may add a few lines before them, or reorder
    // them.
    (
        r#"^(?:.*\n){0,3} .* (?: "time_ns": .* "total_pinned": | "total_pinned": .* "time_ns": )"#,
        unsupported("gpumem-tui's JSON Lines export", OPEN_THE_SOURCE),
    ),
    (
        r"(?i) ^(?:.*\n){0,5} .* (?: time_ns .* total_pinned | total_pinned .* time_ns )",
        unsupported("gpumem-tui's CSV export", OPEN_THE_SOURCE),
    ),
    (
        r#"^\{ [^\[]* "traceEvents": \s* \[ [^\]}]* \((?:Measured|Simulated)\)""#,
        unsupported("gpumem-tui's Perfetto export", OPEN_THE_SOURCE),
    ),
    (
        r"^\#\#\ GPU\ memory (?s:.*) by\ gpumem-tui",
        unsupported("gpumem-tui's Markdown report", OPEN_THE_SOURCE),
    ),
    // This matches only at the start: a program's log that includes our report also has the
    // program's own error.
    (
        r"^(?:--\ gpumem-tui\ --\s+)?
        (?:CAUSES) (?:\ \(inferred\))? :\ [A-Z0-9`]",
        unsupported("a report that gpumem-tui has printed", "Open the file that it was made from"),
    ),
    // These are the JSON outputs of explain, script and open, whatif, fit, compare, doctor, lesson
    // and watch.
    (
        r#"^\{ \s* (?:
            "cause": [^,]*, \s* "requested_bytes":
            | "command": [^{}]* "source": \s* "(?:measured|simulated)"
            | "conf": [^{}]* "fits":
            | "limit": [^,]*, \s* "limit_from":
            | "old": \s* \{ [^{}]* "figures":
            | "check": [^,]*, \s* "ok": [^,]*, \s* "found":
            | "name": [^{}]* "minutes": [^,]*, \s* "profile":
            | "time_ns": [^{}]* "gpus":
        )"#,
        unsupported(
            "what gpumem-tui prints with --json",
            "Open the file that it was made from, or make a recording with --record",
        ),
    ),
    (
        r#"^\{ \s* ["'] (?:segments|device_traces|allocator_settings) ["'] \s* :
        | ^\[ \s* \{ [^{}]* ["']total_size["'] [^{}]* ["']segment_type["']"#,
        unsupported("a snapshot as JSON or as printed text", OPEN_THE_PICKLE),
    ),
    (r"^\[ \s* \[ [-0-9\s,\[\]]* $", TIMELINE),
    (r"^<html> (?s:.{0,200}) <title>GPU\ Memory\ Timeline", TIMELINE),
    (
        r"^< (?s:.*) (?:let\ alloc_data\ = | MemoryViz\.js)",
        unsupported("a page of memory_viz that does not hold its snapshot", OPEN_THE_PICKLE),
    ),
    (
        r#"^\{ \s* "schema": [^\[]* "nodes": \s* \["#,
        unsupported("a PyTorch execution trace, which has no memory events", EXPORT_THE_TRACE),
    ),
];

/// An unsupported text format, recognised when `mark` matches somewhere and `each_line` matches
/// every line.
struct TextFormat {
    mark: &'static str,
    each_line: &'static str,
    kind: UnsupportedFormat,
}

/// A Markdown code fence, which often surrounds text copied from an issue or a chat.
const FENCE: &str = "```";
const ANY_LINE: &str = "";

/// Formats that are rejected only if they contain no OOM, because users paste errors into or after
/// them. Jobs also print some of them at start-up, and a log that continues after one is still a
/// log.
const PERHAPS_LOGS: [TextFormat; 9] = [
    TextFormat {
        mark: r"^(?:<\?xml [^>]* > \s*)? (?:<!DOCTYPE\ svg | <svg)",
        each_line: ANY_LINE,
        kind: unsupported("an SVG picture", PASTE_AS_TEXT),
    },
    TextFormat {
        mark: r"^(?i: <!doctype\ html | <html)",
        each_line: ANY_LINE,
        kind: unsupported(
            "a web page, with neither a snapshot of memory_viz nor an out-of-memory error in it",
            "If it came from a download, fetch the raw file and not the page that shows it",
        ),
    },
    TextFormat {
        mark: r"\|\ NVIDIA-SMI\ ",
        each_line: r"^[|+] | \d\d:\d\d:\d\d\ \d{4}$ | nvidia-smi | \$$",
        kind: unsupported("nvidia-smi's table", WATCH),
    },
    // This matches the CSV header, or else a row with units.
    TextFormat {
        mark: r#"(?im) ^.* (?: memory\.(?:used|free|total) | utilization\.gpu | used_(?:gpu_)?memory )
            (?: \ \[ | [,;"\t] | \s*\n )
            | \A(?: [^,\n]*,\  )* \d+\ MiB (?: , | \s*\n )"#,
        each_line: r"[,;\t] | ^\S+ (?: \ MiB | \ % | \ \[.*\] )? $",
        kind: unsupported("nvidia-smi's CSV", WATCH),
    },
    TextFormat {
        mark: r"^=+NVSMI\ LOG | <!DOCTYPE\ nvidia_smi_log | ^\#\ gpu\ +(?:pwr|pid|fb)\b",
        each_line: ANY_LINE,
        kind: unsupported("a report of nvidia-smi", WATCH),
    },
    TextFormat {
        mark: r"PyTorch\ CUDA\ memory\ summary",
        each_line: r"^\|",
        kind: unsupported(
            "the table of torch.cuda.memory_summary(), which has only totals",
            RECORD_A_RUN,
        ),
    },
    TextFormat {
        mark: r"^-[-\ ]+ \s* Name\ +Self\ CPU\ %",
        each_line: r"\ \  | ^Self\ ",
        kind: unsupported("the table of the profiler's key_averages()", EXPORT_THE_TRACE),
    },
    TextFormat {
        mark: r"^HloModule\ ",
        each_line: ANY_LINE,
        kind: unsupported(
            "an XLA module",
            "Of a dump, open a file that ends in -buffer-assignment.txt",
        ),
    },
    // This matches two frames joined by `;`, or one of the forms of a single-frame stack.
    TextFormat {
        mark: r"(?m) [^\s;];[^\s;]
            | ^(?: \S+:\d+\ \S+ | \w+::\w+ | cuMem\w+ | backward\ pass | no\ stack\ recorded )\ \d+\r?$",
        each_line: r"\S\ \d+$",
        kind: unsupported("a list of folded stacks, for a flame graph", OPEN_THE_SOURCE),
    },
];

/// Compiles a verbose-mode pattern, in which `CAUSES` matches the name of any cause or reason.
fn compiled(source: &str) -> Regex {
    let words = [&OomCause::ALL.map(OomCause::word), ReasonKind::WORDS].concat();
    let source = source.replace("CAUSES", &words.join("|"));
    pattern(&format!("(?x){source}"))
}

/// Recognises a format that is never a log. `start` is the beginning of the text, with leading
/// white space removed.
pub fn never_a_log(start: &str) -> Option<UnsupportedFormat> {
    static PATTERNS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| NEVER_LOGS.iter().map(|(pattern, _)| compiled(pattern)).collect());
    PATTERNS.iter().position(|pattern| pattern.is_match(start)).map(|index| NEVER_LOGS[index].1)
}

/// Recognises a format that should be rejected only if no OOM was found in it.
pub fn if_no_oom(start: &str) -> Option<UnsupportedFormat> {
    static PATTERNS: LazyLock<Vec<[Regex; 2]>> = LazyLock::new(|| {
        PERHAPS_LOGS.iter().map(|it| [compiled(it.mark), compiled(it.each_line)]).collect()
    });
    // The last line of `start` may be truncated.
    let whole_lines = start.rsplit_once('\n').map_or(start, |(whole, _)| whole);
    let is_content = |line: &&str| !line.is_empty() && !line.starts_with(FENCE);
    let lines = || whole_lines.lines().map(str::trim).filter(is_content);
    let applies = |[mark, each_line]: &[Regex; 2]| {
        mark.is_match(start) && lines().all(|line| each_line.is_match(line))
    };
    PATTERNS.iter().position(applies).map(|index| PERHAPS_LOGS[index].kind)
}
