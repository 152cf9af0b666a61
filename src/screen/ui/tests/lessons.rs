use gpumem_core::model::Bytes;
use gpumem_core::testing::fixture;
use gpumem_sandbox::lessons::{COURSE, StepPhase, built_in};

use crate::app::{AppMode, HeadlessApp};
use crate::testing::{TRUE_COLOUR, drawn, explorer, press, screen_text, show};
use crate::ui::*;

fn playing(text: &str, step: usize) -> HeadlessApp {
    explorer(|app| app.lesson.open_with(text, step))
}

#[test]
fn no_lesson_is_cut_off_or_stands_still_at_80_by_24() {
    for (name, text) in COURSE {
        let mut explorer = playing(text, 0);
        let mut last = Vec::new();
        loop {
            let app = &explorer.app;
            let player = app.lesson.player().unwrap();
            let screen = screen_text(app, 80, 24);
            let (_, rows) = lesson::slide_text(app, player, 78, 22);
            let is_whole = !screen.contains("(unknown)") && !screen.contains("did not do");
            assert!(rows <= 10 && is_whole, "{name}:\n{screen}");
            let opening = player.read(&player.slide().before, StepPhase::Before, &app.history);
            let first_word = opening[0].spans[0].1.split(' ').next().unwrap();
            assert!(
                screen.lines().nth(2).unwrap().contains(first_word),
                "{name} lost its text:\n{screen}"
            );
            let pictures =
                drawn(app, &TRUE_COLOUR, 80, 24).0.content[(2 + rows) * 80..23 * 80].to_vec();
            assert!(
                player.phase == StepPhase::Before || pictures != last,
                "{name} stands still:\n{screen}"
            );
            last = pictures;
            if player.is_over() {
                break;
            }
            press(&mut explorer, " ");
        }
    }
}

#[test]
fn a_question_keeps_its_commands_back_and_stays_beside_its_answer() {
    let mut explorer = playing(built_in("temporaries").unwrap(), 1);
    assert!(!screen_text(&explorer.app, 100, 30).contains("alloc hidden"));
    press(&mut explorer, "1");
    let screen = screen_text(&explorer.app, 100, 30);
    for words in
        ["A third grid hides", "how many grids", "✕ Three (your choice)", "✓ Five or more\n"]
    {
        assert!(screen.contains(words), "{screen}");
    }
}

#[test]
fn the_timeline_drops_in_the_step_that_says_so() {
    let mut explorer = playing(built_in("streams").unwrap(), 5);
    let has_idle_at_its_end = |app: &App| {
        let (buffer, frame) = drawn(app, &TRUE_COLOUR, 80, 24);
        let chart = frame.targets.iter().find(|(_, it)| matches!(it, MouseTarget::Timeline(_)));
        let area = chart.unwrap().0;
        let last = (area.y..area.bottom()).map(|y| &buffer[(area.right() - 1, y)]);
        super::pictures::read(last).contains(&paint::FillKind::Idle)
    };
    assert!(has_idle_at_its_end(&explorer.app));
    press(&mut explorer, " ");
    assert!(screen_text(&explorer.app, 80, 24).contains("does the timeline drop"));
    assert!(!has_idle_at_its_end(&explorer.app));
}

#[test]
fn a_step_can_choose_the_timelines_lane_even_while_it_is_empty() {
    let text = "format: 2\ntitle: T\n## One\nshow: timeline\nlane: pinned\nsetup> alloc a 9GiB\n\
        Look.\n> host h 1GiB pinned";
    let mut explorer = playing(text, 0);
    for _ in 0..2 {
        let screen = screen_text(&explorer.app, 80, 24);
        assert!(screen.contains("\n pinned") && !screen.contains("device"), "{screen}");
        press(&mut explorer, " ");
    }
}

#[test]
fn set_up_runs_before_its_step_and_is_not_shown() {
    let text = "format: 2\ntitle: T\n## One\nshow: steps\nsetup> limit device 3GiB; alloc secret 1GiB\n\
        It has {used}.\n> alloc open 1MiB\n## Two\nsetup> free secret\nNow {used}.";
    let mut explorer = playing(text, 0);
    for (keys, words) in [
        ("", "It has 1.0 GiB."),
        (" ", "It has 1.0 GiB."),
        (" ", "Now 1.0 MiB."),
        ("\x08\x08", "It has 1.0 GiB."),
    ] {
        press(&mut explorer, keys);
        let screen = screen_text(&explorer.app, 80, 24);
        assert!(screen.contains(words) && !screen.contains("secret"), "{screen}");
    }
}

#[test]
fn lists_and_emphasis_are_markup_only_from_format_2_on() {
    let body = "title: T\n## Step\nSome *stress*:\n- one\n- two\n\ngroup: role";
    let screen =
        |format| screen_text(&playing(&format!("format: {format}\n{body}"), 0).app, 80, 24);
    assert!(screen(1).contains(" Some *stress*: - one - two\n group: role\n"), "{}", screen(1));
    assert!(screen(2).contains(" Some stress:\n • one\n • two\n Device"), "{}", screen(2));
}

#[test]
fn a_lesson_of_each_format_plays_to_its_end() {
    for (version, last) in [(1, "One solution: alloc b 1MiB"), (2, "The end: 8.0 MiB")] {
        let text = String::from_utf8(fixture(&format!("versions/{version}/all.lesson"))).unwrap();
        let mut explorer = playing(&text, 0);
        while !explorer.app.lesson.player().unwrap().is_over() {
            press(&mut explorer, " ");
        }
        let screen = screen_text(&explorer.app, 80, 24);
        assert!(screen.contains(last), "{screen}");
    }
}

#[test]
fn what_a_step_lights_is_in_sight_and_its_text_stops_at_its_end() {
    let text = "format: 2\ntitle: T\n## Step\nshow: table\nlight: b2\nsetup> repeat 40; alloc b$i 1GiB; end\nLook.";
    assert!(screen_text(&playing(text, 0).app, 80, 24).contains(" b2 "));
    let mut explorer =
        playing(&format!("title: T\n## Step\n{}", "A paragraph.\n\n".repeat(22) + "End."), 0);
    press(&mut explorer, &"j".repeat(50));
    assert!(show(&mut explorer.app, 80, 24).contains("End."));
    press(&mut explorer, "k");
    assert!(!show(&mut explorer.app, 80, 24).contains("End."));
}

#[test]
fn a_lesson_on_a_recording_quotes_its_roles_and_gives_the_sandbox_back() {
    let mut explorer = explorer(|_| {});
    press(&mut explorer, ":alloc mine 3GiB\nLi");
    press(&mut explorer, &" ".repeat(7));
    let screen = screen_text(&explorer.app, 80, 24);
    assert!(
        screen.contains("optimizer state is 642.1 MiB") && screen.contains("SNAPSHOT"),
        "{screen}"
    );
    press(&mut explorer, "Lx:alloc more 1GiB\n");
    assert_eq!(
        (explorer.app.mode, explorer.app.moment().unwrap().totals().used),
        (AppMode::Explore, Bytes::mib(4096))
    );
}
