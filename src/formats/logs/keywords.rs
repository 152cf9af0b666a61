//! Keywords that mark the parts of a long log that may describe an OOM.

use std::sync::LazyLock;

use regex::{Regex, bytes};

use crate::pattern::{byte_pattern, pattern};

/// Case-insensitive fragments of OOM messages, which are rare in healthy logs. Each message matches
/// several, since a prefix on a wrapped line may break one.
const KEYWORDS: &str = r"
    t of memory | out of mem | out of [a-z]+ mem | outofmem | amount of gpu | out of gpu
    | outofdevice | allocation of size
    | out_of_me | out-of-mem | t of resource
    | resource_exhausted | exhaustederror | [ot] alloc | not allocate | not be alloc
    | memoryalloc | alloc_fail
    | allocation_fail | alloc(?:ation)? fail | allocation on device | cuda (?:host )?[cm]?alloc
    | bad.alloc | bfc_alloc | memoryerror | enough [a-z ]{0,16}memory | insuff?icient | tal capac
    | memory limit | size exceeded | limit exceeded | hardware limit | maximum allowed | buffer size:
    | available memory | free memory on | pinned memory | shared memory | too much shared | /dev/shm
    | </torch_ | more system mem | than is avail | low on memory | memory on (?:the )?node
    | memory exhaust | oom.?kill | oom when | killed | sigkill | exit ?code:? (?:-9|137) | 0:125
    | core dumped | dst tensor | invalid argument | cache is needed | stored in kv | for (?:the )?kv
    | cache blocks | pool is full | fraction-static | dispatched on | or the disk | paging file
    | error 1455 | preemptively | failed to reserve | reduce memory use | rematerializ | base limit
    | hbm usage | not possible | exceed memory | skipping tactic | assert triggered | \] assertion
    | internal assert | cudacachingalloc";

fn alternatives() -> String {
    KEYWORDS.split(" | ").map(str::trim).collect::<Vec<_>>().join("|")
}

/// Matches the keywords in raw log text. Lower-case "oom" needs word boundaries, since many words
/// contain it.
pub static IN_RAW_TEXT: LazyLock<bytes::Regex> =
    LazyLock::new(|| byte_pattern(&format!(r"(?i-u){}|\boom\b|(?-i:OOM)", alternatives())));

/// Matches the keywords in normalized text, and also the traceback and BFC dump lines that continue
/// an error report.
pub static IN_NORMALIZED_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let signs = alternatives().replace(" ?", "").replace(' ', "");
    pattern(&format!(r#"{signs}|file"|(?:inuse|free)at[0-9]"#))
});
