//! Advice on random failing scripts, held against running them again with each setting.

use std::collections::BTreeSet;

use gpumem_core::store::History;
use gpumem_formats::script::{ScriptScope, parse_script, with_implied};
use gpumem_sandbox::testing::simulator;

use crate::diagnose::report;
use crate::whatif;

const SCRIPTS: u64 = 120;
const USUAL: [&str; 6] = [
    "",
    "expandable_segments:True",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:16",
    "max_split_size_mb:128",
    "max_split_size_mb:512",
];

/// They lean towards allocating, so they fail in the end. Some use a second stream, memory outside
/// the cache, and `trim`.
fn random_commands(random: &mut fastrand::Rng) -> Vec<String> {
    let is_mixed = random.bool();
    let mut live = Vec::new();
    let mut commands = Vec::new();
    for number in 0..400 {
        let size = 2_f64.powf(20.0 + 11.0 * random.f64()) as u64;
        let place = match random.u8(..100) {
            55.. if !live.is_empty() => {
                commands.push(format!("free a{}", live.swap_remove(random.usize(..live.len()))));
                continue;
            }
            0..2 if is_mixed => {
                commands.push("trim t".into());
                continue;
            }
            2..8 if is_mixed => "",
            8..18 if is_mixed => "pool=t stream=s",
            _ => "pool=t",
        };
        commands.push(format!("alloc a{number} {size} {place}"));
        live.push(number);
    }
    commands
}

/// Up to the first failure. It also gives how many of the commands are left then.
fn run(conf: &str, commands: &[String]) -> (History, Option<usize>) {
    let option = if conf.is_empty() { String::new() } else { format!("conf={conf}") };
    let script =
        format!("limit device 8GiB; stream s; pool t kind=torch {option}; {}", commands.join("; "));
    let lines = with_implied(parse_script(&script, &mut ScriptScope::default()).unwrap(), false);
    let mut session = simulator("h100");
    let failed = lines.iter().position(|line| {
        session.run(line, false).unwrap();
        session.track().first_failure().is_some()
    });
    (session.history().clone(), failed.map(|failed| lines.len() - failed - 1))
}

/// As a reader would take them from the advice.
fn advised(history: &History) -> BTreeSet<&'static str> {
    let advice = report(history).verdict.advice.join(" ");
    let is_named = |conf: &&str| match *conf {
        "" => advice.contains("Unset PYTORCH") || advice.contains("the default settings"),
        conf => advice.contains(&format!("{conf} ")),
    };
    USUAL.into_iter().filter(is_named).collect()
}

#[test]
fn the_settings_that_are_advised_are_those_that_get_past_the_failure() {
    let mut cured = 0;
    for seed in 0..SCRIPTS {
        let mut random = fastrand::Rng::with_seed(seed);
        let own = if random.bool() { "" } else { USUAL[random.usize(..USUAL.len())] };
        let mut commands = random_commands(&mut random);
        let (history, Some(left)) = run(own, &commands) else { continue };
        commands.truncate(commands.len() - left);
        let works = |conf: &&str| *conf != own && run(conf, &commands).1.is_none();
        let working: BTreeSet<_> = USUAL.into_iter().filter(works).collect();
        assert_eq!(advised(&history), working, "seed {seed}");

        let line = whatif::answer(&history, 0, &Default::default()).unwrap().line_to_paste;
        let first = report(&history).verdict.advice.remove(0);
        let assignment = line.as_deref().and_then(|line| line.split(' ').nth(1));
        assert_eq!(assignment.is_some(), !working.is_empty(), "seed {seed}");
        assert!(assignment.is_none_or(|it| first.contains(it)), "seed {seed}: {line:?}, {first}");
        cured += usize::from(!working.is_empty());
    }
    assert!((30..100).contains(&cured), "both outcomes must be tried, but {cured} were cured");
}

#[test]
fn a_track_with_evicted_events_is_replayed_round_its_peak_and_says_so() {
    use gpumem_core::model::{Change, Event, Record, RecordEntry, Time};
    let whole = gpumem_formats::testing::fixture_history("traces/evaluation.rec.gz");
    let is_failure = |record: &Record| matches!(&record.entry, RecordEntry::Event(event) if matches!(event.change, Change::Oom(_)));
    let mut records: Vec<_> = whole.records().filter(|record| !is_failure(record)).collect();
    let idle = Event { time: Time(0), change: Change::PoolGone(Default::default()) };
    records.extend(vec![Record { track: 0, entry: RecordEntry::Event(idle) }; 5000]);
    let history = gpumem_core::testing::history_of(records, 1000);
    let answer = crate::whatif::answer(&history, 0, &Default::default()).unwrap();
    let peak = crate::query::figures(&whole).peak_requested.unwrap();
    assert!(answer.variants.iter().filter(|it| it.fits).all(|it| it.peak_committed >= peak));
    assert!(answer.caveats.iter().any(|it| it.contains("round the peak")), "{:?}", answer.caveats);
}
