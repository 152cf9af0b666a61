//! Diverts the next call of another library's function, however the caller came by its address.
//!
//! The function's first instructions become a jump. The trap is sprung once: its handler puts them
//! back and calls the function, so none of them is ever moved or decoded.

use super::system::{PROT_EXEC, PROT_READ, PROT_WRITE, protect, symbol_at};

const LENGTH: usize = 16;

/// Another library's function whose next call can be diverted by patching in a jump, with the
/// instructions that it began with.
pub struct EntryTrap {
    pub function: usize,
    original: [u8; LENGTH],
}

/// Encodes an indirect jump through the eight bytes that follow it, which changes no argument's
/// register.
fn jump_to(handler: usize) -> Option<[u8; LENGTH]> {
    let instructions: [u8; 8] = if cfg!(target_arch = "x86_64") {
        // jmp [rip + 2]; int3; int3
        [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc]
    } else if cfg!(target_arch = "aarch64") {
        // ldr x16, #8; br x16
        [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6]
    } else {
        return None;
    };
    [instructions, (handler as u64).to_le_bytes()].concat().try_into().ok()
}

/// Returns whether the system allowed it. The pages stay executable throughout, for other threads.
///
/// # Safety
/// `address` must point to `LENGTH` bytes of one function, which no thread is running.
unsafe fn write_code(address: usize, code: [u8; LENGTH]) -> bool {
    // SAFETY: the caller guarantees that no thread runs these bytes, and the pages stay executable
    // for the code around them.
    unsafe {
        if !protect(address, LENGTH, PROT_READ | PROT_EXEC | PROT_WRITE) {
            return false;
        }
        (address as *mut [u8; LENGTH]).write_volatile(code);
        #[cfg(target_arch = "aarch64")]
        super::system::__clear_cache(address, address + LENGTH);
        protect(address, LENGTH, PROT_READ | PROT_EXEC);
    }
    true
}

impl EntryTrap {
    /// Returns `None` if the function is too short for a jump. Nothing is changed yet.
    ///
    /// # Safety
    /// `function` must be an exported function of a library that stays loaded.
    pub unsafe fn at(function: usize) -> Option<Self> {
        (symbol_at(function + LENGTH - 1)? == function).then_some(())?;
        // SAFETY: `dladdr` has just shown that all `LENGTH` bytes lie in the function, whose
        // library stays loaded.
        Some(Self { function, original: unsafe { (function as *const [u8; LENGTH]).read() } })
    }

    /// # Safety
    /// `handler` must have the function's signature, and no thread may be entering the function.
    pub unsafe fn set(&self, handler: usize) {
        // SAFETY: `at` has checked the function's length, and the caller guarantees that no thread
        // is entering it.
        jump_to(handler).map(|jump| unsafe { write_code(self.function, jump) });
    }

    /// # Safety
    /// No other thread may be entering the function.
    pub unsafe fn remove(&self) {
        // SAFETY: `at` has checked the function's length, and the caller guarantees that no thread
        // is entering it.
        unsafe { write_code(self.function, self.original) };
    }
}
