//! Runs NVML on its own thread, so that a hang in NVML loses only its figures.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use gpumem_core::model::{GpuInventory, GpuStatus};

use super::{DeviceOrder, GPUS, GpuCandidates, HostMonitor};

/// How long to wait for an answer. Without persistence mode NVML takes seconds to start.
const TIMEOUT: Duration = Duration::from_secs(3);

/// One query to run on the NVML thread.
type NvmlQuery = Box<dyn FnOnce(&mut HostMonitor) + Send>;

/// Runs NVML queries on a background thread with a timeout, so that a hung NVML cannot block the
/// caller.
#[derive(Default)]
pub struct NvmlThread {
    jobs: Option<Sender<NvmlQuery>>,
    /// A channel that closes when a query that timed out finally ends.
    overdue: Option<Receiver<()>>,
}

/// Starts the NVML thread. If it cannot start, the channel closes and every query returns `None`.
fn start_thread() -> Sender<NvmlQuery> {
    let (sender, jobs) = mpsc::channel::<NvmlQuery>();
    let _ = std::thread::Builder::new().spawn(move || {
        let mut host = HostMonitor::default();
        for job in jobs {
            job(&mut host);
        }
    });
    sender
}

impl NvmlThread {
    fn is_stuck(&self) -> bool {
        self.overdue.as_ref().is_some_and(|job| job.try_recv() == Err(TryRecvError::Empty))
    }

    fn query<T: Send + 'static>(
        &mut self,
        question: impl FnOnce(&mut HostMonitor) -> T + Send + 'static,
    ) -> Option<T> {
        // Each query queued behind a hung one would cost the caller another full timeout.
        if self.is_stuck() {
            return None;
        }
        self.overdue = None;
        let (answer_sender, answer) = mpsc::channel();
        let (while_running, job_end) = mpsc::channel();
        let job = move |host: &mut HostMonitor| {
            // The caller may have given up.
            let _ = answer_sender.send(question(host));
            drop(while_running);
        };
        self.jobs.get_or_insert_with(start_thread).send(Box::new(job)).ok()?;
        let answer = answer.recv_timeout(TIMEOUT).ok();
        if answer.is_none() {
            self.overdue = Some(job_end);
        }
        answer
    }

    pub fn read(&mut self, uuid: &str, with_processes: bool) -> Option<GpuStatus> {
        let uuid = uuid.to_owned();
        self.query(move |_| GPUS.read(&uuid, with_processes))?
    }

    /// Calls `NvmlSession::candidates`, and returns no candidates on a timeout.
    pub fn candidates(
        &mut self,
        numbering: DeviceOrder,
        ordinal: u16,
        uuid: Option<String>,
    ) -> GpuCandidates {
        self.query(move |_| GPUS.candidates(numbering, ordinal, uuid.as_deref()))
            .unwrap_or_default()
    }

    /// Returns the full UUID for `wanted`, which is the start of a UUID or a MIG instance's legacy
    /// name.
    pub fn resolve_uuid(&mut self, wanted: &str) -> Option<String> {
        let wanted = wanted.to_owned();
        self.query(move |_| {
            let mut uuids = GPUS.identities().into_iter().map(|(uuid, _)| uuid);
            uuids.find(|uuid| uuid.starts_with(GPUS.resolve_legacy_name(&wanted)))
        })?
    }

    pub fn inventory(&mut self) -> Option<GpuInventory> {
        self.query(|host| GPUS.inventory(host))
    }
}
