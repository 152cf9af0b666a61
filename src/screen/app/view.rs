//! The screen's pages, and what it was opened for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Overview,
    Map,
    Timeline,
    Pools,
    Processes,
    Why,
    Sites,
    WhatIf,
    Runs,
    Output,
}

impl View {
    /// Each view with its key and its name.
    pub const ALL: [(char, Self, &str); 10] = [
        ('1', Self::Overview, "Overview"),
        ('2', Self::Map, "Map"),
        ('3', Self::Timeline, "Timeline"),
        ('4', Self::Pools, "Pools"),
        ('5', Self::Processes, "Processes"),
        ('6', Self::Why, "Why"),
        ('7', Self::Sites, "Sites"),
        ('8', Self::WhatIf, "What-if"),
        ('9', Self::Runs, "Runs"),
        ('0', Self::Output, "Output"),
    ];

    /// Whether it has the map with its cursor.
    pub fn has_map(self) -> bool {
        matches!(self, Self::Overview | Self::Map)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Explore,
    Replay,
    Follow,
    Watch,
    Run,
}
