//! Chooses one track of a file, for the commands that work on only one.

use anyhow::{Result, bail};
use gpumem_analysis::diagnose::main_track_among;
use gpumem_core::model::{TrackInfo, text};
use gpumem_core::store::History;
use itertools::Itertools;

/// How many tracks a message lists: about two lines' worth.
const MAX_TRACKS_LISTED: usize = 8;

pub fn list_of_tracks(history: &History) -> String {
    let tracks = history.tracks.iter().enumerate();
    let named = tracks.map(|(index, track)| format!("{} {}", index + 1, track.info.title()));
    text::list(named.map(|name| name.trim_end().into()), MAX_TRACKS_LISTED)
}

/// Chooses the track that `explain` would report on, among those that `--track` and `--gpu` allow.
pub fn chosen_track(history: &History, number: Option<usize>, gpu: Option<&str>) -> Result<usize> {
    let is_allowed = |index: usize| {
        let info = &history.tracks[index].info;
        // For a script, --gpu is the GPU to run it on.
        let is_script = info.covers.is_rerunnable();
        let is_on = |gpu: &str| is_script || info.device.is_some_and(|it| gpu.parse() == Ok(it));
        number.is_none_or(|number| number == index + 1) && gpu.is_none_or(is_on)
    };
    let chosen = main_track_among(history, is_allowed);
    if chosen.is_none() && !history.tracks.is_empty() {
        let device = |info: &TrackInfo| Some(info.device?.to_string());
        let devices = history.tracks.iter().filter_map(|track| device(&track.info)).unique();
        let devices = text::list(devices.collect_vec().into_iter(), MAX_TRACKS_LISTED);
        bail!(match gpu {
            Some(_) if devices.is_empty() => "it names no device, so --gpu does not apply".into(),
            Some(gpu) if number.is_none() => format!("it has no GPU {gpu}, only {devices}"),
            _ => format!("it has no such track; its tracks are {}", list_of_tracks(history)),
        });
    }
    Ok(chosen.unwrap_or(0))
}
