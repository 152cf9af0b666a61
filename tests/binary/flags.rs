//! Each command takes the flags that it heeds, and no others.

use crate::support::*;

const SANDBOX: &str = "--gpu --sim --seed --no-aslr --yes";
const PRINT: &str = "--json --color --ascii";
const SCREEN: &str = "--once --theme --force";
const RECORD: &str = "--record --record-limit";

const FLAGS: [&str; 15] = [
    "--gpu 0",
    "--sim t4",
    "--seed 2",
    "--no-aslr",
    "--yes",
    "--json",
    "--color always",
    "--ascii",
    "--once",
    "--theme light",
    "--force",
    "--record r.rec",
    "--record-limit 1MiB",
    "--interval 1s",
    "--whole",
];

/// The explorer has no name.
const COMMANDS: [(&str, &[&str]); 15] = [
    ("", &[SANDBOX, PRINT, SCREEN, RECORD, "--interval"]),
    ("script", &[SANDBOX, PRINT, RECORD, "--force"]),
    ("open", &[SANDBOX, PRINT, SCREEN, RECORD, "--interval --whole"]),
    ("lesson", &[SANDBOX, PRINT, SCREEN, RECORD, "--interval"]),
    ("watch", &[PRINT, SCREEN, RECORD, "--gpu --interval"]),
    ("run", &[PRINT, SCREEN, RECORD, "--sim --interval"]),
    ("explain", &[SANDBOX, PRINT, "--whole"]),
    ("whatif", &[SANDBOX, PRINT, "--whole"]),
    ("fit", &[SANDBOX, PRINT, SCREEN, RECORD]),
    ("compare", &[SANDBOX, PRINT, SCREEN, "--whole"]),
    ("export", &[SANDBOX, "--whole --force --ascii"]),
    ("doctor", &[PRINT, "--gpu"]),
    ("calibrate", &["--gpu --force --ascii"]),
    ("manual", &["--color --ascii"]),
    ("completions", &[]),
];

fn run(place: &Place, line: &str) -> Outcome {
    place.run(&line.split_whitespace().collect::<Vec<_>>())
}

fn place_with_files() -> Place {
    let place = Place::new();
    place.write("s.gpumem", "alloc a 1GiB\nalloc b 100GiB");
    std::fs::copy(fixture("torch/oom-fragmentation.pickle"), place.path("p")).unwrap();
    place
}

/// `--help` comes last, so that it is reached only if the flag is accepted, and nothing runs.
#[test]
fn every_command_takes_just_its_own_flags_on_either_side_of_its_name() {
    let place = Place::new();
    for (command, groups) in COMMANDS {
        let help = run(&place, &format!("{command} --help")).out;
        assert!(help.contains(&format!("Example: gpumem-tui {command}")), "{help}");
        for flag in FLAGS {
            let name = flag.split(' ').next().unwrap();
            let takes = groups.iter().flat_map(|group| group.split(' ')).any(|it| it == name);
            let is_listed = help.lines().any(|line| line.split_whitespace().next() == Some(name));
            assert_eq!(is_listed, takes, "{name} in\n{help}");
            for line in [format!("{command} {flag} --help"), format!("{flag} {command} --help")] {
                let Outcome { code, out, err } = run(&place, &line);
                if takes {
                    assert_eq!((code, &out), (Some(0), &help), "{line}: {err}");
                } else {
                    assert_eq!(code, Some(2), "{line}");
                    assert!(err.contains(&format!("{command}` does not take {name},")), "{err}");
                }
            }
        }
    }
}

#[test]
fn a_flag_that_a_mode_would_ignore_is_a_usage_error() {
    let place = place_with_files();
    for (line, flag) in [
        ("explain p", "--gpu 7"),
        ("explain p --json", "--color always"),
        ("whatif p", "--seed 2"),
        ("export p --to csv", "--yes"),
        ("export p --to csv", "--force"),
        ("compare p p", "--sim t4"),
        ("compare p p --markdown", "--force"),
        ("compare p p --fail-above 1%", "--theme light"),
        ("fit 4=p", "--record r{}.rec"),
        ("fit 4=p", "--no-aslr"),
        ("fit 4=p", "--force"),
        ("open p", "--record r.rec"),
        ("open p", "--follow"),
        ("open p --follow", "--whole"),
        ("open s.gpumem --sim t4", "--interval 1s"),
        ("script s.gpumem --gpu 0", "--seed 2"),
        ("script s.gpumem", "--force"),
        ("watch --once", "--interval 1s"),
        ("lesson", "--sim t4"),
        ("lesson pools", "--size 90x30"),
        ("lesson pools", "--step 2"),
        ("lesson pools --source", "--json"),
        ("lesson pools --svg slides", "--play"),
        ("manual --man", "--color always"),
    ] {
        let Outcome { code, out, err } = run(&place, &format!("{line} {flag}"));
        let [command, flag] = [line, flag].map(|words| words.split(' ').next().unwrap());
        assert_eq!((code, out.as_str()), (Some(2), ""), "{line} {flag}");
        assert!(err.contains(&format!("`{command}` would ignore {flag} ")), "{line}: {err}");
    }
    assert!(run(&place, "run --plain --sim t4 true").err.contains("ignore --sim without --dry"));
    assert!(run(&place, "fit --gpu 0 -- true {}").err.contains("ignore --gpu with PROGRAM"));
    assert!(run(&place, "--sim t4 --record r.rec").err.contains("would ignore --record"));
    assert!(!std::path::Path::new(&place.path("r.rec")).exists());
}

#[test]
fn on_a_terminal_open_records_only_a_script_and_else_touches_no_file() {
    let place = place_with_files();
    place.write("old.rec", "kept");
    for name in ["new.rec", "old.rec"] {
        let mut screen = place.terminal(&["open", "p", "--record", name, "--force"]);
        assert_eq!(screen.shows("would ignore --record").ends(), 2);
    }
    assert!(!std::path::Path::new(&place.path("new.rec")).exists());
    assert_eq!(place.read("old.rec"), "kept");

    let _screen = place.terminal(&["open", "s.gpumem", "--sim", "t4", "--record", "new.rec"]);
    eventually("a recording", || place.run(&["explain", "new.rec"]).code == Some(0));
}

#[test]
fn a_flag_does_the_same_before_and_after_the_commands_name() {
    let place = place_with_files();
    for (line, flag) in [
        ("explain p", "--json"),
        ("explain p", "--ascii"),
        ("explain p", "--color=always"),
        ("explain s.gpumem", "--sim t4"),
        ("export s.gpumem --to csv", "--seed 2"),
        ("script s.gpumem", "--sim t4"),
        ("script s.gpumem --json", "--no-aslr"),
        ("manual fit", "--color always"),
        ("export é --to csv", "--ascii"),
    ] {
        let [without, before, after] =
            [line.into(), format!("{flag} {line}"), format!("{line} {flag}")].map(|line| {
                let Outcome { code, out, err } = run(&place, &line);
                (code, out, err)
            });
        assert_eq!(before, after, "{line} {flag}");
        assert!(after.0 == without.0 && after != without, "{line} {flag}");
    }
    // A value is not taken for a command, and the last of two values counts.
    assert_eq!(run(&place, "--record script --sim t4 script s.gpumem").code, Some(0));
    assert!(run(&place, "--sim h200 script s.gpumem --sim t4").out.contains("T4"));
}

#[test]
fn output_is_ascii_unless_the_locale_is_utf8() {
    for (locale, is_ascii) in [("C", true), ("en_GB.UTF-8", false), ("C.utf8", false)] {
        let place = Place::new().with("LC_ALL", locale);
        assert_eq!(place.run(&["explain", "é"]).err.is_ascii(), is_ascii, "{locale}");
    }
}
