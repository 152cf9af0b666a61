//! Lays out the code and the data with which one of a program's threads starts the agent.
#![allow(unsafe_code)]

use std::mem::offset_of;

use libc::user_regs_struct;

/// The code is preceded by this, so that no build of ours writes over another's.
pub const MARK: &[u8] = b"gpumem\0\0";
/// The ABI lets a function use so many bytes below the stack pointer.
const RED_ZONE: u64 = 128;
/// These are the state components of x87, SSE, AVX and AVX-512, which fit in `XSAVE_AREA` bytes.
const VECTOR_STATE: u32 = 0xe7;
const XSAVE_AREA: usize = 3072;
const XSAVE_ALIGNMENT: u64 = 64;
const DIRECTION_FLAG: u64 = 1 << 10;
/// These are the general registers, the flags and the return address.
const SAVED_WORDS: usize = 17;
const LONGEST_SOURCE: usize = 2048;
const SYSCALL_LENGTH: u64 = 2;
// The kernel leaves these in rax while it has yet to decide whether a system call starts again.
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;

/// The addresses, in the program, of the functions that the stub calls.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(non_snake_case)]
pub struct StubFunctions {
    pub errno_location: u64,
    pub pthread_create: u64,
    pub pthread_detach: u64,
    /// These two are called around `PyThreadState_New`.
    pub block_fork: u64,
    pub unblock_fork: u64,
    pub Py_IsInitialized: u64,
    pub PyInterpreterState_Main: u64,
    pub PyThreadState_New: u64,
    pub PyEval_RestoreThread: u64,
    pub PyDict_New: u64,
    pub PyRun_StringFlags: u64,
    pub Py_DecRef: u64,
    pub PyThreadState_Clear: u64,
    pub PyThreadState_DeleteCurrent: u64,
}

/// What the stub reads. It has no padding.
#[repr(C)]
struct StubArguments {
    functions: StubFunctions,
    thread: u64,
    signal_mask: u64,
    no_time: [u64; 2],
    rax_after_signal: u64,
    rip_after_signal: u64,
    /// This is the Python code that the agent runs, as a C string.
    source: [u8; LONGEST_SOURCE],
}

macro_rules! assemble {
    ([$($function:ident),*], [$($field:ident),*], [$($call:ident),*]) => {
        std::arch::global_asm!(
            include_str!("stub.s"),
            $($function = const offset_of!(StubArguments, functions.$function),)*
            $($field = const offset_of!(StubArguments, $field),)*
            $($call = const libc::$call,)*
            SIZE = const size_of::<StubArguments>(),
            READ_WRITE = const libc::PROT_READ | libc::PROT_WRITE,
            PRIVATE_ANONYMOUS = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            RIP = const (SAVED_WORDS - 1) * size_of::<u64>(),
            RED_ZONE = const RED_ZONE,
            VECTOR_STATE = const VECTOR_STATE,
            Py_file_input = const 257,
        );
    };
}

assemble!(
    [
        errno_location,
        pthread_create,
        pthread_detach,
        block_fork,
        unblock_fork,
        Py_IsInitialized,
        PyInterpreterState_Main,
        PyThreadState_New,
        PyEval_RestoreThread,
        PyDict_New,
        PyRun_StringFlags,
        Py_DecRef,
        PyThreadState_Clear,
        PyThreadState_DeleteCurrent
    ],
    [thread, signal_mask, no_time, rax_after_signal, rip_after_signal, source],
    [SYS_mmap, SYS_munmap, SYS_ppoll, SYS_rt_sigprocmask, SIG_SETMASK, EINTR]
);

unsafe extern "C" {
    static gpumem_stub_start: u8;
    static gpumem_stub_end: u8;
}

/// Returns `MARK` and the code after it.
pub fn marked_code() -> Vec<u8> {
    let (start, end) = (&raw const gpumem_stub_start, &raw const gpumem_stub_end);
    // SAFETY: the two labels enclose the stub's bytes, in a section that never changes.
    [MARK, unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }].concat()
}

/// Returns whether the stop has interrupted a system call that was waiting.
pub fn was_waiting(stopped: &user_regs_struct) -> bool {
    let interruptions = [libc::EINTR.into(), ERESTARTSYS, ERESTARTNOHAND, ERESTART_RESTARTBLOCK];
    stopped.orig_rax as i64 >= 0 && interruptions.contains(&(stopped.rax as i64).wrapping_neg())
}

/// Returns the rax and the rip with which the kernel would have resumed the thread: if no signal
/// handler ran first, and if one did.
fn resumptions(stopped: &user_regs_struct) -> [(u64, u64); 2] {
    let unchanged = (stopped.rax, stopped.rip);
    let again = |call: u64| (call, stopped.rip - SYSCALL_LENGTH);
    let interrupted = (-i64::from(libc::EINTR) as u64, stopped.rip);
    match (stopped.rax as i64).wrapping_neg() {
        _ if (stopped.orig_rax as i64) < 0 => [unchanged; 2],
        ERESTARTSYS | ERESTARTNOHAND => [again(stopped.orig_rax), interrupted],
        ERESTART_RESTARTBLOCK => [again(libc::SYS_restart_syscall as u64), interrupted],
        ERESTARTNOINTR => [again(stopped.orig_rax); 2],
        _ => [unchanged; 2],
    }
}

/// A call of the stub: the bytes for the unused part of a thread's stack, and its new registers.
pub struct StubCall {
    /// These bytes go to `registers.rsp`.
    pub stack: Vec<u8>,
    pub registers: user_regs_struct,
}

impl StubCall {
    /// `marked` is where `marked_code` lies in the program. Returns `None` if the source is too long.
    pub fn new(
        stopped: &user_regs_struct,
        signal_mask: u64,
        (marked, functions): (u64, StubFunctions),
        text: &str,
    ) -> Option<Self> {
        let [(rax, rip), (rax_after_signal, rip_after_signal)] = resumptions(stopped);
        let mut source = [0; LONGEST_SOURCE];
        source[..LONGEST_SOURCE - 1].get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        let arguments = StubArguments {
            functions,
            thread: 0,
            signal_mask,
            no_time: [0; 2],
            rax_after_signal,
            rip_after_signal,
            source,
        };
        // SAFETY: the structure has only integers and no padding, so each of its bytes is valid.
        let arguments: [u8; size_of::<StubArguments>()] = unsafe { std::mem::transmute(arguments) };
        let user_regs_struct { rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, .. } = *stopped;
        let user_regs_struct { r12, r13, r14, r15, eflags, .. } = *stopped;
        let saved: [u64; SAVED_WORDS] =
            [rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, eflags, rip];
        let saved_at = stopped.rsp.checked_sub(RED_ZONE + size_of_val(&saved) as u64)?;
        let lowest = saved_at.checked_sub((XSAVE_AREA + arguments.len()) as u64)?;
        let rsp = lowest / XSAVE_ALIGNMENT * XSAVE_ALIGNMENT;
        let mut stack = [&[0; XSAVE_AREA][..], &arguments].concat();
        stack.resize((saved_at - rsp) as usize, 0);
        stack.extend(saved.iter().flat_map(|word| word.to_le_bytes()));
        let registers = user_regs_struct {
            rip: marked + MARK.len() as u64,
            rsp,
            rbx: rsp + XSAVE_AREA as u64,
            rbp: saved_at,
            eflags: eflags & !DIRECTION_FLAG,
            // The stub starts the system call again itself, so the kernel must not.
            orig_rax: u64::MAX,
            ..*stopped
        };
        Some(Self { stack, registers })
    }
}
