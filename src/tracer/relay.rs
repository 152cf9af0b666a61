//! Passes a trace on to the recording and the screen, for `run` and `attach` alike.

use std::process::ExitStatus;

use gpumem_analysis::debug::DebugRequest;
use gpumem_core::model::{ProgramStop, Record};
use gpumem_core::store::History;

use super::program::Program;
use super::screen_connection::ScreenConnection;
use super::sources::SourceRecorder;
use super::supervisor::Supervisor;
use super::tracer::PAUSE;

/// Receives a trace's records and its report, apart from what goes to the screen.
pub trait TraceOutput {
    fn record(&mut self, records: &[Record]);
    /// This is called after the last record, and before anyone is told that the program has ended.
    fn close(&mut self);
    /// This is called in each round while there is no screen.
    fn warn(&mut self, history: &History);
    /// This is called only without a screen: at the end, and before that too if the program
    /// outlasts a SIGTERM.
    fn report(&mut self, history: &History);
    /// This is called in each round while the program is stopped and there is no screen.
    fn debug(&mut self, history: &History, stop: &ProgramStop) -> Option<DebugRequest>;
    /// This is called once the program has ended, before the report.
    fn finish_debugging(&mut self, history: &History);
}

/// The readers of a supervisor's records.
pub struct Relay {
    /// This becomes `None` once the screen is gone.
    pub viewer: Option<ScreenConnection>,
    pub has_screen: bool,
    sources: Option<SourceRecorder>,
}

impl Relay {
    pub fn new(has_screen: bool, sources: Option<SourceRecorder>) -> Self {
        let viewer = if has_screen { ScreenConnection::new().ok() } else { None };
        Self { viewer, has_screen, sources }
    }

    pub fn has_screen_left(&self) -> bool {
        self.has_screen && self.viewer.as_ref().is_none_or(|viewer| viewer.asks_to_detach)
    }

    /// Hands out the records that the supervisor has made since the last call.
    pub fn pass_on(
        &mut self,
        supervisor: &mut Supervisor,
        output: &mut impl TraceOutput,
        is_last: bool,
    ) {
        let mut records = supervisor.take_records();
        output.record(&records);
        if let Some(recorder) = &mut self.sources {
            let sources = recorder.read_for(&records, supervisor.sink(), is_last);
            let stored = recorder.as_stored(&sources);
            supervisor.learn(&stored);
            output.record(&stored);
            records.extend(sources);
        }
        if is_last {
            output.close();
        } else if !self.has_screen {
            output.warn(supervisor.history());
        }
        if let Some(viewer) = &mut self.viewer {
            viewer.show_trace(&records, supervisor.history());
        }
    }

    /// Shows the program's stop, output and status, and takes the screen's requests.
    pub fn show(
        &mut self,
        supervisor: &mut Supervisor,
        program: Option<&mut Program>,
        written: &[u8],
        status: Option<ExitStatus>,
    ) {
        // No program may wait for a screen that cannot show it.
        let is_blind = self.viewer.as_ref().is_none_or(ScreenConnection::has_fallen_behind);
        if self.has_screen && is_blind && !supervisor.debugger.is_free() {
            supervisor.debug(DebugRequest::Release);
        }
        let Some(viewer) = &mut self.viewer else { return };
        if supervisor.debugger.take_news() {
            viewer.show_stop(supervisor.debugger.stop());
        }
        viewer.keep_output(written);
        viewer.show_program(status);
        if !viewer.pass_controls(program, |request| supervisor.debug(request)) {
            self.viewer = None;
        }
    }

    /// Returns once the screen has everything, or has gone.
    pub fn wait_until_sent(mut self) {
        while self
            .viewer
            .as_mut()
            .is_some_and(|it| !it.has_sent_all() && it.pass_controls(None, drop))
        {
            std::thread::sleep(PAUSE);
        }
    }
}
