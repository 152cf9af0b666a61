//! Animation: automatic playback, and the brief highlight on what has just changed.

use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(100);
/// How many ticks a change stays highlighted.
const FLASH_TICKS: u8 = 12;
/// Playback stays on a sandbox step for this many ticks, long enough to read its line.
const TICKS_PER_STEP: u32 = 8;

/// The timers for automatic playback and for the brief highlight on what has just changed.
#[derive(Default)]
pub struct Playback {
    is_playing: bool,
    /// The ticks since playback began, or since the lesson's current screen appeared.
    ticks: u32,
    /// The ticks left until the highlight ends.
    flash: u8,
}

impl Playback {
    pub fn is_playing(&self) -> bool {
        self.is_playing
    }

    pub fn is_flashing(&self) -> bool {
        self.flash > 0
    }

    pub fn wants_ticks(&self) -> bool {
        self.is_playing || self.is_flashing()
    }

    /// Whether the next tick would leave the screen as it is.
    pub fn next_tick_is_unseen(&self) -> bool {
        !self.is_playing && self.flash > 1
    }

    pub fn set_playing(&mut self, is_playing: bool) {
        self.is_playing = is_playing;
        self.restart_clock();
    }

    pub(super) fn set_flashing(&mut self, is_flashing: bool) {
        self.flash = if is_flashing { FLASH_TICKS } else { 0 };
    }

    pub(super) fn fade(&mut self) {
        self.flash = self.flash.saturating_sub(1);
    }

    pub(super) fn count_tick(&mut self) {
        self.ticks += 1;
    }

    pub(super) fn restart_clock(&mut self) {
        self.ticks = 0;
    }

    pub(super) fn elapsed(&self) -> Duration {
        TICK * self.ticks
    }

    pub(super) fn is_step_due(&self) -> bool {
        self.ticks.is_multiple_of(TICKS_PER_STEP)
    }
}
