//! Telling a process from its neighbours, and its memory from what PyTorch believes it has.

use std::rc::Rc;

use gpumem_core::model::{
    Bytes, GIB, GpuInventory, GpuProcess, GpuStatus, Time, TrackInfo, TrackSource,
};
use gpumem_driver::observe::{GpuCandidates, GpuIdentity};
use gpumem_protocol::record::{RawCall, TORCH_ACTIONS, op};

use crate::call::Call;
use crate::devices::DeviceTracks;
use crate::nvml_identity::{GpuBaseline, NvmlIdentity};
use crate::queue::QueuedReport;
use crate::sink::Sink;

const PID: u32 = 7;
const CONTEXT: Bytes = Bytes::mib(500);

/// One GPU with these processes, and so much that NVML lists for none.
fn inventory(processes: &[(u32, Bytes)], unlisted: Bytes) -> GpuInventory {
    let process = |&(pid, size)| GpuProcess { pid, device: Some(size), ..GpuProcess::default() };
    let used = processes.iter().map(|(_, size)| *size).sum::<Bytes>() + unlisted;
    let processes = Some(processes.iter().map(process).collect());
    let gpu =
        GpuStatus { uuid: "GPU-aa".into(), used: Some(used), processes, ..GpuStatus::default() };
    GpuInventory { gpus: vec![gpu], ..GpuInventory::default() }
}

fn identity(before: GpuInventory) -> NvmlIdentity {
    let mut identity = NvmlIdentity::new(PID, Rc::default());
    let gpus = vec![GpuIdentity { uuid: "GPU-aa".into(), pci_address: None }];
    let earlier = GpuBaseline { untouched: Some(Rc::new(before)), latest: None };
    identity.choose_among(GpuCandidates { gpus, is_first_likely: true }, earlier);
    identity.note_context();
    identity
}

#[test]
fn ranks_that_start_together_under_the_hosts_pids_are_told_apart_by_size() {
    let mut identity = identity(inventory(&[(900, GIB * 9)], Bytes::ZERO));
    let mut read = |ours, theirs| {
        let listed = [(900, GIB * 9), (901, theirs + CONTEXT), (902, ours + CONTEXT)];
        let reading = identity.read(&inventory(&listed, Bytes::ZERO), ours, Bytes::default);
        assert_eq!(reading.process_device, Some(ours + CONTEXT));
        assert_eq!(reading.others, Some(GIB * 9 + theirs + CONTEXT));
        identity.nvml_pid()
    };
    assert_eq!(read(Bytes::ZERO, Bytes::ZERO), None);
    assert_eq!(read(GIB * 8, GIB * 20), Some(902));
}

#[test]
fn migrated_managed_memory_is_not_taken_for_a_hidden_process() {
    let mut identity = identity(inventory(&[], GIB * 3));
    let now = inventory(&[(PID, CONTEXT), (8, GIB)], GIB * 13);
    assert_eq!(identity.read(&now, Bytes::ZERO, || GIB * 30).others, Some(GIB * 4));
    assert_eq!(identity.read(&now, Bytes::ZERO, || GIB * 4).others, Some(GIB * 10));
}

#[test]
fn a_segment_counts_once_while_it_is_mapped_and_not_at_all_while_it_is_not() {
    const START: u64 = 1 << 40;
    let size = (GIB * 3).0;
    let mut sink = Sink::default();
    let mut devices = DeviceTracks::new(TrackInfo::new(TrackSource::Trace), &mut sink);
    let mut apply = |calls: &[RawCall], is_torchs| {
        for &call in calls {
            devices.apply(Time(1), QueuedReport::Call { call: Call(call), is_torchs }, &mut sink);
        }
        devices.by_ordinal.values_mut().for_each(|device| _ = device.flush(&mut sink));
        let totals = sink.history().tracks[0].latest().totals();
        [totals.used, totals.committed].map(|size| size.0 / GIB.0)
    };
    let call =
        |op, [a, b, c]: [u64; 3]| RawCall { op, arguments: [a, b, c, 0], ..RawCall::default() };
    let torch = |action, start, size| RawCall {
        function: TORCH_ACTIONS.iter().position(|known| *known == action).unwrap() as u16,
        ..call(op::TORCH, [start, size, 0])
    };
    let (create, map) = (call(op::CREATE, [5, size, 1]), call(op::MAP, [START, size, 5]));
    let (unmap, release) = (call(op::UNMAP, [START, size, 0]), call(op::RELEASE, [5, 0, 0]));
    apply(&[call(op::RESERVE, [START, size, 0]), create], false);
    apply(&[map], true);
    let blocks = [torch("alloc", START, GIB.0), torch("alloc", START + GIB.0, 2 * GIB.0)];
    assert_eq!(apply(&[torch("segment_alloc", START, size), blocks[0], blocks[1]], false), [3, 3]);
    for _ in 0..2 {
        assert_eq!(apply(&[unmap], false), [0, 3], "the handle still holds the memory");
        assert_eq!(apply(&[release], false), [0, 0]);
        assert_eq!(apply(&[create, map], false), [3, 3]);
    }
    let freed_asleep = [unmap, release, torch("free_completed", START, GIB.0), create, map];
    assert_eq!(apply(&freed_asleep, false), [2, 3]);
    assert_eq!(apply(&[unmap, release, torch("segment_free", START, size)], false), [0, 0]);
}
