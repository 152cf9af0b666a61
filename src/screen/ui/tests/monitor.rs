use std::time::Duration;

use gpumem_core::model::{
    Bytes, GIB, GpuInventory, GpuProcess, GpuStatus, MIB, Reading, Record, RecordEntry, Sample,
    Time, TrackInfo,
};

use crate::app::{AppMessage, AppMode, View};
use crate::testing::{TRUE_COLOUR, drawn, press_in, screen_text};
use crate::ui::*;

const GPU: Bytes = Bytes(80 * GIB.0);

fn at(seconds: f64) -> Time {
    Time(1 << 60) + Duration::from_secs_f64(seconds)
}

/// Each GPU has a steady job of one user's, and one of another's whose size `second` gives.
fn watched(gpus: u32, seconds: u32, second: impl Fn(f64) -> Bytes) -> App {
    let mut app = App::new(AppMode::Watch);
    app.view = View::Processes;
    let process = |pid, user: &str, device| GpuProcess {
        pid,
        user: Some(user.into()),
        command: Some("python train.py".into()),
        device: Some(device),
        ..GpuProcess::default()
    };
    let inventory = |tenth: u32| {
        let time = f64::from(tenth) / 10.0;
        let used = GIB * 10 + second(time);
        let gpu = |index| GpuStatus {
            index,
            uuid: format!("GPU-{index}"),
            used: Some(used),
            free: Some(GPU - used),
            processes: Some(vec![
                process(100 + index, "root", GIB * 10),
                process(200 + index, "www", second(time)),
            ]),
            ..GpuStatus::default()
        };
        let inventory =
            GpuInventory { time: at(time), gpus: (0..gpus).map(gpu).collect(), problem: None };
        Record { track: 0, entry: RecordEntry::Inventory(Box::new(inventory)) }
    };
    app.update(AppMessage::Records((0..=seconds * 10).map(inventory).collect()));
    app
}

#[test]
fn a_leak_has_its_rate_and_the_time_until_the_gpu_is_full() {
    // 6 GiB a minute, under the peaks of its iterations, leaves 58 GiB after two minutes.
    let leak = |time: f64| {
        GIB.scaled(time / 10.0) + if time.fract() > 0.5 { GIB * 9 } else { Bytes::ZERO }
    };
    let screen = screen_text(&watched(1, 120, leak), 120, 40);
    assert!(
        screen.contains("full in 10 min") && screen.matches("+6.0 GiB/min").count() == 2,
        "{screen}"
    );
}

#[test]
fn a_leak_is_seen_whatever_the_length_of_its_iterations() {
    for length in [1.0, 3.0, 5.0, 7.0] {
        let leak = |time: f64| {
            let peak = if (time / length).fract() < 0.3 { GIB * 8 } else { Bytes::ZERO };
            MIB * 500 * (time / length) as u64 + peak
        };
        let screen = screen_text(&watched(1, 50, leak), 120, 40);
        let (before, _) = screen.split_once("/min").unwrap_or_else(|| panic!("{screen}"));
        let rate: Bytes = before.rsplit('+').next().unwrap().parse().unwrap();
        let truth = (MIB * 500).scaled(60.0 / length);
        // The period holds as few as five iterations, and may count one more or less.
        assert!((0.78..1.22).contains(&rate.fraction_of(truth)), "{rate} for {truth}");
    }
}

#[test]
fn neither_a_jump_nor_a_sawtooth_is_growth_and_a_short_watch_says_nothing() {
    let jump = |time: f64| if time > 55.0 { GIB * 40 } else { MIB };
    let sawtooth = |time: f64| GIB.scaled(time % 7.0);
    for seconds in 56..75 {
        for screen in [watched(1, seconds, jump), watched(1, seconds, sawtooth)]
            .map(|app| screen_text(&app, 120, 24))
        {
            assert!(screen.contains("not rising") && !screen.contains("full in"), "{screen}");
        }
    }
    let screen = screen_text(&watched(1, 5, |time| GIB.scaled(time)), 120, 24);
    assert!(screen.contains("not known yet") && !screen.contains("full in"), "{screen}");
}

#[test]
fn eight_gpus_each_have_a_chart_at_every_size_and_regroup_together() {
    let mut app = watched(8, 40, |_| GIB * 20);
    for (width, height) in [(80, 24), (120, 40), (200, 60)] {
        let (buffer, frame) = drawn(&app, &TRUE_COLOUR, width, height);
        let charts: Vec<_> =
            frame.targets.iter().filter(|(_, it)| matches!(it, MouseTarget::Monitor)).collect();
        assert_eq!(charts.len(), 8);
        for (area, _) in charts {
            let latest = (area.y..area.bottom()).rev().map(|y| &buffer[(area.right() - 1, y)]);
            assert!(super::pictures::read(latest).iter().any(|stuff| stuff.is_used()));
        }
    }
    let colours = |app: &App| {
        let (buffer, _) = drawn(app, &TRUE_COLOUR, 200, 60);
        let used = buffer.content.iter().filter(|cell| cell.symbol() == "█");
        used.map(|cell| cell.bg).collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!(colours(&app), 8);
    press_in(&mut app, "g");
    assert_eq!(colours(&app), 2);
    press_in(&mut app, "g");
    assert_eq!(colours(&app), 1);
}

#[test]
fn a_process_that_has_ended_is_named_in_the_chart() {
    let mut app = watched(1, 20, |_| GIB * 20);
    let mut inventory = app.history.inventories().last().unwrap().clone();
    inventory.time = at(25.0);
    inventory.gpus[0].processes.as_mut().unwrap().pop();
    app.update(AppMessage::Records(vec![Record {
        track: 0,
        entry: RecordEntry::Inventory(Box::new(inventory)),
    }]));
    assert_eq!(screen_text(&app, 120, 40).matches("200 python train.py").count(), 1);
}

#[test]
fn a_long_watch_keeps_its_spikes_and_the_quiet_after_them() {
    let spike =
        |time: f64| if (20.0..20.2).contains(&time) { GIB * 60 } else { MIB.scaled(time % 3.0) };
    let app = watched(1, 3000, spike);
    let inventories = app.history.inventories();
    assert!(inventories.len() <= 1024 && inventories[0].time == at(0.0));
    let high =
        inventories.iter().position(|inventory| inventory.gpus[0].used > Some(GIB * 60)).unwrap();
    assert!(inventories[high + 1].time < at(40.0));
}

#[test]
fn a_live_timeline_scrolls_and_one_that_has_ended_shows_all() {
    let mut app = App::new(AppMode::Watch);
    let record = |entry| Record { track: 0, entry };
    let info = TrackInfo { covers: gpumem_core::model::Coverage::SAMPLED, ..TrackInfo::default() };
    app.update(AppMessage::Records(vec![record(RecordEntry::Info(Box::new(info.clone())))]));
    for second in 0..=200 {
        let sample = Sample { time: at(f64::from(second)), reading: Reading::default() };
        app.update(AppMessage::Records(vec![record(RecordEntry::Sample(Box::new(sample)))]));
    }
    let seconds = |app: &App| app.timeline.in_view(app.timeline_extent()).start / 1_000_000_000;
    assert_eq!(seconds(&app), 140);
    press_in(&mut app, "4");
    assert!(screen_text(&app, 100, 24).contains("Unknown: pools cannot be seen"));
    let ended = TrackInfo { ended: Some(gpumem_core::model::ProcessEnd::Gone), ..info };
    app.update(AppMessage::Records(vec![record(RecordEntry::Info(Box::new(ended)))]));
    assert_eq!(seconds(&app), 0);
}
