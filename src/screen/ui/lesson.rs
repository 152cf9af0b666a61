//! Draws a lesson's slide: its text on top, and below it only the panels that it is about.

use gpumem_core::store::Moment;
use gpumem_sandbox::lessons::{Panel, Phase, Player, Question};
use ratatui::layout::Rect;

use super::canvas::{Canvas, Line, piece, split_top, wrap};
use super::stack::{HEIGHT_FOR_GAPS, Slot, stack};
use super::theme::Ink;
use super::{prose, why};
use crate::app::App;

/// Longer lines are hard to follow, however wide the screen.
const MEASURE: usize = 110;

/// Formats the text of a lesson's current slide as wrapped lines.
struct Writer<'a> {
    app: &'a App,
    player: &'a Player,
    width: usize,
}

impl Writer<'_> {
    fn say(&self, text: &str, phase: Phase, ink: Ink, lead: (Ink, &str)) -> Vec<Line> {
        let paragraphs = self.player.read(text, phase, &self.app.history);
        prose::lines(self.app, &paragraphs, ink, lead, self.width)
    }

    fn commands(&self, lead: &str) -> Vec<Line> {
        let commands = self.player.slide().preview.join("; ");
        if commands.is_empty() {
            return Vec::new();
        }
        wrap(Ink::Accent, lead, &commands, self.width)
    }

    /// Returns the text shown before the slide runs. The commands of a question or a task are
    /// hidden, since they would reveal the answer.
    fn before(&self) -> Vec<Line> {
        let slide = self.player.slide();
        let mut lines = self.say(&slide.before, Phase::Before, Ink::Plain, (Ink::Accent, ""));
        if let Some(question) = &slide.question {
            lines.extend(self.say(
                &question.text,
                Phase::Before,
                Ink::Warning,
                (Ink::Warning, "Predict: "),
            ));
            for (answer, number) in question.answers.iter().zip(1..) {
                let lead = (Ink::Accent, &format!("  {number}  ")[..]);
                lines.extend(self.say(answer, Phase::Before, Ink::Plain, lead));
            }
        } else if slide.goal.is_empty() {
            lines.extend(self.commands("› "));
        }
        if let Some(words) = &self.player.shortcoming {
            lines.extend(wrap(Ink::Bad, "Not yet: ", words, self.width));
        }
        lines
    }

    /// Repeats the question, with the learner's choice if it was wrong, and the right answer.
    fn answered(&self, question: &Question, right: usize) -> Vec<Line> {
        let say = |text: &str, ink, lead| self.say(text, Phase::Before, ink, (ink, lead));
        let mut lines = say(&question.text, Ink::Plain, "");
        let given = self.player.answers[self.player.at];
        if let Some(wrong) = given.filter(|&given| given != right) {
            lines.extend(say(
                &format!("{} (your choice)", question.answers[wrong]),
                Ink::Warning,
                "  ✕ ",
            ));
        }
        let remark = if given == Some(right) { " (your choice)" } else { "" };
        lines.extend(say(&format!("{}{remark}", question.answers[right]), Ink::Good, "  ✓ "));
        lines
    }

    /// Returns the text shown after the slide has run. The opening text and the commands stay if
    /// everything fits in `rows`.
    fn after(&self, rows: usize) -> Vec<Line> {
        let player = self.player;
        let slide = player.slide();
        let surprise = player.surprise(&self.app.history);
        let mut lines = Vec::new();
        if let Some(question) = slide.question.as_ref().filter(|_| surprise.is_none())
            && let Some(right) = question.right
        {
            lines.extend(self.answered(question, right));
        }
        if player.was_solved_by_hand() {
            lines.push(vec![piece(Ink::Good, "✓ Solved.")]);
        } else if !slide.goal.is_empty() {
            lines.extend(self.commands("One solution: "));
        }
        lines.extend(match surprise {
            Some(surprise) => {
                let words = format!("This machine did not do what the lesson expects. {surprise}.");
                wrap(Ink::Bad, "", &words, self.width)
            }
            None => self.say(&slide.after, Phase::After, Ink::Plain, (Ink::Accent, "")),
        });
        let ink = if slide.after.is_empty() { Ink::Plain } else { Ink::Faint };
        let mut opening = self.say(&slide.before, Phase::Before, ink, (ink, ""));
        let commands = if slide.goal.is_empty() { self.commands("› ") } else { Vec::new() };
        if opening.len() + commands.len() + lines.len() <= rows {
            opening.extend(commands);
        } else if opening.len() + lines.len() > rows && !slide.after.is_empty() {
            opening.clear();
        }
        [opening, lines].concat()
    }
}

/// Returns the slide's current lines, and the number of rows to reserve for them. That is enough
/// for the text both before and after it runs, so that the panels do not move, unless it would
/// leave them too little. `height` is the height of the screen's body.
pub(super) fn words(app: &App, player: &Player, width: usize, height: usize) -> (Vec<Line>, usize) {
    let writer = Writer { app, player, width: width.min(MEASURE) };
    let most = height * 2 / 5 + 1;
    let before = writer.before();
    let after = if player.slide().acts() { writer.after(most) } else { Vec::new() };
    let longer = before.len().max(after.len());
    let lines = if player.phase == Phase::Before { before } else { after };
    let rows = if longer <= height * 3 / 5 { longer } else { lines.len() };
    (lines, rows)
}

fn hint(player: &Player) -> &'static str {
    if player.is_busy() {
        "running…"
    } else if player.is_task() && player.detour {
        "Space checks your attempt; s shows a solution"
    } else if player.is_task() {
        "Press : to type your attempt, or Space to see a solution"
    } else if player.detour && !player.was_solved_by_hand() {
        "You have left the lesson's path; r returns to it"
    } else if player.is_over() {
        "The end. Space lists the lessons"
    } else if player.is_asking() {
        "Press a number, or Space just to see"
    } else if player.phase == Phase::Before
        && !player.slide().lines.is_empty()
        && player.slide().acts()
    {
        "Space runs it"
    } else {
        "Space goes on"
    }
}

pub fn draw(canvas: &mut Canvas, area: Rect, moment: Moment) {
    let app = canvas.app;
    let Some(player) = app.lesson.player() else { return };
    let (lines, rows) = words(app, player, area.width.into(), area.height.into());
    let (text, below) = split_top(area, 1 + rows);
    let hidden = canvas.page(split_top(text, 1).1, &lines);
    let hint = if app.row < hidden { "↓ scrolls" } else { hint(player) };
    canvas.rule(text, &[piece(Ink::Accent, &player.slide().title)], hint);
    let mut panels = player.slide().panels.clone();
    // Before the commands run, a verdict would be the last step's or none.
    panels.retain(|&panel| {
        panel != Panel::Why || player.phase == Phase::After || !player.slide().acts()
    });
    if player.detour {
        panels.retain(|panel| !matches!(panel, Panel::Steps | Panel::Why));
        panels.insert(0, Panel::Steps);
        if app.failure().is_some() {
            panels.insert(0, Panel::Why);
        }
    }
    if panels.contains(&Panel::Why) && why::shows_card(app) {
        panels.retain(|&panel| panel != Panel::Memory);
    }
    let slots: Vec<_> = panels.into_iter().map(Slot::One).collect();
    stack(canvas, split_top(below, usize::from(area.height >= HEIGHT_FOR_GAPS)).1, moment, &slots);
}
