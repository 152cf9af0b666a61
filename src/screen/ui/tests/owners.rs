//! The panels agree with each other and with `explain`, in figures and in colours.

use std::collections::HashSet;

use gpumem_analysis::query::OwnerBand;
use gpumem_core::model::{Bytes, ProcessEnd, ProcessExit, Role};
use gpumem_core::store::History;
use gpumem_formats::testing::fixture_history;

use crate::app::AppMessage;
use crate::app::AppMode;
use crate::testing::{TRUE_COLOUR, drawn, explorer, opened, press, press_in, screen_text, text_of};
use crate::ui::paint::{FillKind, Shade, hue, text_hue};
use crate::ui::*;

/// The bands whose colour some cell of the panel with this title has. It ends at a blank row.
fn bands_in(app: &App, title: &str) -> HashSet<usize> {
    let (buffer, _) = drawn(app, &TRUE_COLOUR, 108, 90);
    let screen = text_of(&buffer);
    let rows = screen.lines().zip(buffer.content.chunks(108));
    let panel = rows
        .skip_while(|(line, _)| !line.starts_with(&format!(" {title}")))
        .skip(if title == "Timeline" { 3 } else { 1 });
    let cells = panel.take_while(|(line, _)| !line.is_empty()).flat_map(|(_, cells)| cells);
    let colours: HashSet<_> =
        cells.filter(|cell| "█━".contains(cell.symbol())).map(|cell| cell.fg).collect();
    let is_seen = |&band: &OwnerBand| {
        let stuff = FillKind::Band(band);
        let hues = [hue(stuff.into()), hue(stuff.shaded(Shade::Alternate)), text_hue(stuff)];
        hues.into_iter().any(|hue| colours.contains(&TRUE_COLOUR.colour(hue)))
    };
    OwnerBand::all().filter(is_seen).map(OwnerBand::index).collect()
}

#[test]
fn one_key_regroups_every_panel() {
    let panels = [
        ("1", "Why it failed"),
        ("1", "Timeline"),
        ("1", "Alive"),
        ("1", "Map"),
        ("2", "Committed memory"),
        ("4", "Device"),
        ("4", "Blocks and idle"),
        ("3", "Lifetimes"),
        ("4", "Pools"),
        ("6", "Map"),
        ("7", "Alive"),
    ];
    let activation = OwnerBand::of_role(Role::Activation).index();
    let mut app = opened(fixture_history("traces/llama-batch-21.rec.gz"));
    for (view, title) in panels {
        press_in(&mut app, view);
        assert!(bands_in(&app, title).contains(&activation), "{title} in {view}");
    }
    // By pool there are two owners: PyTorch's cache, and what is in no pool.
    press_in(&mut app, "gg");
    for (view, title) in panels {
        press_in(&mut app, view);
        let bands = bands_in(&app, title);
        assert!(!bands.is_empty() && bands.iter().all(|&band| band < 2), "{title}: {bands:?}");
    }
}

#[test]
fn without_colour_each_owner_has_a_glyph_of_its_own() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc weights 30GiB; alloc cache 30GiB\n");
    for (ascii, patterns) in [(false, ["███", "▓▓▓"]), (true, ["###", "@@@"])] {
        let theme = Theme { depth: ColourDepth::None, light: false, ascii };
        let screen = text_of(&drawn(&explorer.app, &theme, 80, 24).0);
        let bar = screen.lines().find(|line| line.contains(" weights ")).unwrap();
        assert!(patterns.iter().all(|pattern| bar.contains(pattern)), "{screen}");
        assert_eq!(screen.is_ascii(), ascii);
    }
}

#[test]
fn every_stuff_has_a_colour_and_patterns_of_its_own() {
    let stuffs: Vec<_> = super::pictures::all_stuffs().collect();
    for is_ascii in [false, true] {
        let patterns: HashSet<_> = stuffs.iter().map(|stuff| stuff.pattern(is_ascii)).collect();
        assert_eq!(patterns.len(), stuffs.len());
    }
    for depth in [ColourDepth::True, ColourDepth::Palette, ColourDepth::Sixteen] {
        for light in [false, true] {
            let theme = Theme { depth, light, ascii: false };
            let look = |&stuff: &FillKind| theme.cell(crate::ui::paint::ChartCell::solid(stuff));
            assert_eq!(
                stuffs.iter().map(look).collect::<HashSet<_>>().len(),
                stuffs.len(),
                "{theme:?}"
            );
        }
    }
}

#[test]
fn the_timeline_shows_as_much_used_under_any_grouping() {
    let mut app = opened(fixture_history("traces/train.rec.gz"));
    let idle_cells = |app: &App| -> Vec<Vec<bool>> {
        let screen = screen_text(app, 110, 24);
        screen
            .lines()
            .skip(2)
            .map(|line| line.chars().take(80).map(|c| c == '▒').collect())
            .take(10)
            .collect()
    };
    press_in(&mut app, "3");
    let by_role = idle_cells(&app);
    assert!(by_role.concat().contains(&true));
    press_in(&mut app, "gg");
    assert_eq!(idle_cells(&app), by_role);
}

#[test]
fn the_gauge_and_the_verdict_give_the_same_parts() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc weights 60GiB; pool t kind=torch; alloc b 30GiB pool=t\n");
    for view in ["1", "6"] {
        press(&mut explorer, view);
        let screen = screen_text(&explorer.app, 100, 40);
        assert!(screen.contains(" 60.0 GiB ") && screen.contains("context 526.8 MiB"), "{screen}");
        assert!(!screen.contains("elsewhere"), "{screen}");
    }
}

fn without_spaces(text: &str) -> String {
    text.replace([' ', '\n', '│'], "")
}

fn assert_why_is_the_report(history: History) {
    let report = gpumem_analysis::diagnose::report(&history);
    let mut app = opened(history);
    press_in(&mut app, "6");
    let screen = screen_text(&app, 140, 120);
    let mut texts = vec![report.verdict.summary.clone()];
    texts.extend(report.evidence().map(String::from));
    texts.extend(report.verdict.advice.iter().chain(&report.notes).cloned());
    texts.extend(report.findings.iter().map(|finding| finding.summary.clone()));
    let rows = report.tables.iter().flat_map(|table| &table.rows);
    texts.extend(rows.map(|it| format!("{}{}{}", Bytes::or_unknown(it.size), it.label, it.remark)));
    texts.extend(report.figures.sentence());
    for text in texts {
        assert!(without_spaces(&screen).contains(&without_spaces(&text)), "{text}\n{screen}");
    }
}

#[test]
fn why_says_all_that_explain_does() {
    for name in [
        "traces/llama-15b.rec.gz",
        "traces/two-ranks-one-card.rec.gz",
        "traces/flax-leak.rec.gz",
        "torch/oom-fragmentation.pickle",
        "jax/buffer-assignment.txt",
        "logs/jax011-oversized.log",
    ] {
        assert_why_is_the_report(fixture_history(name));
    }
}

#[test]
fn why_does_not_call_a_crash_inside_xla_healthy() {
    let whole = fixture_history("traces/flax-leak.rec.gz");
    let is_oom = |record: &gpumem_core::model::Record| {
        use gpumem_core::model::{Change, Event, RecordEntry};
        matches!(record.entry, RecordEntry::Event(Event { change: Change::Oom(_), .. }))
    };
    let mut history = History::default();
    history.extend(whole.records().filter(|record| !is_oom(record)));
    for track in &mut history.tracks {
        track.info.ended =
            Some(ProcessEnd::Exited(ProcessExit::Signal { number: 6, dumped_core: false }));
    }
    let mut app = opened(history);
    press_in(&mut app, "6");
    let screen = screen_text(&app, 100, 40);
    assert!(screen.contains("Why: undetermined") && screen.contains("crashed"), "{screen}");
}

/// NVML's figures are of other instants than the allocations, and must not be mixed with them.
#[test]
fn other_processes_do_not_swing_with_the_programs_own_allocations() {
    let mut app = opened(fixture_history("traces/train.rec.gz"));
    press_in(&mut app, "^");
    assert!(screen_text(&app, 200, 30).contains("other processes 6.46 GiB"));
}

#[test]
fn a_live_screen_ends_up_as_the_opened_recording_does() {
    let history = fixture_history("traces/llama-batch-21.rec.gz");
    let mut live = App::new(AppMode::Follow);
    live.update(AppMessage::Act(crate::app::UserAction::View(crate::app::View::Why)));
    let records: Vec<_> = history.records().collect();
    for batch in records.chunks(97) {
        live.update(AppMessage::Records(batch.to_vec()));
    }
    let mut recorded = opened(history);
    press_in(&mut live, "!");
    for view in ["6", "7"] {
        let screens = [&mut live, &mut recorded].map(|app| {
            press_in(app, view);
            // A live timeline goes by the clock, and a file's by event.
            let screen = screen_text(app, 120, 60);
            let page = screen.lines().skip(1).take_while(|line| !line.starts_with(" Timeline"));
            page.collect::<Vec<_>>().join("\n")
        });
        assert_eq!(screens[0], screens[1]);
    }
}

#[test]
fn a_rank_is_named_with_its_host_on_the_screen_and_in_the_report() {
    let mut history = fixture_history("traces/two-ranks-one-card.rec.gz");
    let failed = gpumem_analysis::diagnose::main_track(&history).unwrap();
    history.tracks[failed].info.rank = Some(1);
    history.tracks[failed].info.host = Some("node7".into());
    let mut app = opened(history);
    press_in(&mut app, "6");
    let screen = screen_text(&app, 160, 60);
    assert!(screen.lines().next().unwrap().contains("python 1386, rank 1 on node7"), "{screen}");
    assert!(screen.contains("Alive at the failure in python 1386, rank 1 on node7"), "{screen}");
}
