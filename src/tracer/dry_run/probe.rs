//! Tries a tiny dry run, so that `doctor` reports what happened rather than what should.

use std::process::Stdio;

use gpumem_core::model::text;
use gpumem_driver::sim::GpuProfile;

use super::DryRunOptions;
use crate::environment::TracedParts;
use crate::setup::RunSetup;

const PYTHON: &str = "python3";
/// The alarm ends a Python whose import hangs, as on a network disk that does not answer.
const PROGRAM: &str = "\
import signal, sys
signal.alarm(120)
try:
    import torch
except ImportError as error:
    sys.exit(f'{sys.executable} cannot import PyTorch: {error}')
assert torch.ones(4, device='cuda').sum().item() == 4
torch.nn.Conv2d(8, 8, 1).cuda()(torch.ones(1, 8, 4, 4, device='cuda'))
print(f'PyTorch {torch.__version__} in {sys.executable}')";

/// Returns which PyTorch ran on the simulated GPU, or else why none did.
pub fn try_dry_run(profile: GpuProfile) -> Result<String, String> {
    let options = DryRunOptions { profile, devices: 1, iterations: 0 };
    let setup = RunSetup::new(Some(&options)).map_err(|problem| problem.to_string())?;
    let parts = TracedParts { with_cupti: true, with_uses: false, with_python: true };
    let ended = setup.command(&[PYTHON, "-c", PROGRAM].map(Into::into), parts);
    // `-c` imports from the working folder first, where a torch.py may lie.
    let ended = ended.and_then(|mut it| it.current_dir("/").stdin(Stdio::null()).output());
    let ended = ended.map_err(|problem| format!("{PYTHON}: {problem}"))?;
    let last_line = |output: &[u8]| {
        let output = String::from_utf8_lossy(output);
        Some(text::clean(output.lines().last()?.trim_start_matches("gpumem-tui: ")).into())
    };
    match ended.status.success() {
        true => Ok(last_line(&ended.stdout).unwrap_or_default()),
        false => Err(last_line(&ended.stderr).unwrap_or(format!("{PYTHON}: {}", ended.status))),
    }
}
