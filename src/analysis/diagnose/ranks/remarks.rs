//! The summary under the table of ranks: which rank failed first, and whose peak stands out.

use std::cmp::Reverse;
use std::time::Duration;

use gpumem_core::model::{Bytes, RankSummary, RankTable, Role, format_duration, text};
use itertools::Itertools;

/// A peak stands out if it is this far from the median. Ranks that do the same work differ by a few
/// percent, with the lengths of their batches.
const NOTABLE_PERCENT: u64 = 10;
/// Hosts that keep time by NTP agree to within about this.
const CLOCK_ERROR: Duration = Duration::from_millis(100);
const MAX_NAMED: usize = 4;

/// Names a rank with its host and GPU, such as "rank 3 (node2, GPU 1)".
fn full_name(row: &RankSummary) -> String {
    let device = row.device.filter(|_| row.rank.is_some()).map(|device| format!("GPU {device}"));
    match row.host.clone().into_iter().chain(device).join(", ") {
        place if place.is_empty() => row.name(),
        place => format!("{} ({place})", row.name()),
    }
}

fn names<'a>(rows: impl ExactSizeIterator<Item = &'a RankSummary>) -> String {
    text::list(rows.map(RankSummary::name), MAX_NAMED)
}

/// Adds a sentence on which rank failed first, and marks its row. As in the verdict, an OOM that a
/// rank survived counts only if none was fatal.
pub fn tell_which_failed_first(ranks: &mut RankTable) {
    let rows = &ranks.rows;
    let failed = || (0..rows.len()).filter_map(|at| Some((at, rows[at].failure.as_ref()?)));
    let any_was_fatal = failed().any(|(_, failure)| !failure.survived);
    let counted: Vec<_> = failed().filter(|(_, it)| it.survived != any_was_fatal).collect();
    let in_order: Vec<_> = counted.iter().map(|&(place, it)| (it.time(), place)).sorted().collect();
    let sentence = match in_order[..] {
        [] => return,
        [(time, only)] => {
            let time = time.map(|time| format!(", {} into the job", format_duration(time)));
            let others_did = if failed().count() > 1 { " fatally" } else { "" };
            let name = full_name(&rows[only]);
            format!("Only {name} failed{others_did}{}.", time.unwrap_or_default())
        }
        [(Some(time), first), (Some(next_time), next), ..] => {
            let lead = next_time - time;
            let mut sentence = format!(
                "Of {} that failed, {} was first, {} into the job and {} before {}.",
                in_order.len(),
                full_name(&rows[first]),
                format_duration(time),
                format_duration(lead),
                rows[next].name()
            );
            let shares_a_clock = rows[first].host.is_some() && rows[first].host == rows[next].host;
            if lead < CLOCK_ERROR && !shares_a_clock {
                sentence += " The clocks of two hosts can differ by more than that.";
            }
            ranks.rows[first].failed_first = true;
            sentence
        }
        _ => format!(
            "These failed: {}. Which was first is not known, since the files do not all have the \
             time of day.",
            names(counted.iter().map(|&(place, _)| &rows[place]))
        ),
    };
    ranks.summary.push(sentence);
}

/// Returns a sentence on the role in which a rank differs most from the typical one.
fn by_role(row: &RankSummary, typical: &RankSummary) -> Option<String> {
    let (own, usual) = row.roles.as_ref().zip(typical.roles.as_ref())?;
    let sizes = |role: &Role| [own, usual].map(|all| all.get(role).copied().unwrap_or_default());
    let difference = |role: &&Role| sizes(role)[0].abs_diff(sizes(role)[1]);
    let role = own.keys().chain(usual.keys()).max_by_key(difference)?;
    let [size, usual_size] = sizes(role);
    let word = if size > usual_size { "more" } else { "less" };
    let amount = size.abs_diff(usual_size);
    Some(format!(" It differs most in the role `{role}`, with {amount} {word}."))
}

/// Adds a sentence on which rank's peak stands out, and marks its row. With two ranks, the lower
/// peak is taken as typical.
pub fn tell_which_stands_out(ranks: &mut RankTable) {
    let rows = &ranks.rows;
    let with_peak = (0..rows.len()).filter_map(|place| Some((rows[place].peak_used?, place)));
    let peaks: Vec<(Bytes, usize)> = with_peak.sorted().collect();
    let [(lowest, _), .., (highest, fullest)] = peaks[..] else { return };
    let (median, typical) = peaks[(peaks.len() - 1) / 2];
    let is_notable =
        |&&(peak, _): &&(Bytes, usize)| peak.abs_diff(median) > median / 100 * NOTABLE_PERCENT;
    let mut notable: Vec<_> = peaks.iter().filter(is_notable).copied().collect();
    notable.sort_by_key(|&(peak, _)| Reverse(peak.abs_diff(median)));
    let sentence = match notable[..] {
        [] => format!("None stands out: each peak is within {NOTABLE_PERCENT}% of {median}."),
        // Most ranks differ from the median, as the stages of a pipeline do.
        _ if notable.len() * 2 > peaks.len() => {
            notable = vec![(highest, fullest)];
            let name = full_name(&rows[fullest]);
            format!("The peaks differ widely, from {lowest} to {highest} in {name}.")
        }
        [(peak, place), ref others @ ..] => {
            let mut sentence = format!(
                "The peak of {} stands out: {peak}, where {} has the usual {median}.{}",
                full_name(&rows[place]),
                rows[typical].name(),
                by_role(&rows[place], &rows[typical]).unwrap_or_default()
            );
            if !others.is_empty() {
                let others = names(others.iter().map(|&(_, place)| &rows[place]));
                sentence += &format!(" Also over {NOTABLE_PERCENT}% from the usual: {others}.");
            }
            sentence
        }
    };
    ranks.typical = Some(rows[typical].track_number);
    ranks.summary.push(sentence);
    for (_, place) in notable {
        ranks.rows[place].stands_out = true;
    }
}
