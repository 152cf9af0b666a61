use gpumem_core::model::Bytes;
use proptest::prelude::*;

use super::*;

fn texts(script: &str) -> Vec<String> {
    with_implied(parse_script(script, &mut ScriptScope::default()).unwrap(), false)
        .into_iter()
        .map(|line| line.text)
        .collect()
}

fn mistake(script: &str) -> String {
    parse_script(script, &mut ScriptScope::default()).unwrap_err().to_string()
}

#[test]
fn loops_count_from_one_and_nest() {
    let lines = texts("repeat 2 j\n repeat 2 # inner\n  alloc   a$j.$i $iMiB\n end\nend");
    assert_eq!(
        lines[2..],
        ["alloc a1.1 1MiB", "alloc a1.2 2MiB", "alloc a2.1 1MiB", "alloc a2.2 2MiB"]
    );
}

#[test]
fn init_is_implied_for_each_run_that_lacks_it() {
    assert_eq!(
        texts("sync; restart; limit address 4GiB; init"),
        ["init", "context", "sync", "restart", "limit address 4GiB", "init"]
    );
}

#[test]
fn mistakes_name_the_line_and_suggest() {
    assert_eq!(mistake("\nallco a 1"), "2: `allco` is not a command; did you mean `alloc`?");
    assert_eq!(
        mistake("alloc weights 1\nfree wieghts"),
        "2: `wieghts` was never defined; did you mean `weights`?"
    );
    assert!(mistake("pool p\nfree p").contains("`destroy`"));
    assert!(mistake("alloc a 1\nfree a\nfree a").starts_with("3: `a` was already freed"));
    assert!(mistake("alloc a 1,5GiB").contains("not a size"));
    assert!(mistake("alloc 1GiB").contains("not a name"));
    assert!(mistake("pool p kep=all").contains("did you mean `keep`"));
    assert!(mistake("repeat 3\nsync").contains("no `end`"));
    assert!(mistake("repeat 99999999999\nend").contains("at most"));
    assert!(mistake("alloc a 1; restart; free a").contains("never defined"));
}

#[test]
fn a_wrong_comparison_lists_every_spelling() {
    assert_eq!(
        mistake("expect used => 1"),
        "1: `=>` is not a comparison; there are = == != < <= > >= ~"
    );
}

#[test]
fn sizes_take_units_shares_and_a_space() {
    let size = |text| match parse_line(text, 0).unwrap().command {
        Command::Alloc { size, .. } => size.of(Bytes::mib(1000)),
        other => panic!("{other:?}"),
    };
    assert_eq!(size("alloc a 1.5G"), Bytes::mib(1536));
    assert_eq!(size("alloc a 2 MiB"), Bytes::mib(2));
    assert_eq!(size("alloc a 30%"), Bytes::mib(300));
}

#[test]
fn completion_offers_live_names_of_the_right_class() {
    let mut scope = ScriptScope::default();
    parse_script("pool p; alloc pa 1; alloc pb 1; free pb", &mut scope).unwrap();
    assert_eq!(complete("free p", &scope), ["pa"]);
    assert_eq!(complete("alloc x 1 pool=", &scope), ["pool=default", "pool=p"]);
    assert_eq!(complete("un", &scope), ["unmap", "unpin"]);
}

proptest! {
    #![proptest_config(gpumem_core::testing::seeded(2000))]

    #[test]
    fn any_text_parses_back_or_names_one_of_its_lines(
        text in concat!(
            "((alloc|pool|free|repeat|end|limit|expect|busy|copy|a|\\$i|1|9e99|-1|%|é",
            "|kind=torch|conf=\\[|max=|\\+) ?\n?){0,12}",
        )
    ) {
        match parse_script(&text, &mut ScriptScope::default()) {
            Ok(lines) => {
                for line in lines {
                    prop_assert_eq!(parse_line(&line.text, line.number).unwrap(), line);
                }
            }
            Err(mistake) => prop_assert!((1..=text.lines().count()).contains(&mistake.line)),
        }
    }
}
