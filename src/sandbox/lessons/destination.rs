//! Parses a step's `at>` line, and finds that moment in the lesson's recording.

use anyhow::{Context, Result, anyhow, bail};
use gpumem_analysis::query::{TrackAnalysis, fullest_position};
use gpumem_core::model::{EventId, Phase};
use gpumem_core::store::Track;

/// The moment in a lesson's recording that a step jumps to, as written after `at>`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LessonDestination {
    Start,
    End,
    Peak,
    Failure,
    Event(u64),
    /// The end of the phase in which the model is built.
    SetUp,
    /// The end of an iteration, or of one of its phases.
    Iteration(u32, Option<Phase>),
}

impl LessonDestination {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let whole = |word: &str| anyhow!("`{word}` is not a whole number");
        let iteration =
            |word: &str, phase| Ok(Self::Iteration(word.parse().map_err(|_| whole(word))?, phase));
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["start"] => Ok(Self::Start),
            ["end"] => Ok(Self::End),
            ["peak"] => Ok(Self::Peak),
            ["failure"] => Ok(Self::Failure),
            ["setup"] => Ok(Self::SetUp),
            ["event", word] => Ok(Self::Event(word.parse().map_err(|_| whole(word))?)),
            ["iteration", word] => iteration(word, None),
            ["iteration", word, "forward"] => iteration(word, Some(Phase::Forward)),
            ["iteration", word, "backward"] => iteration(word, Some(Phase::Backward)),
            ["iteration", word, "optimizer"] => iteration(word, Some(Phase::Optimizer)),
            _ => bail!(
                "`at>` takes start, end, peak, failure, setup, `event N` or `iteration N`, which \
                 may have forward, backward or optimizer after it"
            ),
        }
    }

    pub(super) fn position(self, track: &Track, analysis: &TrackAnalysis) -> Result<EventId> {
        let end_of = |iteration: Option<u32>, phase: Option<Phase>| {
            let stages = analysis.stages().filter(|(stage, _)| {
                stage.iteration == iteration && phase.is_none_or(|phase| phase == stage.phase)
            });
            stages.last().map(|(_, events)| events.end)
        };
        let iterations =
            analysis.stages().filter_map(|(stage, _)| stage.iteration).max().unwrap_or(0);
        match self {
            Self::Start => Ok(EventId::FIRST),
            Self::End => Ok(track.end()),
            Self::Peak => Ok(fullest_position(track)),
            Self::Failure => {
                let (id, _) = track.first_failure().context("the recording has no failure")?;
                Ok(id + 1)
            }
            Self::Event(number) if number <= track.end().0 => Ok(EventId(number)),
            Self::Event(_) => bail!("the recording has only {} events", track.end().0),
            Self::SetUp => {
                end_of(None, Some(Phase::Setup)).context("the recording shows no set-up phase")
            }
            Self::Iteration(number, phase) => end_of(Some(number), phase).with_context(|| {
                format!("the recording shows no such phase; its iterations number {iterations}")
            }),
        }
    }
}
