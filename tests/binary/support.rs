//! Running the program, with or without a terminal, and with or without stand-ins for the GPU.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_gpumem-tui");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const MIB: u64 = 1 << 20;

pub fn fixture(name: &str) -> String {
    format!("{ROOT}/tests/fixtures/{name}")
}

/// Built once.
pub static STANDINS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("standins-{}", std::process::id()));
    let built = Command::new(format!("{ROOT}/tests/standins/build.sh")).arg(&folder).status();
    assert!(built.unwrap().success());
    folder
});

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The third field of /proc/PID/stat, if the process is there.
pub fn state(pid: u32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .ok()?
        .rsplit_once(") ")?
        .1
        .chars()
        .next()
        .filter(|&state| state != 'Z')
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn of(output: Output) -> Self {
        Self {
            code: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    pub fn rows(&self) -> Vec<Value> {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn last(&self) -> Value {
        self.rows().pop().unwrap()
    }
}

/// A folder to work in, and an environment.
pub struct Place {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Place {
    /// No GPU is visible, even on a machine that has one.
    pub fn new() -> Self {
        Self::with_real_gpu().with("CUDA_VISIBLE_DEVICES", "")
    }

    pub fn with_real_gpu() -> Self {
        let place = Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() };
        place.with("LC_ALL", "C.UTF-8").with("TERM", "xterm-256color").with("NO_COLOR", "")
    }

    pub fn with_standins() -> Self {
        let place = Self::with_real_gpu();
        let (accounts, fault, libraries) =
            (place.path("accounts"), place.path("fault"), STANDINS.display().to_string());
        std::fs::create_dir(&accounts).unwrap();
        let place = place
            .with("STANDIN_ACCOUNTS", &accounts)
            .with("STANDIN_FAULT", &fault)
            .with("CUDA_VISIBLE_DEVICES", "0");
        place
            .with("LD_LIBRARY_PATH", &libraries)
            .with("GPUMEM_CUPTI", &format!("{libraries}/libcupti.so.13"))
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).envs(self.variables.iter().cloned()).current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(PROGRAM, arguments).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        Outcome::of(child.wait_with_output().unwrap())
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.feed(arguments, "")
    }

    pub fn terminal(&self, arguments: &[&str]) -> Terminal {
        let pty = portable_pty::native_pty_system()
            .openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() })
            .unwrap();
        let mut command = CommandBuilder::new(PROGRAM);
        command.args(arguments);
        command.cwd(self.folder.path());
        for (name, value) in &self.variables {
            command.env(name, value);
        }
        let parser = Arc::new(Mutex::new(vt100::Parser::new(
            NonZeroU16::new(24).unwrap(),
            NonZeroU16::new(80).unwrap(),
            0,
        )));
        let (mut output, shown) = (pty.master.try_clone_reader().unwrap(), Arc::clone(&parser));
        let written = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&written);
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                counted.fetch_add(length, Ordering::Relaxed);
                shown.lock().unwrap().process(&buffer[..length]);
            }
        });
        Terminal {
            child: pty.slave.spawn_command(command).unwrap(),
            keys: pty.master.take_writer().unwrap(),
            master: pty.master,
            parser,
            written,
        }
    }
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keys: Box<dyn Write + Send>,
    written: Arc<AtomicUsize>,
    /// Holding this lock stops the terminal reading.
    pub parser: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn bytes_written(&self) -> usize {
        self.written.load(Ordering::Relaxed)
    }

    pub fn text(&self) -> String {
        self.parser.lock().unwrap().screen().contents()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn shows(&mut self, words: &str) -> &mut Self {
        eventually(words, || self.text().contains(words));
        self
    }

    /// The emulator keeps its size, so only the program notices.
    pub fn resize(&self, cols: u16, rows: u16) {
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    pub fn is_restored(&self) -> bool {
        let is_cooked = self
            .master
            .get_termios()
            .is_some_and(|modes| modes.local_flags.bits() & libc::ICANON != 0);
        let parser = self.parser.lock().unwrap();
        let screen = parser.screen();
        is_cooked
            && !screen.alternate_screen()
            && !screen.hide_cursor()
            && !screen.bracketed_paste()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the end, checks that the terminal is as it was, and gives the exit code.
    pub fn ends(&mut self) -> u32 {
        eventually("the end", || self.has_ended());
        eventually("a restored terminal", || self.is_restored());
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.parser.lock().map(|parser| parser.screen().contents()).unwrap_or_default()
            );
        }
        if !self.has_ended() {
            signal(self.pid(), Signal::SIGKILL);
        }
    }
}
