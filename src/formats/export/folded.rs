//! Exports the blocks that are live at each track's peak as folded stacks, for flame graphs.

use std::collections::BTreeMap;
use std::io::{self, Write};

use gpumem_analysis::query::{Site, TrackAnalysis, classified_frames, largest_blocks};
use gpumem_core::model::{Bytes, text};
use gpumem_core::store::{History, LiveObject, Track};

/// Returns the frames of a block's allocation stack, outermost first.
fn frames(track: &Track, analysis: &TrackAnalysis, block: LiveObject) -> Vec<String> {
    let names = &track.names;
    let mut frames: Vec<_> =
        classified_frames(names, block.object.origin).map(|(_, place)| place.to_string()).collect();
    if analysis.is_from_backward(track, block) {
        frames.push(Site::Backward(None).to_string());
    }
    frames.reverse();
    let last = [names.call(block.object.origin), names.text(block.object.name)];
    frames.extend(last.into_iter().filter(|part| !part.is_empty()).map(Into::into));
    if frames.is_empty() {
        frames.push(Site::Unknown.to_string());
    }
    frames
}

pub fn write(history: &History, output: &mut impl Write) -> io::Result<()> {
    let mut stacks = BTreeMap::<String, Bytes>::new();
    for track in history.tracks.iter().filter(|track| track.has_detail(track.peak_position())) {
        let analysis = TrackAnalysis::of(track);
        let live_set = track.seek(track.peak_position());
        for block in largest_blocks(track.moment(&live_set)) {
            let mut frames = frames(track, &analysis, block);
            if history.tracks.len() > 1 {
                frames.insert(0, text::clean(&track.info.label).into());
            }
            let frames: Vec<_> = frames.iter().map(|frame| frame.replace(';', ",")).collect();
            *stacks.entry(frames.join(";")).or_default() += block.object.size;
        }
    }
    for (stack, size) in stacks {
        writeln!(output, "{stack} {}", size.0)?;
    }
    Ok(())
}
