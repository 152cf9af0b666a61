use super::*;

#[test]
fn a_teachers_mistakes_come_with_their_line() {
    let mistake = |body: &str| {
        Lesson::parse(&format!("title: T\n## Step\n{body}"), false).unwrap_err().to_string()
    };
    assert_eq!(mistake("show: memroy"), "3: `memroy` is not a panel; did you mean `memory`?");
    assert_eq!(
        mistake("Text.\nIt took {comitted}."),
        "4: `comitted` is not a figure; did you mean `committed`?"
    );
    assert_eq!(mistake("ligth: a"), "3: `ligth:` is not a setting; did you mean `light`?");
    assert!(mistake("> sync\ngpu> free a").starts_with("4: `a` was never defined"));
    assert!(mistake("? Why\n- a\n- b\n> sync").starts_with("2: this step's question"));
    assert_eq!(
        mistake("> pool fast\nIt has {fats.used}."),
        "4: no command makes `fats`; did you mean `fast`?"
    );
    assert!(mistake("zoom: a").starts_with("3: no command makes `a`"));
    assert!(mistake("monitor: 0s").starts_with("3: "));
    assert!(mistake("solution> sync").contains("no `goal>`"));
    assert!(mistake("goal> expect ok").contains("no `solution>`"));
}

#[test]
fn the_class_fits_in_fifty_minutes() {
    let minutes: u32 = CLASS
        .iter()
        .map(|name| Lesson::parse(built_in(name).unwrap(), false).unwrap().minutes)
        .sum();
    assert!((40..=50).contains(&minutes));
}

#[test]
fn a_lesson_on_a_recording_has_mistakes_of_its_own() {
    let history = built_in_recording("training.rec.gz").unwrap();
    let mistake = |body: &str| {
        let lesson =
            Lesson::parse(&format!("format: 2\ntitle: T\nrecording: r\n## Step\n{body}"), false);
        lesson
            .and_then(|lesson| LessonPlayer::on_recording(lesson, &history, None, 0))
            .err()
            .unwrap()
            .to_string()
    };
    assert!(mistake("> sync").starts_with("5: a lesson with a recording runs no commands"));
    assert!(mistake("at> paek").starts_with("5: `at>` takes start,"));
    assert_eq!(mistake("at> failure"), "5: the recording has no failure");
    assert!(mistake("at> iteration 4").ends_with("its iterations number 3"));
    assert_eq!(
        mistake("{activations.used}"),
        "5: `activations` is not a role; did you mean `activation`?"
    );
    assert_eq!(mistake("show: fit"), "4: the panel `fit` needs `fit:` in the header");
    assert!(mistake("{fit.largest}").starts_with("5: "));
    assert!(mistake("group: rol").ends_with("did you mean `role`?"));
}

#[test]
fn a_block_of_code_stays_as_it_is_written() {
    let code = "```python\n# one {a}\nfor i in r:\n\tx = f(i)\n> y\n```";
    let lesson = Lesson::parse(&format!("format: 2\ntitle: T\n## Step\n{code}\nEnd."), false);
    let (player, _) =
        LessonPlayer::start(lesson.unwrap(), gpumem_formats::script::ScriptLine::restart(), 0);
    let read = player.read(&player.slide().before, StepPhase::Before, &Default::default());
    let lines: Vec<_> = read.iter().map(|line| line.marker.clone() + &line.plain()).collect();
    assert_eq!(lines, ["  # one {a}", "  for i in r:", "      x = f(i)", "  > y", "End."]);
}

#[test]
fn text_that_could_not_be_shown_as_meant_is_a_mistake() {
    let read = |format: u32, body: &str| {
        Lesson::parse(&format!("format: {format}\ntitle: T\n## Step\n{body}"), false)
    };
    let between = "> alloc a 1GiB\nNow {used}.\n> free a";
    assert!(read(2, between).unwrap_err().to_string().starts_with("6: the text above"));
    assert!(read(1, between).is_ok());
    assert!(read(2, "```\ncode").unwrap_err().to_string().starts_with("4: this block of code"));
}

#[test]
fn every_kind_of_line_end_gives_the_same_lesson() {
    let with_mistake = "title: T\n\n## Step\nText.\n> free a\n";
    for text in [built_in(CLASS[0]).unwrap(), with_mistake] {
        let read = |end: &str| format!("{:?}", Lesson::parse(&text.replace('\n', end), false));
        assert_eq!(read("\r"), read("\n"));
        assert_eq!(read("\r\n"), read("\n"));
    }
}
