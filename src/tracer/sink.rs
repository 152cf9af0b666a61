//! Applies records to the supervisor's own history, and keeps them for the recording and the
//! screen.

use gpumem_core::model::{FastMap, GpuInventory, Record, RecordEntry};
use gpumem_core::store::{History, Journal};

/// Each track keeps this many events before its older half is evicted. The recording keeps them
/// all.
const KEPT_EVENTS: usize = 500_000;

/// Receives the records of all traced processes, keeps a bounded history of them, and buffers them
/// until they are sent on.
pub struct Sink {
    history: History,
    unsent: Vec<Record>,
    /// This has the text of notebooks' cells, by PID and by the title that stands for their file.
    pub cells: FastMap<(u32, String), String>,
}

impl Default for Sink {
    fn default() -> Self {
        Self {
            history: History::bounded(KEPT_EVENTS),
            unsent: Vec::new(),
            cells: FastMap::default(),
        }
    }
}

impl Sink {
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn take(&mut self, journal: &mut Journal) {
        for record in journal.drain() {
            self.history.apply(record.clone());
            self.unsent.push(record);
        }
    }

    /// Applies records that are sent on by another way.
    pub fn learn(&mut self, records: &[Record]) {
        self.history.extend(records.iter().cloned());
    }

    /// Keeps a cell's text, and returns its title. Cells that IPython keeps out of its history share
    /// a number, so a further one with that title gets a count.
    pub fn add_cell(&mut self, pid: u32, title: &str, text: String) -> String {
        let counted = (2..).map(|count| format!("{title}.{count}"));
        let mut titles = std::iter::once(title.to_owned()).chain(counted);
        let is_free = |it: &String| self.cells.get(&(pid, it.clone())).is_none_or(|it| *it == text);
        let title = titles.find(is_free).unwrap_or_default();
        self.cells.insert((pid, title.clone()), text);
        title
    }

    /// The supervisor's own history has no use for an inventory.
    pub fn pass_on(&mut self, inventory: GpuInventory) {
        self.unsent.push(Record { track: 0, entry: RecordEntry::Inventory(Box::new(inventory)) });
    }

    pub fn take_unsent(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.unsent)
    }
}
