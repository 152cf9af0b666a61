//! The `.lesson` format, which assets/manual/writing-lessons.md describes.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use gpumem_analysis::query::lanes::LaneKind;
use gpumem_core::model::Role;
use gpumem_core::model::text::{clean, suggestion};
use gpumem_formats::script::{self, Command, Figure, ScriptError, ScriptLine, ScriptScope};
use strum::{IntoEnumIterator, VariantNames};

use super::destination::LessonDestination;
use super::fit_spec::FitSpec;
use super::lesson::{Lesson, LessonPanel, LessonStep, LetDefinition, QuizQuestion};
use super::template;
use crate::interpreter::{check_profile, check_profiles};

/// The newest version of the format that can be read.
const FORMAT: u32 = 2;
const HEADERS: [&str; 9] =
    ["format", "title", "about", "minutes", "profile", "gpu-needs", "no-gpu", "recording", "fit"];
/// The settings of format 1. Later settings and prompts are still plain text in a format 1 file.
const FORMAT_1_SETTINGS: &[&str] = &["show", "light", "zoom", "scale", "axis", "monitor"];
const SETTINGS: &[&str] = &["show", "light", "zoom", "axis", "monitor", "group", "lane"];
const FORMAT_1_PROMPTS: &[&str] = &["", "goal", "solution"];
const PROMPTS: &[&str] = &["", "goal", "solution", "setup", "at"];
/// Names that a lesson can mention without making them.
const BUILT_IN_NAMES: [&str; 4] = [script::DEFAULT, "graphs", "driver", "process"];
/// An answer is chosen with one digit key.
const MAX_ANSWERS: usize = 9;
/// A shorter word before a colon is taken for prose, even if it resembles a setting.
const SHORTEST_SETTING: usize = 4;

impl Lesson {
    /// Parses a lesson as it plays on a real GPU or on the simulator. Mistakes in the other variant
    /// are reported too.
    pub fn parse(text: &str, on_gpu: bool) -> Result<Self, ScriptError> {
        let simulated = LessonParser::new(false).read(text)?;
        if simulated.no_gpu.is_some() {
            return Ok(simulated);
        }
        let real = LessonParser::new(true).read(text)?;
        Ok(if on_gpu { real } else { simulated })
    }
}

/// A use of a buffer's, pool's or role's name in a lesson's text or settings, kept to check that
/// the name exists.
struct NameMention {
    line: usize,
    name: String,
}

/// The state of parsing a `.lesson` file, for either a real GPU or the simulator.
#[derive(Default)]
struct LessonParser<'a> {
    on_gpu: bool,
    lesson: Lesson,
    /// The script statements, each with its line number.
    statements: Vec<(usize, &'a str)>,
    goal_lines: Vec<usize>,
    set_up_lines: Vec<usize>,
    mentions: Vec<NameMention>,
    /// Whether the current step has had a command yet.
    has_commands: bool,
    /// The line that opened a block of code, until it is closed.
    fence: Option<usize>,
}

impl<'a> LessonParser<'a> {
    fn new(on_gpu: bool) -> Self {
        let lesson = Lesson { format: 1, profile: "h100".into(), ..Lesson::default() };
        Self { on_gpu, lesson, ..Self::default() }
    }

    fn read(mut self, text: &'a str) -> Result<Lesson, ScriptError> {
        for (line, number) in script::lines(text).zip(1..) {
            if !self.take_as_code(line, number) {
                self.line(line.trim(), number).map_err(|error| ScriptError::new(number, error))?;
            }
        }
        if let Some(number) = self.fence {
            return Err(ScriptError::new(number, "this block of code is never closed with ```"));
        }
        if self.lesson.title.is_empty() || self.lesson.slides.is_empty() {
            let problem =
                "a lesson needs a `title:` line, and at least one step that starts with `## `";
            return Err(ScriptError::new(1, problem));
        }
        let lines = script::expand(&self.statements, &mut ScriptScope::default())?;
        check_profiles(&lines)?;
        self.check_mentions(&lines)?;
        self.assign_to_slides(script::with_implied(lines, false));
        let has_fit = self.lesson.fit_spec.is_some();
        for slide in &mut self.lesson.slides {
            check(slide, has_fit).map_err(|error| ScriptError::new(slide.line, error))?;
            // In format 1 the memory panel also had bars for addresses and the host.
            if self.lesson.format == 1 && slide.panels.contains(&LessonPanel::Memory) {
                slide.panels.extend([LessonPanel::Addresses, LessonPanel::Host]);
            }
        }
        Ok(self.lesson)
    }

    /// Adds the line as text if it is part of a fenced code block, and returns whether it was. Such
    /// a line is taken literally, even if it looks like a comment or a figure.
    fn take_as_code(&mut self, line: &str, number: usize) -> bool {
        let is_fence = self.lesson.format >= 2 && line.trim_start().starts_with("```");
        let slide = self.lesson.slides.last_mut().filter(|_| is_fence || self.fence.is_some());
        let Some(slide) = slide else { return false };
        if is_fence {
            self.fence = self.fence.xor(Some(number));
        }
        let line = if is_fence { "```".into() } else { line.replace('\t', "    ") };
        let text = if self.has_commands { &mut slide.after } else { &mut slide.before };
        add_prose(text, &clean(&line).replace('{', "{{"));
        true
    }

    /// Checks that every name in the text and the settings is one that the lesson creates.
    fn check_mentions(&self, lines: &[ScriptLine]) -> Result<(), ScriptError> {
        let roles: Vec<_> = Role::iter().map(|role| role.to_string()).collect();
        let roles = roles.iter().map(String::as_str).filter(|_| self.lesson.recording.is_some());
        let made = lines.iter().filter_map(|line| line.command.defines());
        let names = || made.clone().chain(BUILT_IN_NAMES).chain(roles.clone());
        for NameMention { line, name } in &self.mentions {
            if !names().any(|made| made == name) {
                let hint = suggestion(name, names());
                let problem = match self.lesson.recording {
                    Some(_) => format!("`{name}` is not a role{hint}"),
                    None => format!("no command makes `{name}`{hint}"),
                };
                return Err(ScriptError::new(*line, problem));
            }
        }
        Ok(())
    }

    /// Gives each command to its step. An implied one goes with the command that follows it.
    fn assign_to_slides(&mut self, lines: Vec<ScriptLine>) {
        let mut implied = Vec::new();
        for line in lines {
            let Some(slide) = self.lesson.slides.iter_mut().rfind(|slide| slide.line < line.number)
            else {
                implied.push(line);
                continue;
            };
            slide.lines.append(&mut implied);
            if self.goal_lines.contains(&line.number) {
                slide.goal.push(line.clone());
            }
            if self.set_up_lines.contains(&line.number) {
                slide.set_up = slide.lines.len() + 1;
            }
            slide.lines.push(line);
        }
    }

    /// The line without its `gpu` or `sim` prefix, or nothing if it is for the other machine.
    fn for_this_machine(&self, line: &'a str) -> Option<&'a str> {
        let (ours, theirs) = if self.on_gpu { ("gpu", "sim") } else { ("sim", "gpu") };
        if without_prefix(line, theirs).is_some() {
            return None;
        }
        Some(without_prefix(line, ours).unwrap_or(line))
    }

    fn line(&mut self, line: &'a str, number: usize) -> anyhow::Result<()> {
        let Some(line) = self.for_this_machine(line) else { return Ok(()) };
        if let Some(title) = line.strip_prefix("## ") {
            self.begin_slide(title, number);
            Ok(())
        } else if line.starts_with('#') {
            Ok(())
        } else if self.lesson.slides.is_empty() {
            self.header(line)
        } else {
            self.body(line, number)
        }
    }

    /// A step shows the panels of the one before, until it names its own.
    fn begin_slide(&mut self, title: &str, line: usize) {
        let panels = match self.lesson.slides.last() {
            Some(last) => last.panels.clone(),
            None if self.lesson.recording.is_some() => {
                vec![LessonPanel::Memory, LessonPanel::Timeline]
            }
            None => vec![LessonPanel::Memory, LessonPanel::Steps],
        };
        let title = clean(title).into();
        self.lesson.slides.push(LessonStep { title, line, panels, ..LessonStep::default() });
        self.has_commands = false;
    }

    fn header(&mut self, line: &str) -> anyhow::Result<()> {
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        let value = clean(value.trim()).into_owned();
        let whole = || value.parse::<u32>().map_err(|_| anyhow!("`{value}` is not a whole number"));
        match key {
            "" => {}
            "format" if whole()? > FORMAT => {
                bail!("lesson format {value} needs a newer gpumem-tui");
            }
            "format" => self.lesson.format = whole()?.max(1),
            "title" => self.lesson.title = value,
            "about" => self.lesson.about = value,
            "minutes" => self.lesson.minutes = whole()?,
            "profile" => {
                check_profile(&value)?;
                self.lesson.profile = value;
            }
            "gpu-needs" => self.lesson.gpu_needs = Some(value.parse()?),
            "no-gpu" => self.lesson.no_gpu = Some(value),
            "recording" => {
                ensure!(self.lesson.format >= 2, "`recording:` needs `format: 2` above it");
                ensure!(!value.is_empty(), "`recording:` needs the name of a file");
                self.lesson.recording = Some(value);
            }
            "fit" => {
                ensure!(self.lesson.recording.is_some(), "`fit:` needs `recording:` above it");
                self.lesson.fit_spec = Some(FitSpec::parse(&value)?);
            }
            _ => bail!(
                "before the first `## ` step there can only be {}{}",
                HEADERS.join(", "),
                suggestion(key, HEADERS)
            ),
        }
        Ok(())
    }

    /// Parses a line that has a prompt, followed by commands or by a moment in the recording.
    fn prompted(&mut self, prompt: &str, rest: &'a str, number: usize) -> anyhow::Result<()> {
        let has_recording = self.lesson.recording.is_some();
        let Some(slide) = self.lesson.slides.last_mut() else { return Ok(()) };
        if prompt == "at" {
            ensure!(has_recording, "`at>` needs a `recording:` line in the header");
            ensure!(slide.destination.is_none(), "a step has one `at>` at most");
            slide.destination = Some((LessonDestination::parse(rest)?, number));
            self.has_commands = true;
            return Ok(());
        }
        ensure!(!has_recording, "a lesson with a recording runs no commands; `at>` moves in it");
        let acts = script::statements(rest).into_iter().any(|it| !it.starts_with("expect"));
        ensure!(
            self.lesson.format == 1 || !acts || slide.after.is_empty(),
            "the text above this line would be shown only after it has run; start a new `## ` step"
        );
        match prompt {
            "solution" => slide.has_solution = true,
            "goal" => self.goal_lines.push(number),
            "setup" => {
                ensure!(!self.has_commands, "`setup>` goes before its step's other commands");
                self.set_up_lines.push(number);
            }
            _ => {}
        }
        self.has_commands |= prompt != "setup";
        for statement in script::statements(rest) {
            if !statement.starts_with("expect") && prompt != "setup" {
                slide.preview.push(clean(statement).into());
            }
            self.statements.push((number, statement));
        }
        Ok(())
    }

    fn body(&mut self, line: &'a str, number: usize) -> anyhow::Result<()> {
        let (prompts, settings) = if self.lesson.format == 1 {
            (FORMAT_1_PROMPTS, FORMAT_1_SETTINGS)
        } else {
            (PROMPTS, SETTINGS)
        };
        if let Some((prompt, rest)) = line.split_once('>').filter(|(it, _)| prompts.contains(it)) {
            return self.prompted(prompt, rest, number);
        }
        let Lesson { slides, values, fit_spec, .. } = &mut self.lesson;
        let Some(slide) = slides.last_mut() else { return Ok(()) };
        if let Some((name, figure)) =
            line.strip_prefix("let ").and_then(|rest| rest.split_once('='))
        {
            let figure = Figure::parse(figure.trim())?;
            if let Some(name) = figure.of.clone() {
                self.mentions.push(NameMention { line: number, name });
            }
            values.push(LetDefinition { name: name.trim().into(), line: number, figure });
            return Ok(());
        }
        if let Some((key, value)) = line.split_once(':')
            && key.chars().all(|c| c.is_ascii_lowercase())
        {
            if matches!(key, "light" | "zoom") {
                for name in words(value) {
                    self.mentions.push(NameMention { line: number, name: name.into() });
                }
            }
            if settings.contains(&key) {
                return set(slide, key, value.trim());
            }
            let hint = suggestion(key, settings.iter().copied());
            if key.len() >= SHORTEST_SETTING && !hint.is_empty() {
                bail!("`{key}:` is not a setting{hint}");
            }
        }
        for name in template::names(line, values, fit_spec.is_some())? {
            self.mentions.push(NameMention { line: number, name });
        }
        add_text(slide, &clean(line), self.has_commands)
    }
}

/// What follows `machine: `, or the commands of `machine> ...` with their `>`.
fn without_prefix<'a>(line: &'a str, machine: &str) -> Option<&'a str> {
    let rest = line.strip_prefix(machine)?;
    if rest.starts_with('>') { Some(rest) } else { rest.strip_prefix(": ") }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([' ', ',']).filter(|word| !word.is_empty())
}

/// Parses a word as one of an enum's variants. `noun` names them in the error.
fn variant<T: FromStr + VariantNames>(word: &str, noun: &str) -> anyhow::Result<T> {
    let hint = || suggestion(word, T::VARIANTS.iter().copied());
    word.parse().map_err(|_| anyhow!("`{word}` is not a {noun}{}", hint()))
}

fn set(slide: &mut LessonStep, key: &str, value: &str) -> anyhow::Result<()> {
    let panel = |word| variant::<LessonPanel>(word, "panel");
    match (key, value) {
        ("show", _) => slide.panels = words(value).map(panel).collect::<Result<_, _>>()?,
        ("light", _) => slide.light = words(value).map(Into::into).collect(),
        ("zoom", _) => slide.zoom = Some(value.into()),
        // Format 1 could draw the map in rows of equal width. It is now always to scale.
        ("scale", "true" | "equal") => {}
        ("group", _) => slide.grouping = Some(variant(value, "grouping")?),
        ("lane", _) => {
            let lanes = [LaneKind::Device, LaneKind::Pinned, LaneKind::Host, LaneKind::Addresses];
            slide.lane = lanes.into_iter().find(|lane| lane.to_string() == value);
            ensure!(
                slide.lane.is_some(),
                "`lane:` is device, pinned, host or addresses, not `{value}`"
            );
        }
        ("axis", "clock" | "steps") => slide.by_clock = value == "clock",
        ("monitor", _) => match script::parse_duration(value)? {
            Duration::ZERO => bail!("a monitor needs a period above zero"),
            period => {
                slide.monitor = Some(period);
                slide.by_clock = true;
            }
        },
        ("scale", _) => bail!("`scale:` is true or equal, not `{value}`"),
        _ => bail!("`{key}:` is clock or steps, not `{value}`"),
    }
    Ok(())
}

/// Adds a line to a slide's question, its answers, or the text before or after its commands.
fn add_text(slide: &mut LessonStep, line: &str, has_commands: bool) -> anyhow::Result<()> {
    if let Some(text) = line.strip_prefix("? ") {
        ensure!(!has_commands, "a question goes before its step's commands");
        ensure!(slide.question.is_none(), "a step has one question at most");
        slide.question = Some(QuizQuestion { text: text.into(), ..QuizQuestion::default() });
    } else if has_commands {
        add_prose(&mut slide.after, line);
    } else if let Some(question) = &mut slide.question
        && let Some((mark @ ("- " | "* "), answer)) = line.split_at_checked(2)
    {
        if mark == "* " {
            ensure!(question.right.is_none(), "only one answer can be marked right");
            question.right = Some(question.answers.len());
        }
        question.answers.push(answer.into());
    } else {
        add_prose(&mut slide.before, line);
    }
    Ok(())
}

fn add_prose(text: &mut String, line: &str) {
    if !text.is_empty() || !line.is_empty() {
        text.push_str(line);
        text.push('\n');
    }
}

fn check(slide: &LessonStep, has_fit: bool) -> anyhow::Result<()> {
    if let Some(question) = &slide.question {
        ensure!(
            question.right.is_some() && (2..=MAX_ANSWERS).contains(&question.answers.len()),
            "this step's question needs 2 to {MAX_ANSWERS} answers: the right one after `* `, \
             the others after `- `"
        );
        ensure!(slide.has_action(), "this step asks a question but runs no command to answer it");
    }
    if slide.goal.is_empty() {
        ensure!(!slide.has_solution, "this task has a `solution>` but no `goal>`");
    } else {
        let is_expectation = |line: &ScriptLine| matches!(line.command, Command::Expect(_));
        ensure!(slide.goal.iter().all(is_expectation), "`goal>` takes only `expect` lines");
        ensure!(!slide.preview.is_empty(), "this task has a `goal>` but no `solution>`");
    }
    let shows_fit = slide.panels.contains(&LessonPanel::Fit);
    ensure!(has_fit || !shows_fit, "the panel `fit` needs `fit:` in the header");
    Ok(())
}
