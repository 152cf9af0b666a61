//! The reasons for which a process is left alone, each with what its owner can do.

use std::io;

use procfs::ProcError;

const ALLOW: &str = "start the job as `gpumem-tui attach --allow -- PROGRAM`";
const RUN: &str = "start it as `gpumem-tui run -- PROGRAM`";

/// Why we do not attach to a process. Each text follows "cannot attach to PID:".
#[derive(Debug, thiserror::Error)]
pub enum Decline {
    #[error("there is no such process, or it has ended")]
    Gone,
    #[error("that is a thread of process {0}; give that PID")]
    Thread(i32),
    #[error("it is stopped; continue it first, with `fg` or `kill -CONT`")]
    Stopped,
    #[error("a debugger is attached to it ({0}); detach that first")]
    Debugged(String),
    #[error("it runs no CPython, so it needs `run`: {RUN}. `watch PID` shows its totals meanwhile")]
    NoPython,
    #[error("it runs {0}, and `attach` needs CPython 3.10 to 3.15 with the GIL; {RUN}")]
    OtherPython(String),
    #[error("it does not use glibc, or is still starting; {RUN}")]
    NoGlibc,
    #[error("its libraries have no room for the code that starts our thread; {ALLOW}")]
    NoRoomForCode,
    #[error("attaching through ptrace needs an x86-64 processor with XSAVE; {ALLOW}")]
    OtherProcessor,
    #[error("it uses a shadow stack, on which no call can be made for it; {ALLOW}")]
    ShadowStack,
    #[error("it has a seccomp filter of its own, which may kill it for starting a thread; {RUN}")]
    OwnSeccomp,
    #[error(
        "in 5 s none of its threads was at a point where it surely holds no lock; try again, or {ALLOW}"
    )]
    NoSafeMoment,
    #[error("it belongs to {0}; attach as that user, or as root")]
    OtherUser(String),
    #[error(
        "it has made itself non-dumpable, or has more groups or capabilities than we do; attach as \
         root with CAP_SYS_PTRACE"
    )]
    Privileged,
    #[error(
        "Yama's ptrace_scope is 1, which allows ptrace only on one's own children. Attach with sudo, \
         or {ALLOW}; root can lift it with `sysctl kernel.yama.ptrace_scope=0`"
    )]
    YamaDescendants,
    #[error("Yama's ptrace_scope is 2, which needs CAP_SYS_PTRACE. Attach with sudo, or {ALLOW}")]
    YamaAdministrators,
    #[error("Yama's ptrace_scope is 3, which forbids ptrace until a reboot; {ALLOW}")]
    YamaNobody,
    #[error(
        "a seccomp filter, as of a container, forbids ptrace here. Start the container with \
         `--cap-add SYS_PTRACE`, attach from the host, or {ALLOW}"
    )]
    Seccomp,
    #[error(
        "it belongs to {0}, and this root lacks CAP_SYS_PTRACE, as in a container. Attach as that \
         user, or start the container with `--cap-add SYS_PTRACE`"
    )]
    NoCapability(String),
    #[error("the system denies ptrace, perhaps through AppArmor or SELinux; {ALLOW}")]
    Denied,
    #[error(
        "it sees no folder that is writable, has 256 MiB free and is mounted without noexec, among \
         /dev/shm, /tmp, /var/tmp and its XDG_RUNTIME_DIR, TMPDIR and HOME"
    )]
    NoFolder,
    #[error("it has another user or mount namespace than the first rank; attach to it separately")]
    OtherNamespace,
    #[error(
        "its Python has not answered in {0} s: a call into C may be holding the GIL, or it is \
         starting or ending"
    )]
    NoAnswer(u64),
    #[error("you ended the wait for its Python, in which a call into C may be holding the GIL")]
    Interrupted,
    #[error("another `gpumem-tui` is tracing it, whose report `attach` gives for that PID alone")]
    Traced,
    /// The agent has given this reason, which follows "it".
    #[error("it {0}")]
    ByAgent(String),
    #[error("{0}")]
    Failed(io::Error),
}

impl From<io::Error> for Decline {
    fn from(error: io::Error) -> Self {
        // The memory of a process that has ended, or been replaced by an exec, reads as empty.
        let is_gone = matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof | io::ErrorKind::WriteZero
        );
        if is_gone || error.raw_os_error() == Some(libc::ESRCH) {
            Self::Gone
        } else {
            Self::Failed(error)
        }
    }
}

impl From<ProcError> for Decline {
    fn from(error: ProcError) -> Self {
        match error {
            ProcError::NotFound(_) | ProcError::Incomplete(_) => Self::Gone,
            ProcError::PermissionDenied(_) => Self::Denied,
            ProcError::Io(error, _) => error.into(),
            other => Self::Failed(io::Error::other(other)),
        }
    }
}
