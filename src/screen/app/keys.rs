//! The key bindings. One table drives dispatch, the footer and help, and the first binding that
//! applies wins.

use crossterm::event::KeyCode::{
    self, BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right,
    Tab, Up,
};
use gpumem_sandbox::lessons::LessonPlayer;

use super::action::{FormKind, LessonAction, UserAction};
use super::program_terminal::ProgramTerminal;
use super::state::App;
use super::view::{AppMode, View};

/// The rows that PageUp and PageDown move by.
const PAGE: isize = 10;

/// The keys of a binding, each with its action.
type Keys = &'static [(KeyCode, UserAction)];

/// Whether a key binding appears in the footer, and with which word.
#[derive(Clone, Copy)]
enum FooterLabel {
    Absent,
    /// Appears if there is room.
    Shown(&'static str),
    /// Appears except during a lesson, where the key would lead the learner away from it.
    OutsideLessons(&'static str),
    /// Appears however narrow the screen is.
    Essential(&'static str),
}

/// One entry of the key table: its keys and actions, its help text, and the condition under which
/// it applies.
pub struct KeyBinding {
    pub label: &'static str,
    pub help: &'static str,
    /// Each key with its action. The keys named in `label` come first, in the same order.
    keys: Keys,
    footer: FooterLabel,
    when: fn(&App) -> bool,
}

const fn bind(label: &'static str, help: &'static str, keys: Keys) -> KeyBinding {
    KeyBinding { label, help, keys, footer: FooterLabel::Absent, when: |_| true }
}

impl KeyBinding {
    const fn footer(self, footer: FooterLabel) -> Self {
        Self { footer, ..self }
    }

    const fn when(self, when: fn(&App) -> bool) -> Self {
        Self { when, ..self }
    }

    fn action(&self, code: KeyCode) -> Option<UserAction> {
        self.keys.iter().find(|(key, _)| *key == code).map(|&(_, action)| action)
    }
}

fn exploring(app: &App) -> bool {
    app.mode == AppMode::Explore
}

fn teaching(app: &App) -> bool {
    app.lesson.is_on()
}

fn has_time(app: &App) -> bool {
    app.track().is_some_and(|track| track.info.covers.has_time())
}

/// Whether the screen shows a trace or a file, where the main task is to find the OOM and the peak.
fn investigating(app: &App) -> bool {
    has_time(app) && !exploring(app) && !teaching(app) && app.mode != AppMode::Watch
}

fn has_owners(app: &App) -> bool {
    app.bands().is_some()
}

fn in_map_picture(app: &App) -> bool {
    app.view == View::Map && !app.map.is_table
}

fn in_monitor(app: &App) -> bool {
    app.view == View::Processes && app.gpu_inventory().is_some()
}

fn in_tree(app: &App) -> bool {
    app.view == View::Sites
}

fn in_ranks(app: &App) -> bool {
    app.ranks().is_some()
}

fn in_fit(app: &App) -> bool {
    app.view == View::WhatIf && app.fit.is_some()
}

const ADVANCE: UserAction = UserAction::Lesson(LessonAction::Advance);
const RETREAT: UserAction = UserAction::Lesson(LessonAction::Retreat);
const MOVE: Keys = &[
    (Left, UserAction::Move(-1)),
    (Right, UserAction::Move(1)),
    (Char('h'), UserAction::Move(-1)),
    (Char('l'), UserAction::Move(1)),
];
const SELECT: Keys = &[
    (Up, UserAction::Select(-1)),
    (Down, UserAction::Select(1)),
    (Char('k'), UserAction::Select(-1)),
    (Char('j'), UserAction::Select(1)),
    (PageUp, UserAction::Select(-PAGE)),
    (PageDown, UserAction::Select(PAGE)),
];
const ZOOM: Keys = &[
    (Char('+'), UserAction::ZoomIn),
    (Char('-'), UserAction::ZoomOut),
    (Char('='), UserAction::ZoomIn),
];
const LEAP: Keys = &[
    (Char('-'), UserAction::JumpFitSize(-1)),
    (Char('+'), UserAction::JumpFitSize(1)),
    (Char('='), UserAction::JumpFitSize(1)),
];

const SWITCH: Keys = &[(Char('s'), UserAction::ToggleDisplay)];

const MARK: KeyBinding =
    bind("m", "mark a moment to compare with", &[(Char('m'), UserAction::Mark)]);
const REGROUP: KeyBinding =
    bind("g", "regroup: by role, site, pool…", &[(Char('g'), UserAction::Regroup)]);

const BINDINGS: &[KeyBinding] = &[
    bind(
        "Space",
        "go on; also PageDown and →",
        &[(Char(' '), ADVANCE), (PageDown, ADVANCE), (Right, ADVANCE)],
    )
    .footer(FooterLabel::Shown("next"))
    .when(teaching),
    bind(
        "PgUp",
        "go back; also Backspace, ←",
        &[(PageUp, RETREAT), (Backspace, RETREAT), (Left, RETREAT)],
    )
    .footer(FooterLabel::Shown("back"))
    .when(teaching),
    bind("s", "show the task's solution", &[(Char('s'), UserAction::Lesson(LessonAction::Solve))])
        .footer(FooterLabel::Shown("solution"))
        .when(|app| app.lesson.player().is_some_and(LessonPlayer::is_task)),
    bind(
        "r",
        "return to the lesson's path",
        &[(Char('r'), UserAction::Lesson(LessonAction::Rejoin))],
    )
    .footer(FooterLabel::Shown("return"))
    .when(|app| app.lesson.player().is_some_and(|player| player.has_diverged)),
    bind("P", "let the lesson play by itself", &[(Char('P'), UserAction::Play)]).when(teaching),
    bind(":", "type a command of your own", &[(Char(':'), UserAction::Prompt)])
        .footer(FooterLabel::Shown("try it"))
        .when(|app| teaching(app) && exploring(app)),
    bind(
        "← →",
        "a smaller, a larger size",
        &[(Left, UserAction::StepFitSize(-1)), (Right, UserAction::StepFitSize(1))],
    )
    .footer(FooterLabel::Shown("size"))
    .when(in_fit),
    bind("- +", "a tenth smaller, larger", LEAP)
        .footer(FooterLabel::Shown("by a tenth"))
        .when(in_fit),
    bind(
        "< >",
        "a smaller, a larger size",
        &[(Char('<'), UserAction::StepFitSize(-1)), (Char('>'), UserAction::StepFitSize(1))],
    )
    .footer(FooterLabel::Shown("size"))
    .when(|app| app.fit.is_some() && !in_fit(app)),
    bind("↑ ↓", "choose a rank; also k j", SELECT)
        .footer(FooterLabel::Shown("choose"))
        .when(in_ranks),
    bind("Enter", "open it at its failure or its peak", &[(Enter, UserAction::Open)])
        .footer(FooterLabel::Shown("open"))
        .when(in_ranks),
    bind("d", "compare it with the marked or a usual one", &[(Char('d'), UserAction::Compare)])
        .footer(FooterLabel::Shown("compare"))
        .when(in_ranks),
    MARK.footer(FooterLabel::Shown("mark")).when(in_ranks),
    bind("Enter", "open or close; a block's stack", &[(Enter, UserAction::Open)])
        .footer(FooterLabel::Shown("open"))
        .when(in_tree),
    bind("Bksp", "close the branch and go up", &[(Backspace, UserAction::CloseBranch)])
        .when(in_tree),
    REGROUP.footer(FooterLabel::Shown("regroup")).when(|app| in_tree(app) && has_owners(app)),
    bind("v", "callee first or caller first", &[(Char('v'), UserAction::InvertTree)])
        .footer(FooterLabel::Shown("invert"))
        .when(in_tree),
    bind("o", "order: size, count, age, name", &[(Char('o'), UserAction::Sort)])
        .footer(FooterLabel::Shown("sort"))
        .when(in_tree),
    bind("/", "show only what has this text", &[(Char('/'), UserAction::Search)])
        .footer(FooterLabel::Shown("find"))
        .when(in_tree),
    MARK.footer(FooterLabel::Shown("mark")).when(|app| in_tree(app) && has_time(app)),
    bind(
        "← →",
        "choose a piece; h l move in time",
        &[(Left, UserAction::SelectInMap(-1)), (Right, UserAction::SelectInMap(1))],
    )
    .footer(FooterLabel::Shown("choose"))
    .when(in_map_picture),
    bind("+ -", "zoom; Esc shows all again", ZOOM)
        .footer(FooterLabel::Shown("zoom"))
        .when(|app| matches!(app.view, View::Map | View::Timeline) || in_monitor(app)),
    bind("s", "the map as a table", SWITCH)
        .footer(FooterLabel::Shown("table"))
        .when(in_map_picture),
    bind("s", "the map as a picture", SWITCH)
        .footer(FooterLabel::Shown("picture"))
        .when(|app| app.view == View::Map),
    bind("s", "owners stacked over time", SWITCH)
        .footer(FooterLabel::Shown("stacked"))
        .when(|app| app.view == View::Timeline && app.timeline.shows_placement),
    bind("s", "addresses over time", SWITCH)
        .footer(FooterLabel::Shown("addresses"))
        .when(|app| app.view == View::Timeline && has_owners(app)),
    bind("g", "by process, user or command", &[(Char('g'), UserAction::Regroup)])
        .footer(FooterLabel::Shown("regroup"))
        .when(in_monitor),
    bind("a", "allocate", &[(Char('a'), UserAction::Form(FormKind::Alloc))])
        .footer(FooterLabel::OutsideLessons("alloc"))
        .when(exploring),
    bind("f", "free", &[(Char('f'), UserAction::Form(FormKind::Free))])
        .footer(FooterLabel::OutsideLessons("free"))
        .when(exploring),
    bind("p", "make a pool", &[(Char('p'), UserAction::Form(FormKind::Pool))])
        .footer(FooterLabel::OutsideLessons("pool"))
        .when(exploring),
    bind("t", "time a transfer", &[(Char('t'), UserAction::Form(FormKind::Transfer))])
        .footer(FooterLabel::OutsideLessons("transfer"))
        .when(exploring),
    bind(":", "type a command; Tab completes", &[(Char(':'), UserAction::Prompt)])
        .footer(FooterLabel::Shown("command"))
        .when(|app| exploring(app) && !teaching(app)),
    bind("i", "type to it, until Ctrl-]", &[(Char('i'), UserAction::FocusProgram)])
        .footer(FooterLabel::Shown("input"))
        .when(|app| app.program.as_ref().is_some_and(ProgramTerminal::is_running)),
    bind("Enter", "watch the chosen process", &[(Enter, UserAction::Open)])
        .footer(FooterLabel::Shown("watch"))
        .when(|app| app.mode == AppMode::Watch && app.view == View::Processes),
    bind(
        "[ ]",
        "step back, forward",
        &[(Char('['), UserAction::Step(-1)), (Char(']'), UserAction::Step(1))],
    )
    .footer(FooterLabel::OutsideLessons("step"))
    .when(has_time),
    bind("← →", "move in time; also h l", MOVE).when(has_time),
    bind(
        "Home",
        "first; End is the latest",
        &[(Home, UserAction::First), (End, UserAction::Latest)],
    )
    .when(has_time),
    bind("Space", "play or pause", &[(Char(' '), UserAction::Play)])
        .footer(FooterLabel::Shown("play"))
        .when(|app| {
            has_time(app) && !teaching(app) && (!exploring(app) || app.sandbox.has_script())
        }),
    bind("Space", "play or pause", &[(Char(' '), UserAction::Play)])
        .when(|app| exploring(app) && !teaching(app) && !app.sandbox.has_script()),
    bind("!", "next failure", &[(Char('!'), UserAction::NextFailure)])
        .footer(FooterLabel::Shown("failure"))
        .when(investigating),
    bind("^", "peak", &[(Char('^'), UserAction::Peak)])
        .footer(FooterLabel::Shown("peak"))
        .when(investigating),
    bind(
        "! ^",
        "next failure, peak",
        &[(Char('!'), UserAction::NextFailure), (Char('^'), UserAction::Peak)],
    )
    .when(exploring),
    REGROUP.footer(FooterLabel::Shown("regroup")).when(|app| has_owners(app) && !exploring(app)),
    REGROUP.when(has_owners),
    MARK.when(has_time),
    bind("c", "timeline by step or by clock", &[(Char('c'), UserAction::ToggleClock)])
        .when(has_time),
    bind("↑ ↓", "choose or scroll; also k j", SELECT),
    bind("Enter", "details and commands", &[(Enter, UserAction::Open)]),
    bind("+ -", "zoom the panel in focus", ZOOM).when(|app| app.view == View::Overview),
    bind("s", "that panel's other form", SWITCH).when(|app| app.view == View::Overview),
    bind("/", "find a name, site or address", &[(Char('/'), UserAction::Search)]),
    bind(
        "Tab",
        "next panel or view; or 1…9",
        &[(Tab, UserAction::Focus(1)), (BackTab, UserAction::Focus(-1))],
    ),
    bind("Esc", "go back", &[(Esc, UserAction::Back)]),
    bind(
        "< >",
        "earlier, later run or process",
        &[(Char('<'), UserAction::SwitchTrack(-1)), (Char('>'), UserAction::SwitchTrack(1))],
    )
    .when(|app| app.history.tracks.len() > 1),
    bind("u", "undo the last command", &[(Char('u'), UserAction::Undo)])
        .footer(FooterLabel::OutsideLessons("undo"))
        .when(exploring),
    bind("R", "reset: a fresh process", &[(Char('R'), UserAction::Reset)]).when(exploring),
    bind("x", "free or destroy the chosen row", &[(Char('x'), UserAction::FreeSelected)])
        .when(exploring),
    bind("w", "save the steps as a script", &[(Char('w'), UserAction::Form(FormKind::SaveScript))])
        .when(|app| app.track().is_some_and(|track| track.step_count() > 0)),
    bind("S", "save the screen as SVG", &[(Char('S'), UserAction::Form(FormKind::SaveScreen))]),
    bind("L", "lessons", &[(Char('L'), UserAction::Lessons)])
        .footer(FooterLabel::Shown("lessons"))
        .when(|app| exploring(app) || teaching(app)),
    bind("?", "this help", &[(Char('?'), UserAction::Help)]).footer(FooterLabel::Essential("help")),
    bind("q", "quit; Ctrl-Z suspends", &[(Char('q'), UserAction::Quit)])
        .footer(FooterLabel::Essential("quit")),
];

fn applicable(app: &App) -> impl Iterator<Item = &'static KeyBinding> {
    BINDINGS.iter().filter(|binding| (binding.when)(app))
}

pub(super) fn action_for(app: &App, code: KeyCode) -> Option<UserAction> {
    if let Char(digit @ '1'..='9') = code
        && app.lesson.player().is_some_and(LessonPlayer::is_asking)
    {
        return Some(UserAction::Lesson(LessonAction::Answer(digit as usize - '1' as usize)));
    }
    match View::ALL.into_iter().find(|&(digit, ..)| Char(digit) == code) {
        Some((_, view, _)) => Some(UserAction::View(view)),
        None => applicable(app).find_map(|binding| binding.action(code)),
    }
}

/// Returns the bindings that apply now, except those whose main key an earlier binding has taken.
pub fn available(app: &App) -> Vec<&'static KeyBinding> {
    let mut shown: Vec<&KeyBinding> = Vec::new();
    for binding in applicable(app) {
        let (main_key, _) = binding.keys[0];
        if shown.iter().all(|earlier| earlier.action(main_key).is_none()) {
            shown.push(binding);
        }
    }
    shown
}

/// One entry of the footer: one or more keys, and a word for what they do.
pub struct KeyHint {
    /// Each key's label, with what a click on it does.
    pub keys: Vec<(&'static str, UserAction)>,
    pub word: &'static str,
    /// Whether the hint stays when the footer is too narrow for all of them.
    pub is_essential: bool,
}

pub fn hints(app: &App) -> Vec<KeyHint> {
    let hint = |binding: &KeyBinding| {
        let word = match binding.footer {
            FooterLabel::Absent => return None,
            FooterLabel::OutsideLessons(_) if teaching(app) => return None,
            FooterLabel::Shown(word)
            | FooterLabel::OutsideLessons(word)
            | FooterLabel::Essential(word) => word,
        };
        let is_essential = matches!(binding.footer, FooterLabel::Essential(_));
        let actions = binding.keys.iter().map(|&(_, action)| action);
        Some(KeyHint { keys: binding.label.split(' ').zip(actions).collect(), word, is_essential })
    };
    available(app).into_iter().filter_map(hint).collect()
}
