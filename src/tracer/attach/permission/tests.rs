use super::AccessFacts;

#[test]
fn the_rule_that_forbids_ptrace_is_named() {
    let user = || Some("ada".to_owned());
    let none = AccessFacts::default;
    let cases = [
        (
            AccessFacts { other_user: user(), yama_scope: Some(1), ..none() },
            "belongs to ada; attach",
        ),
        (AccessFacts { other_user: user(), are_we_root: true, ..none() }, "lacks CAP_SYS_PTRACE"),
        (AccessFacts { yama_scope: Some(1), have_we_seccomp: true, ..none() }, "ptrace_scope is 1"),
        (AccessFacts { yama_scope: Some(2), ..none() }, "ptrace_scope is 2"),
        (AccessFacts { yama_scope: Some(3), has_capability: true, ..none() }, "ptrace_scope is 3"),
        (AccessFacts { is_privileged: true, yama_scope: Some(1), ..none() }, "non-dumpable"),
        (AccessFacts { yama_scope: Some(0), have_we_seccomp: true, ..none() }, "seccomp"),
        (AccessFacts { yama_scope: Some(2), has_capability: true, ..none() }, "AppArmor"),
    ];
    for (facts, words) in cases {
        let reason = facts.reason().to_string();
        assert!(reason.contains(words), "{reason}");
    }
}
