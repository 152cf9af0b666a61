//! Dialog forms that build a sandbox command or ask for a file name. Each has working defaults, and
//! shows the command that it will run.

use std::cmp::Reverse;

use crossterm::event::{KeyCode, KeyEvent};
use gpumem_core::model::{Bytes, EventId, FastMap, GIB};
use gpumem_core::store::Moment;
use gpumem_formats::script::{DEFAULT, NameKind, ScriptScope};
use strum::VariantArray;
use tui_input::Input;

use super::action::FormKind;
use super::form_field::{ChoiceField, FormField, TextField};
use super::reply::{OverlayChoice, OverlayReply};

/// The default allocation size is at most the GPU's memory divided by this, so that it is easy to
/// see and leaves room for more.
const DEFAULT_SIZE_DIVISOR: u64 = 8;

/// The allocator that the Allocate form takes memory from.
#[derive(Clone, PartialEq, strum::Display)]
enum AllocationSource {
    #[strum(to_string = "the driver")]
    Driver,
    #[strum(to_string = "pool {name}")]
    Pool { name: String },
    #[strum(to_string = "pageable host memory")]
    Pageable,
    #[strum(to_string = "pinned host memory")]
    Pinned,
}

impl AllocationSource {
    fn command(&self, name: &str, size: &str) -> String {
        match self {
            Self::Driver => format!("alloc {name} {size}"),
            Self::Pool { name: pool } => format!("alloc {name} {size} pool={pool}"),
            Self::Pageable => format!("host {name} {size}"),
            Self::Pinned => format!("host {name} {size} pinned"),
        }
    }
}

/// The source or destination of a copy in the Transfer form: an existing buffer, or one to
/// allocate.
#[derive(Clone, strum::Display)]
enum TransferEndpoint {
    #[strum(to_string = "{name}")]
    Existing { name: String },
    #[strum(to_string = "new device memory")]
    NewDevice,
    #[strum(to_string = "new pageable host memory")]
    NewPageable,
    #[strum(to_string = "new pinned host memory")]
    NewPinned,
}

impl TransferEndpoint {
    /// Returns the buffer's name. For a new buffer, it also appends the commands that allocate it.
    fn prepare(&self, new_name: String, size: &str, commands: &mut Vec<String>) -> String {
        match self {
            Self::Existing { name } => return name.clone(),
            Self::NewDevice => commands.push(AllocationSource::Driver.command(&new_name, size)),
            Self::NewPinned => commands.push(AllocationSource::Pinned.command(&new_name, size)),
            Self::NewPageable => {
                commands.push(AllocationSource::Pageable.command(&new_name, size));
                // Untouched pages would make the first copy measure page faults.
                commands.push(format!("touch {new_name}"));
            }
        }
        new_name
    }
}

/// A kind of pool that the New pool form can create.
#[derive(Clone, Copy, strum::Display, VariantArray)]
enum PoolChoice {
    #[strum(to_string = "CUDA pool")]
    Cuda,
    #[strum(to_string = "CUDA's default pool")]
    CudaDefault,
    #[strum(to_string = "PyTorch cache")]
    Torch,
    #[strum(to_string = "PyTorch cache, expandable")]
    TorchExpandable,
    #[strum(to_string = "XLA BFC")]
    Xla,
    #[strum(to_string = "XLA pinned pool")]
    XlaHost,
}

impl PoolChoice {
    fn command(self, name: &str) -> String {
        match self {
            Self::Cuda => format!("pool {name}"),
            Self::CudaDefault => format!("pool {DEFAULT}"),
            Self::Torch => format!("pool {name} kind=torch"),
            Self::TorchExpandable => {
                format!("pool {name} kind=torch conf=expandable_segments:True")
            }
            Self::Xla => format!("pool {name} kind=xla"),
            Self::XlaHost => format!("pool {name} kind=xla-host"),
        }
    }
}

/// The fields of each kind of form.
enum FormFields {
    Alloc {
        size: TextField,
        from: ChoiceField<AllocationSource>,
        name: TextField,
    },
    Free {
        which: ChoiceField<String>,
    },
    Pool {
        kind: ChoiceField<PoolChoice>,
        name: TextField,
        max: TextField,
        keep: TextField,
    },
    Transfer {
        from: ChoiceField<TransferEndpoint>,
        to: ChoiceField<TransferEndpoint>,
        size: TextField,
    },
    SaveScript {
        file: TextField,
    },
    SaveScreen {
        file: TextField,
    },
}

/// The error from opening the Free form when nothing is allocated.
#[derive(Debug, thiserror::Error)]
#[error("There is nothing to free. Press a to allocate.")]
pub(super) struct NothingToFree;

/// An open dialog form, with its fields, the focused field's index and any validation error.
pub struct Form {
    pub focus: usize,
    pub problem: Option<String>,
    fields: FormFields,
    /// The names to give a transfer's source and destination, if they have to be allocated.
    new_names: [String; 2],
}

/// Returns the default allocation size. It is a power of two, which is easy to add up mentally.
pub(super) fn default_size(moment: Option<Moment>) -> Bytes {
    let part =
        moment.and_then(|moment| moment.device_total()).map(|gpu| gpu / DEFAULT_SIZE_DIVISOR);
    part.map_or(GIB, |part| Bytes(1 << part.0.max(1).ilog2()))
}

/// Returns the names of the live objects of these classes, newest first.
fn live_names_newest_first(
    classes: &[NameKind],
    scope: &ScriptScope,
    moment: Option<Moment>,
) -> Vec<String> {
    let Some(moment) = moment else { return Vec::new() };
    let born: FastMap<&str, EventId> = moment
        .objects()
        .map(|alive| (moment.track.names.text(alive.object.name), alive.born))
        .collect();
    let mut names: Vec<_> = scope.live(classes).filter(|name| born.contains_key(name)).collect();
    names.sort_by_key(|name| Reverse(born[name]));
    names.into_iter().map(Into::into).collect()
}

/// Lists every allocation source, starting with `first_pool` if that pool exists.
fn allocation_sources(scope: &ScriptScope, first_pool: Option<&str>) -> Vec<AllocationSource> {
    let pool = |name: &str| AllocationSource::Pool { name: name.into() };
    let mut supplies = vec![AllocationSource::Driver];
    supplies.extend(scope.live(NameKind::POOLS).filter(|&name| name != DEFAULT).map(pool));
    supplies.extend([pool(DEFAULT), AllocationSource::Pageable, AllocationSource::Pinned]);
    let wanted = first_pool.map(pool);
    if let Some(first) = supplies.iter().position(|supply| Some(supply) == wanted.as_ref()) {
        supplies.rotate_left(first);
    }
    supplies
}

/// Builds the Transfer form's fields, which default to a host-to-device copy.
fn transfer(scope: &ScriptScope, moment: Option<Moment>) -> FormFields {
    let existing = |classes| -> Vec<TransferEndpoint> {
        live_names_newest_first(classes, scope, moment)
            .into_iter()
            .map(|name| TransferEndpoint::Existing { name })
            .collect()
    };
    let host = existing(&[NameKind::Pinned, NameKind::Pageable]);
    let device = existing(&[NameKind::Device, NameKind::PoolBlock]);
    let from = [
        &host[..],
        &[TransferEndpoint::NewPinned, TransferEndpoint::NewPageable, TransferEndpoint::NewDevice],
        &device,
    ]
    .concat();
    let to = [
        &device[..],
        &[TransferEndpoint::NewDevice, TransferEndpoint::NewPinned, TransferEndpoint::NewPageable],
        &host,
    ]
    .concat();
    FormFields::Transfer {
        from: ChoiceField::new("from", from),
        to: ChoiceField::new("to", to),
        size: TextField::new("new size", "1GiB"),
    }
}

impl Form {
    /// `chosen_pool` is the pool of the row selected in the map. A command may run at the cursor or
    /// at the latest step, so default names are unused in both `scope` and `latest`.
    pub(super) fn new(
        purpose: FormKind,
        scope: &ScriptScope,
        latest: &ScriptScope,
        moment: Option<Moment>,
        chosen_pool: Option<&str>,
    ) -> Result<Self, NothingToFree> {
        let unused = |stem| ScriptScope::unused_in(&[scope, latest], stem);
        let fields = match purpose {
            FormKind::Alloc => FormFields::Alloc {
                size: TextField::new("size", &default_size(moment).literal())
                    .with_hint("as 512, 2MiB, 1.5G, or 30% of the GPU"),
                from: ChoiceField::new("from", allocation_sources(scope, chosen_pool)),
                name: TextField::new("name", &unused("a")),
            },
            FormKind::Free => {
                let names = live_names_newest_first(NameKind::FREEABLE, scope, moment);
                if names.is_empty() {
                    return Err(NothingToFree);
                }
                FormFields::Free { which: ChoiceField::new("which", names) }
            }
            FormKind::Pool => FormFields::Pool {
                kind: ChoiceField::new("kind", PoolChoice::VARIANTS.to_vec()),
                name: TextField::new("name", &unused("p")),
                max: TextField::new("max", "")
                    .with_hint("the most that it may commit; empty for no cap"),
                keep: TextField::new("keep", "")
                    .with_hint("idle memory kept at a sync: a size, or all"),
            },
            FormKind::Transfer => transfer(scope, moment),
            FormKind::SaveScript => {
                FormFields::SaveScript { file: TextField::new("file", "steps.gpumem") }
            }
            FormKind::SaveScreen => {
                FormFields::SaveScreen { file: TextField::new("file", "screen.svg") }
            }
        };
        Ok(Self { focus: 0, problem: None, fields, new_names: ["from", "to"].map(unused) })
    }

    pub fn title(&self) -> &'static str {
        match self.fields {
            FormFields::Alloc { .. } => "Allocate",
            FormFields::Free { .. } => "Free",
            FormFields::Pool { .. } => "New pool",
            FormFields::Transfer { .. } => "Transfer",
            FormFields::SaveScript { .. } => "Save the steps as a script",
            FormFields::SaveScreen { .. } => "Save the screen as SVG",
        }
    }

    pub fn fields(&self) -> Vec<&dyn FormField> {
        match &self.fields {
            FormFields::Alloc { size, from, name } => vec![size, from, name],
            FormFields::Free { which } => vec![which],
            FormFields::Pool { kind, name, max, keep } => vec![kind, name, max, keep],
            FormFields::Transfer { from, to, size } => vec![from, to, size],
            FormFields::SaveScript { file } | FormFields::SaveScreen { file } => vec![file],
        }
    }

    fn focused(&mut self) -> &mut dyn FormField {
        let mut fields: Vec<&mut dyn FormField> = match &mut self.fields {
            FormFields::Alloc { size, from, name } => vec![size, from, name],
            FormFields::Free { which } => vec![which],
            FormFields::Pool { kind, name, max, keep } => vec![kind, name, max, keep],
            FormFields::Transfer { from, to, size } => vec![from, to, size],
            FormFields::SaveScript { file } | FormFields::SaveScreen { file } => vec![file],
        };
        fields.swap_remove(self.focus)
    }

    pub(super) fn input_to_type_in(&mut self) -> Option<&mut Input> {
        self.focused().input_to_type_in()
    }

    /// Returns the command that Enter will run, or `None` for a form that saves a file.
    pub fn command(&self) -> Option<String> {
        if let OverlayChoice::Command(command) = self.choice() { Some(command) } else { None }
    }

    fn choice(&self) -> OverlayChoice {
        let command = match &self.fields {
            FormFields::Alloc { size, from, name } => {
                from.value().command(name.value(), size.value())
            }
            FormFields::Free { which } => format!("free {}", which.value()),
            FormFields::Pool { kind, name, max, keep } => {
                let mut command = kind.value().command(name.value());
                for (option, value) in [("max", max.value()), ("keep", keep.value())] {
                    if !value.is_empty() {
                        command += &format!(" {option}={value}");
                    }
                }
                command
            }
            FormFields::Transfer { from, to, size } => {
                let mut commands = Vec::new();
                let size = size.value();
                let [new_from, new_to] = self.new_names.clone();
                let from = from.value().prepare(new_from, size, &mut commands);
                let to = to.value().prepare(new_to, size, &mut commands);
                commands.push(format!("copy {from} {to}"));
                commands.join("; ")
            }
            FormFields::SaveScript { file } => {
                return OverlayChoice::SaveScript(file.value().into());
            }
            FormFields::SaveScreen { file } => {
                return OverlayChoice::SaveScreen(file.value().into());
            }
        };
        OverlayChoice::Command(command)
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> OverlayReply {
        self.problem = None;
        let count = self.fields().len();
        let is_lone_choice = count == 1 && self.focused().choice_count() > 0;
        match key.code {
            KeyCode::Esc => return OverlayReply::Close,
            KeyCode::Enter => return OverlayReply::Choose(self.choice()),
            KeyCode::Down | KeyCode::Up if is_lone_choice => self.focused().press(key),
            KeyCode::Tab | KeyCode::Down => self.focus = (self.focus + 1) % count,
            KeyCode::BackTab | KeyCode::Up => self.focus = (self.focus + count - 1) % count,
            _ => self.focused().press(key),
        }
        OverlayReply::Stay
    }
}
