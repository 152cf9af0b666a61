//! Has one of a process's threads start the agent, at a moment when that is safe.
//!
//! `pthread_create` takes the locks of malloc and of the loader. So the thread must either be waiting
//! in a system call that neither of those makes, or be running the interpreter's own code.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use itertools::Itertools;
use procfs::process::{MMPermissions, MemoryMap, Process};

use super::decline::Decline;
use super::interpreter::Interpreter;
use super::permission;
use super::stopped_thread::StoppedThread;
use super::stub::{self, StubCall};

const SEARCH_FOR: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(2);
/// The stub and `pthread_create` together use less than a third of this.
const STACK_NEEDED: u64 = 32 << 10;
/// glibc needs signals 32 and 33 in every thread, for `pthread_cancel` and `setuid`.
const ALL_SIGNALS: u64 = !(0b11 << 31);
/// The kernel goes on with these after a stop, and the thread notices nothing.
const RESTARTED_WAITS: [i64; 15] = [
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_pause,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_accept,
    libc::SYS_accept4,
];
/// These fail with EINTR after any stop, as after Ctrl-Z, and Python then calls them again.
const INTERRUPTED_WAITS: [i64; 3] =
    [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];

/// What a thread is doing, in the order in which we prefer to borrow it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Waiting,
    Running,
    WaitingInEpoll,
}

/// Returns `None` for a system call in which the thread may hold a lock.
fn activity_in(call: i64, second_argument: u64) -> Option<Activity> {
    // Condition variables and semaphores wait in this way, and locks in the plain one.
    let is_condition = call == libc::SYS_futex
        && second_argument as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET;
    match call {
        _ if is_condition || RESTARTED_WAITS.contains(&call) => Some(Activity::Waiting),
        _ => INTERRUPTED_WAITS.contains(&call).then_some(Activity::WaitingInEpoll),
    }
}

/// Looks without stopping the thread. Some sandboxes do not show this, so any thread may be running.
fn activity_of(pid: i32, thread: i32) -> Option<Activity> {
    let line = fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall")).unwrap_or_default();
    let mut words = line.split(' ');
    let Some(call @ 0..) = words.next().and_then(|it| it.parse().ok()) else {
        return Some(Activity::Running);
    };
    activity_in(call, u64::from_str_radix(words.nth(1)?.trim_start_matches("0x"), 16).ok()?)
}

/// Lists the threads that are worth a try. The main one comes last, since the program's signals are
/// meant for it.
fn threads_to_try(process: &Process) -> Result<Vec<i32>, Decline> {
    let threads = process.tasks()?.flatten().map(|task| task.tid);
    let ranked =
        threads.filter_map(|it| Some((activity_of(process.pid, it)?, it == process.pid, it)));
    Ok(ranked.sorted().map(|(.., thread)| thread).collect())
}

/// A process that has passed every check, and holds the stub.
struct Injection<'a> {
    memory: File,
    maps: Vec<MemoryMap>,
    interpreter: Interpreter,
    stub: u64,
    caught_signals: u64,
    source: &'a str,
}

impl Injection<'_> {
    fn has_stack_room(&self, top: u64) -> bool {
        let holds_it = |map: &MemoryMap| {
            let (start, end) = map.address;
            map.perms.contains(MMPermissions::WRITE) && start + STACK_NEEDED <= top && top < end
        };
        self.maps.iter().any(holds_it)
    }

    /// Returns whether the moment was safe, and the thread is now on its way into the stub.
    fn try_on(&self, thread: &StoppedThread) -> io::Result<bool> {
        let (stopped, mask) = (thread.registers()?, thread.signal_mask()?);
        let is_waiting = stub::was_waiting(&stopped)
            && activity_in(stopped.orig_rax as i64, stopped.rsi).is_some();
        // Python's signal handler may have interrupted malloc, and its signal is blocked meanwhile.
        let is_interpreting =
            self.interpreter.safe_code.contains(&stopped.rip) && mask & self.caught_signals == 0;
        if !(is_waiting || is_interpreting) || !self.has_stack_room(stopped.rsp) {
            return Ok(false);
        }
        let call =
            StubCall::new(&stopped, mask, (self.stub, self.interpreter.functions), self.source)
                .ok_or_else(|| io::Error::other("the path of its temporary folder is too long"))?;
        // After an exec this fails, since the file stands for the memory that was there before.
        self.memory.write_all_at(&call.stack, call.registers.rsp)?;
        // Up to here nothing has changed, and from here on the stub puts everything back.
        thread.set_registers(call.registers)?;
        thread.set_signal_mask(ALL_SIGNALS).map(|()| true).or(Ok(true))
    }
}

/// Starts a thread in the process that runs `source`.
pub fn start_agent(process: &Process, source: &str) -> Result<(), Decline> {
    let denied = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => permission::why_denied(process),
        _ => error.into(),
    };
    permission::check_state(process)?;
    if !is_x86_feature_detected!("xsave") {
        return Err(Decline::OtherProcessor);
    }
    let path = format!("/proc/{}/mem", process.pid);
    let memory = File::options().read(true).write(true).open(path).map_err(denied)?;
    let maps = process.maps()?.0;
    let interpreter = Interpreter::of(process, &maps, &memory)?;
    let stub = interpreter.place_stub(&memory)?;
    let mut injection = Injection { memory, maps, interpreter, stub, caught_signals: 0, source };
    let began = Instant::now();
    while began.elapsed() < SEARCH_FOR {
        injection.caught_signals = process.status()?.sigcgt;
        let threads = threads_to_try(process)?;
        let mut denials = 0;
        for &thread in &threads {
            match StoppedThread::with(thread, |stopped| injection.try_on(stopped)) {
                Ok(Some(true)) => return Ok(()),
                Ok(_) => {}
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                // A thread that is ending, or that another `attach` has just stopped, gives this too.
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => denials += 1,
                Err(error) => return Err(denied(error)),
            }
        }
        if denials > 0 && denials == threads.len() && began.elapsed() > SEARCH_FOR / 10 {
            return Err(permission::why_denied(process));
        }
        std::thread::sleep(BETWEEN_TRIES);
        injection.maps = process.maps()?.0;
    }
    Err(Decline::NoSafeMoment)
}
