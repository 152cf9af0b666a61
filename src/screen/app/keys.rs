//! The key bindings. One table drives dispatch, the footer and help, and the first binding that
//! applies wins.

use crossterm::event::KeyCode::{
    self, BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right,
    Tab, Up,
};
use gpumem_sandbox::lessons::Player;

use super::action::{Action, Purpose, Turn};
use super::program::Program;
use super::state::App;
use super::view::{Mode, View};

/// The rows that PageUp and PageDown move by.
const PAGE: isize = 10;

/// The keys of a binding, each with its action.
type Keys = &'static [(KeyCode, Action)];

/// Whether a key binding appears in the footer, and with which word.
#[derive(Clone, Copy)]
enum Footer {
    Absent,
    /// Appears if there is room.
    Shown(&'static str),
    /// Appears except during a lesson, where the key would lead the learner away from it.
    Distracting(&'static str),
    /// Appears however narrow the screen is.
    Essential(&'static str),
}

/// One entry of the key table: its keys and actions, its help text, and the condition under which
/// it applies.
pub struct Binding {
    pub label: &'static str,
    pub help: &'static str,
    /// Each key with its action. The keys named in `label` come first, in the same order.
    keys: Keys,
    footer: Footer,
    when: fn(&App) -> bool,
}

const fn bind(label: &'static str, help: &'static str, keys: Keys) -> Binding {
    Binding { label, help, keys, footer: Footer::Absent, when: |_| true }
}

impl Binding {
    const fn footer(self, footer: Footer) -> Self {
        Self { footer, ..self }
    }

    const fn when(self, when: fn(&App) -> bool) -> Self {
        Self { when, ..self }
    }

    fn action(&self, code: KeyCode) -> Option<Action> {
        self.keys.iter().find(|(key, _)| *key == code).map(|&(_, action)| action)
    }
}

fn exploring(app: &App) -> bool {
    app.mode == Mode::Explore
}

fn teaching(app: &App) -> bool {
    app.lesson.is_on()
}

fn has_time(app: &App) -> bool {
    app.track().is_some_and(|track| track.info.covers.has_time())
}

/// Whether the screen shows a trace or a file, where the main task is to find the OOM and the peak.
fn investigating(app: &App) -> bool {
    has_time(app) && !exploring(app) && !teaching(app) && app.mode != Mode::Watch
}

fn has_owners(app: &App) -> bool {
    app.bands().is_some()
}

fn in_picture(app: &App) -> bool {
    app.view == View::Map && !app.map.is_table
}

fn in_monitor(app: &App) -> bool {
    app.view == View::Processes && app.census().is_some()
}

fn in_tree(app: &App) -> bool {
    app.view == View::Sites
}

fn in_ranks(app: &App) -> bool {
    app.ranks().is_some()
}

fn in_fit(app: &App) -> bool {
    app.view == View::WhatIf && app.sizing.is_some()
}

const ADVANCE: Action = Action::Lesson(Turn::Advance);
const RETREAT: Action = Action::Lesson(Turn::Retreat);
const MOVE: Keys = &[
    (Left, Action::Move(-1)),
    (Right, Action::Move(1)),
    (Char('h'), Action::Move(-1)),
    (Char('l'), Action::Move(1)),
];
const SELECT: Keys = &[
    (Up, Action::Select(-1)),
    (Down, Action::Select(1)),
    (Char('k'), Action::Select(-1)),
    (Char('j'), Action::Select(1)),
    (PageUp, Action::Select(-PAGE)),
    (PageDown, Action::Select(PAGE)),
];
const ZOOM: Keys =
    &[(Char('+'), Action::ZoomIn), (Char('-'), Action::ZoomOut), (Char('='), Action::ZoomIn)];
const LEAP: Keys = &[
    (Char('-'), Action::LeapInSize(-1)),
    (Char('+'), Action::LeapInSize(1)),
    (Char('='), Action::LeapInSize(1)),
];

const SWITCH: Keys = &[(Char('s'), Action::Switch)];

const MARK: Binding = bind("m", "mark a moment to compare with", &[(Char('m'), Action::Mark)]);
const REGROUP: Binding =
    bind("g", "regroup: by role, site, pool…", &[(Char('g'), Action::Regroup)]);

const BINDINGS: &[Binding] = &[
    bind(
        "Space",
        "go on; also PageDown and →",
        &[(Char(' '), ADVANCE), (PageDown, ADVANCE), (Right, ADVANCE)],
    )
    .footer(Footer::Shown("next"))
    .when(teaching),
    bind(
        "PgUp",
        "go back; also Backspace, ←",
        &[(PageUp, RETREAT), (Backspace, RETREAT), (Left, RETREAT)],
    )
    .footer(Footer::Shown("back"))
    .when(teaching),
    bind("s", "show the task's solution", &[(Char('s'), Action::Lesson(Turn::Solve))])
        .footer(Footer::Shown("solution"))
        .when(|app| app.lesson.player().is_some_and(Player::is_task)),
    bind("r", "return to the lesson's path", &[(Char('r'), Action::Lesson(Turn::Rejoin))])
        .footer(Footer::Shown("return"))
        .when(|app| app.lesson.player().is_some_and(|player| player.detour)),
    bind("P", "let the lesson play by itself", &[(Char('P'), Action::Play)]).when(teaching),
    bind(":", "type a command of your own", &[(Char(':'), Action::Prompt)])
        .footer(Footer::Shown("try it"))
        .when(|app| teaching(app) && exploring(app)),
    bind(
        "← →",
        "a smaller, a larger size",
        &[(Left, Action::Resize(-1)), (Right, Action::Resize(1))],
    )
    .footer(Footer::Shown("size"))
    .when(in_fit),
    bind("- +", "a tenth smaller, larger", LEAP).footer(Footer::Shown("by a tenth")).when(in_fit),
    bind(
        "< >",
        "a smaller, a larger size",
        &[(Char('<'), Action::Resize(-1)), (Char('>'), Action::Resize(1))],
    )
    .footer(Footer::Shown("size"))
    .when(|app| app.sizing.is_some() && !in_fit(app)),
    bind("↑ ↓", "choose a rank; also k j", SELECT).footer(Footer::Shown("choose")).when(in_ranks),
    bind("Enter", "open it at its failure or its peak", &[(Enter, Action::Open)])
        .footer(Footer::Shown("open"))
        .when(in_ranks),
    bind("d", "compare it with the marked or a usual one", &[(Char('d'), Action::Compare)])
        .footer(Footer::Shown("compare"))
        .when(in_ranks),
    MARK.footer(Footer::Shown("mark")).when(in_ranks),
    bind("Enter", "open or close; a block's stack", &[(Enter, Action::Open)])
        .footer(Footer::Shown("open"))
        .when(in_tree),
    bind("Bksp", "close the branch and go up", &[(Backspace, Action::Leave)]).when(in_tree),
    REGROUP.footer(Footer::Shown("regroup")).when(|app| in_tree(app) && has_owners(app)),
    bind("v", "callee first or caller first", &[(Char('v'), Action::TurnOver)])
        .footer(Footer::Shown("invert"))
        .when(in_tree),
    bind("o", "order: size, count, age, name", &[(Char('o'), Action::Sort)])
        .footer(Footer::Shown("sort"))
        .when(in_tree),
    bind("/", "show only what has this text", &[(Char('/'), Action::Search)])
        .footer(Footer::Shown("find"))
        .when(in_tree),
    MARK.footer(Footer::Shown("mark")).when(|app| in_tree(app) && has_time(app)),
    bind(
        "← →",
        "choose a piece; h l move in time",
        &[(Left, Action::Across(-1)), (Right, Action::Across(1))],
    )
    .footer(Footer::Shown("choose"))
    .when(in_picture),
    bind("+ -", "zoom; Esc shows all again", ZOOM)
        .footer(Footer::Shown("zoom"))
        .when(|app| matches!(app.view, View::Map | View::Timeline) || in_monitor(app)),
    bind("s", "the map as a table", SWITCH).footer(Footer::Shown("table")).when(in_picture),
    bind("s", "the map as a picture", SWITCH)
        .footer(Footer::Shown("picture"))
        .when(|app| app.view == View::Map),
    bind("s", "owners stacked over time", SWITCH)
        .footer(Footer::Shown("stacked"))
        .when(|app| app.view == View::Timeline && app.timeline.shows_placement),
    bind("s", "addresses over time", SWITCH)
        .footer(Footer::Shown("addresses"))
        .when(|app| app.view == View::Timeline && has_owners(app)),
    bind("g", "by process, user or command", &[(Char('g'), Action::Regroup)])
        .footer(Footer::Shown("regroup"))
        .when(in_monitor),
    bind("a", "allocate", &[(Char('a'), Action::Form(Purpose::Alloc))])
        .footer(Footer::Distracting("alloc"))
        .when(exploring),
    bind("f", "free", &[(Char('f'), Action::Form(Purpose::Free))])
        .footer(Footer::Distracting("free"))
        .when(exploring),
    bind("p", "make a pool", &[(Char('p'), Action::Form(Purpose::Pool))])
        .footer(Footer::Distracting("pool"))
        .when(exploring),
    bind("t", "time a transfer", &[(Char('t'), Action::Form(Purpose::Transfer))])
        .footer(Footer::Distracting("transfer"))
        .when(exploring),
    bind(":", "type a command; Tab completes", &[(Char(':'), Action::Prompt)])
        .footer(Footer::Shown("command"))
        .when(|app| exploring(app) && !teaching(app)),
    bind("i", "type to it, until Ctrl-]", &[(Char('i'), Action::Type)])
        .footer(Footer::Shown("input"))
        .when(|app| app.program.as_ref().is_some_and(Program::is_running)),
    bind("Enter", "watch the chosen process", &[(Enter, Action::Open)])
        .footer(Footer::Shown("watch"))
        .when(|app| app.mode == Mode::Watch && app.view == View::Processes),
    bind(
        "[ ]",
        "step back, forward",
        &[(Char('['), Action::Step(-1)), (Char(']'), Action::Step(1))],
    )
    .footer(Footer::Distracting("step"))
    .when(has_time),
    bind("← →", "move in time; also h l", MOVE).when(has_time),
    bind("Home", "first; End is the latest", &[(Home, Action::First), (End, Action::Latest)])
        .when(has_time),
    bind("Space", "play or pause", &[(Char(' '), Action::Play)])
        .footer(Footer::Shown("play"))
        .when(|app| has_time(app) && !teaching(app) && (!exploring(app) || app.bench.has_script())),
    bind("Space", "play or pause", &[(Char(' '), Action::Play)])
        .when(|app| exploring(app) && !teaching(app) && !app.bench.has_script()),
    bind("!", "next failure", &[(Char('!'), Action::NextFailure)])
        .footer(Footer::Shown("failure"))
        .when(investigating),
    bind("^", "peak", &[(Char('^'), Action::Peak)])
        .footer(Footer::Shown("peak"))
        .when(investigating),
    bind(
        "! ^",
        "next failure, peak",
        &[(Char('!'), Action::NextFailure), (Char('^'), Action::Peak)],
    )
    .when(exploring),
    REGROUP.footer(Footer::Shown("regroup")).when(|app| has_owners(app) && !exploring(app)),
    REGROUP.when(has_owners),
    MARK.when(has_time),
    bind("c", "timeline by step or by clock", &[(Char('c'), Action::Clock)]).when(has_time),
    bind("↑ ↓", "choose or scroll; also k j", SELECT),
    bind("Enter", "details and commands", &[(Enter, Action::Open)]),
    bind("+ -", "zoom the panel in focus", ZOOM).when(|app| app.view == View::Overview),
    bind("s", "that panel's other form", SWITCH).when(|app| app.view == View::Overview),
    bind("/", "find a name, site or address", &[(Char('/'), Action::Search)]),
    bind(
        "Tab",
        "next panel or view; or 1…9",
        &[(Tab, Action::Focus(1)), (BackTab, Action::Focus(-1))],
    ),
    bind("Esc", "go back", &[(Esc, Action::Back)]),
    bind(
        "< >",
        "earlier, later run or process",
        &[(Char('<'), Action::Run(-1)), (Char('>'), Action::Run(1))],
    )
    .when(|app| app.history.tracks.len() > 1),
    bind("u", "undo the last command", &[(Char('u'), Action::Undo)])
        .footer(Footer::Distracting("undo"))
        .when(exploring),
    bind("R", "reset: a fresh process", &[(Char('R'), Action::Reset)]).when(exploring),
    bind("x", "free or destroy the chosen row", &[(Char('x'), Action::End)]).when(exploring),
    bind("w", "save the steps as a script", &[(Char('w'), Action::Form(Purpose::SaveScript))])
        .when(|app| app.track().is_some_and(|track| track.step_count() > 0)),
    bind("S", "save the screen as SVG", &[(Char('S'), Action::Form(Purpose::SaveScreen))]),
    bind("L", "lessons", &[(Char('L'), Action::Lessons)])
        .footer(Footer::Shown("lessons"))
        .when(|app| exploring(app) || teaching(app)),
    bind("?", "this help", &[(Char('?'), Action::Help)]).footer(Footer::Essential("help")),
    bind("q", "quit; Ctrl-Z suspends", &[(Char('q'), Action::Quit)])
        .footer(Footer::Essential("quit")),
];

fn applicable(app: &App) -> impl Iterator<Item = &'static Binding> {
    BINDINGS.iter().filter(|binding| (binding.when)(app))
}

pub(super) fn action_for(app: &App, code: KeyCode) -> Option<Action> {
    if let Char(digit @ '1'..='9') = code
        && app.lesson.player().is_some_and(Player::is_asking)
    {
        return Some(Action::Lesson(Turn::Answer(digit as usize - '1' as usize)));
    }
    match View::ALL.into_iter().find(|&(digit, ..)| Char(digit) == code) {
        Some((_, view, _)) => Some(Action::View(view)),
        None => applicable(app).find_map(|binding| binding.action(code)),
    }
}

/// Returns the bindings that apply now, except those whose main key an earlier binding has taken.
pub fn available(app: &App) -> Vec<&'static Binding> {
    let mut shown: Vec<&Binding> = Vec::new();
    for binding in applicable(app) {
        let (main_key, _) = binding.keys[0];
        if shown.iter().all(|earlier| earlier.action(main_key).is_none()) {
            shown.push(binding);
        }
    }
    shown
}

/// One entry of the footer: one or more keys, and a word for what they do.
pub struct Hint {
    /// Each key's label, with what a click on it does.
    pub keys: Vec<(&'static str, Action)>,
    pub word: &'static str,
    /// Whether the hint stays when the footer is too narrow for all of them.
    pub is_essential: bool,
}

pub fn hints(app: &App) -> Vec<Hint> {
    let hint = |binding: &Binding| {
        let word = match binding.footer {
            Footer::Absent => return None,
            Footer::Distracting(_) if teaching(app) => return None,
            Footer::Shown(word) | Footer::Distracting(word) | Footer::Essential(word) => word,
        };
        let is_essential = matches!(binding.footer, Footer::Essential(_));
        let actions = binding.keys.iter().map(|&(_, action)| action);
        Some(Hint { keys: binding.label.split(' ').zip(actions).collect(), word, is_essential })
    };
    available(app).into_iter().filter_map(hint).collect()
}
