//! What the supervisor does only for processes that it has attached to.

use std::path::PathBuf;
use std::time::Duration;

use gpumem_core::model::ProcessEnd;
use gpumem_core::store::Track;
use gpumem_driver::observe::NvmlThread;
use gpumem_protocol::attach::AgentRequest;

use super::Supervisor;
use crate::clock;
use crate::gpu_monitor::GpuMonitor;
use crate::process::TracedProcess;

impl Supervisor {
    /// Follows the processes whose agents make a ring in the folder.
    pub fn attached(folder: PathBuf, nvml: NvmlThread, interval: Duration) -> Self {
        Self::empty(Some(folder), GpuMonitor::Nvml(nvml), interval, None)
    }

    /// Returns whether an attached process's tracks have begun.
    pub fn has_listed_existing(&self, pid: u32) -> bool {
        let is_its_own = |track: &&Track| track.info.pid == Some(pid);
        match self.processes.get(&pid) {
            Some(process) => !process.awaits_existing(),
            None => self.history().tracks.iter().filter(is_its_own).any(|it| it.info.covers.blocks),
        }
    }

    /// Returns whether any attached process still reports. One that has called exec does not.
    pub fn has_agents(&self) -> bool {
        self.processes.values().any(|it| it.ring().is_some() && !it.awaits_existing())
    }

    pub fn ask_agents(&mut self, request: AgentRequest) {
        self.processes.values_mut().for_each(|process| process.ask_agent(request));
    }

    pub fn awaits_agents(&self) -> bool {
        self.processes.values().any(TracedProcess::awaits_agent)
    }

    pub fn note_on_all(&mut self, note: &str) {
        self.processes.values_mut().for_each(|process| process.note(note));
    }

    /// Closes the tracks of attached processes, which may well run on.
    pub fn finish_attached(&mut self) {
        self.sample(clock::now());
        self.catch_up();
        for mut process in std::mem::take(&mut self.processes).into_values() {
            let ending = process.ending(&mut self.host);
            let is_running = ending == ProcessEnd::OutlivedMain;
            if is_running && process.ring().is_none() {
                process.note("It called exec, which ended its trace; attach again to follow it.");
            }
            process.close(if is_running { ProcessEnd::Detached } else { ending }, &mut self.sink);
        }
    }
}
