use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use gpumem_core::model::{GpuInventory, TrackInfo};
use gpumem_driver::observe::HostMonitor;

use crate::process::TracedProcess;
use crate::sink::Sink;

/// A shell that is traced as it carries out the lines that it is sent.
struct Launcher {
    shell: Child,
    process: TracedProcess,
    host: HostMonitor,
    sink: Sink,
}

/// Sends a line, and waits until it has printed one.
fn tell(shell: &mut Child, line: &str) {
    writeln!(shell.stdin.as_mut().unwrap(), "{line}").unwrap();
    let mut answer = String::new();
    BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    assert_eq!(answer, "ready\n");
}

impl Launcher {
    fn with(variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new("/bin/sh");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(variables.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = command.spawn().unwrap();
        tell(&mut shell, "echo ready");
        let mut host = HostMonitor::default();
        let mut sink = Sink::default();
        let process =
            TracedProcess::new(shell.id(), &std::env::temp_dir(), None, &mut host, &mut sink);
        Self { shell, process, host, sink }
    }

    /// Becomes another program, with `settings` as `env` takes them.
    fn exec(&mut self, settings: &str) {
        tell(&mut self.shell, &format!("exec env {settings} sh -c 'echo ready; read end'"));
    }

    fn sample(&mut self) {
        self.process.sample(&GpuInventory::default(), &mut self.host);
    }

    fn end(&mut self) {
        self.shell.stdin = None;
        self.shell.wait().unwrap();
    }

    fn tracks(mut self) -> Vec<TrackInfo> {
        self.end();
        self.process.close(gpumem_core::model::ProcessEnd::Gone, &mut self.sink);
        self.sink.history().tracks.iter().map(|track| track.info.clone()).collect()
    }

    fn rank(self) -> Option<u32> {
        self.tracks()[0].rank
    }
}

#[test]
fn the_rank_is_the_first_variable_that_holds_a_number() {
    let rank = |variables| Launcher::with(variables).rank();
    assert_eq!(rank(&[]), None);
    assert_eq!(rank(&[("RANK", "-1")]), None);
    assert_eq!(rank(&[("PMI_RANK", "0")]), Some(0));
    assert_eq!(rank(&[("LOCAL_RANK", "1"), ("SLURM_PROCID", "2"), ("RANK", "9")]), Some(9));
    assert_eq!(rank(&[("RANK", "lead"), ("OMPI_COMM_WORLD_RANK", "4")]), Some(4));
}

#[test]
fn a_launcher_inside_a_batch_script_gives_the_rank() {
    let rank = |name| Launcher::with(&[("SLURM_PROCID", "0"), (name, "3")]).rank();
    for name in ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "LOCAL_RANK"] {
        assert_eq!(rank(name), Some(3), "{name}");
    }
    assert_eq!(Launcher::with(&[("SLURM_PROCID", "9"), ("LOCAL_RANK", "1")]).rank(), Some(9));
}

#[test]
fn the_rank_is_that_of_the_program_after_an_exec() {
    for (settings, rank) in [("RANK=3", Some(3)), ("-u SLURM_PROCID", None)] {
        let mut launcher = Launcher::with(&[("SLURM_PROCID", "0")]);
        launcher.exec(settings);
        launcher.sample();
        assert_eq!(launcher.rank(), rank, "{settings}");
    }
}

#[test]
fn a_start_before_the_next_sample_gives_the_track_its_rank_and_host() {
    let mut launcher = Launcher::with(&[]);
    launcher.exec("RANK=5");
    launcher.process.attach(None, None, &mut launcher.sink);
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let tracks = launcher.tracks();
    let found: Vec<_> = tracks.iter().map(|info| (info.rank, info.host.as_deref())).collect();
    assert_eq!(found, [(Some(5), Some(host.trim()))]);
}

#[test]
fn a_process_that_reports_as_it_ends_keeps_its_rank() {
    let mut launcher = Launcher::with(&[("RANK", "2")]);
    launcher.end();
    launcher.process.attach(None, None, &mut launcher.sink);
    assert_eq!(launcher.rank(), Some(2));
}
