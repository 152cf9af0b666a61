//! NVML on a thread of its own, so that a hang there costs its figures and nothing else.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use gpumem_core::model::{Census, Gpu};

use super::{GPUS, Host, Numbering, Possible};

/// Without persistence mode NVML takes seconds to start.
const PATIENCE: Duration = Duration::from_secs(3);

type Job = Box<dyn FnOnce(&mut Host) + Send>;

#[derive(Default)]
pub struct Patient {
    jobs: Option<Sender<Job>>,
    /// Closes when a job that took too long has ended after all.
    overdue: Option<Receiver<()>>,
}

/// If the thread cannot start, the channel closes and every question goes unanswered.
fn start_thread() -> Sender<Job> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let _ = std::thread::Builder::new().spawn(move || {
        let mut host = Host::default();
        for job in jobs {
            job(&mut host);
        }
    });
    sender
}

impl Patient {
    fn is_stuck(&self) -> bool {
        self.overdue.as_ref().is_some_and(|job| job.try_recv() == Err(TryRecvError::Empty))
    }

    fn ask<T: Send + 'static>(
        &mut self,
        question: impl FnOnce(&mut Host) -> T + Send + 'static,
    ) -> Option<T> {
        // Each question behind a hung one would cost the caller another full wait.
        if self.is_stuck() {
            return None;
        }
        self.overdue = None;
        let (answer_sender, answer) = mpsc::channel();
        let (while_running, job_end) = mpsc::channel();
        let job = move |host: &mut Host| {
            // The caller may have given up.
            let _ = answer_sender.send(question(host));
            drop(while_running);
        };
        self.jobs.get_or_insert_with(start_thread).send(Box::new(job)).ok()?;
        let answer = answer.recv_timeout(PATIENCE).ok();
        if answer.is_none() {
            self.overdue = Some(job_end);
        }
        answer
    }

    pub fn read(&mut self, uuid: &str, with_processes: bool) -> Option<Gpu> {
        let uuid = uuid.to_owned();
        self.ask(move |_| GPUS.read(&uuid, with_processes))?
    }

    /// See `Gpus::possible`.
    pub fn possible(
        &mut self,
        numbering: Numbering,
        ordinal: u16,
        uuid: Option<String>,
    ) -> Possible {
        self.ask(move |_| GPUS.possible(numbering, ordinal, uuid.as_deref())).unwrap_or_default()
    }

    /// `wanted` is the start of a UUID, or a MIG instance's older name.
    pub fn uuid_meant_by(&mut self, wanted: &str) -> Option<String> {
        let wanted = wanted.to_owned();
        self.ask(move |_| {
            let mut uuids = GPUS.identities().into_iter().map(|(uuid, _)| uuid);
            uuids.find(|uuid| uuid.starts_with(GPUS.modern_name(&wanted)))
        })?
    }

    pub fn census(&mut self) -> Option<Census> {
        self.ask(|host| GPUS.census(host))
    }
}
