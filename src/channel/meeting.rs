//! Finding a channel by its name, or else creating it: behind a door, or in a store.

use std::alloc::Layout;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::board::{Board, Home, read_settings};
use super::format::Header;
use super::gpu::{GpuChoice, GpuPool};
use super::keeper::{Lease, device_of};
use super::settings::{PART_ALIGN, Plan, Settings};
use crate::gpu::Device;
use crate::os::descriptor::Descriptor;
use crate::os::door::{Address, Arrival, Door};
use crate::os::file::MemoryFile;
use crate::os::named::NamedFile;
use crate::os::pause::Pause;
use crate::store::{Handle, Hold, Kind, Type};
use crate::{Deadline, Error, Result, Store};

/// The name of a channel's memory file starts with this.
pub const LABEL: &str = "pshm-channel:";
/// What a file's name has room for besides.
pub const LABEL_ROOM: usize = 230;

/// A visitor whose admitter is stopped calls again after this long, and then after twice as long each time.
const FIRST_PATIENCE: Duration = Duration::from_millis(50);
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);

/// `settings` are for a new channel.
pub fn at_door(name: &OsStr, mut deadline: Deadline, settings: &Settings, gpu: &GpuChoice) -> Result<Lease> {
    let (address, mut pause, mut patience) = (Address::new(name, settings.group)?, Pause::default(), FIRST_PATIENCE);
    loop {
        match address.visit(deadline.remaining().map_or(patience, |left| left.clamp(FIRST_PATIENCE, patience)))? {
            Arrival::First(door) => {
                return open(name, Some(door), &create(name, settings, true)?, gpu, GpuPool::create);
            }
            Arrival::Admitted(door, memory, pool) => {
                let pool = pool.ok_or(Error::Damaged("a channel on a GPU has no pool"));
                return open(name, Some(door), &memory, gpu, |device, theirs| GpuPool::import(device, pool?, theirs));
            }
            Arrival::Retry => patience = (2 * patience).min(LONGEST_PATIENCE),
        }
        pause.take(&mut deadline).map_err(|error| {
            error
                .after(format_args!("opening the channel {name:?} waited for any of its members, which may be stopped"))
        })?;
    }
}

pub fn in_file(name: &OsStr, memory: &Descriptor) -> Result<Lease> {
    open(name, None, memory, &GpuChoice::Host, GpuPool::create)
}

fn open(
    name: &OsStr,
    door: Option<Door>,
    memory: &Descriptor,
    gpu: &GpuChoice,
    get_pool: impl FnOnce(Device, &Settings) -> Result<GpuPool>,
) -> Result<Lease> {
    let (file, name) = (NamedFile::reopen(memory)?, name.to_string_lossy());
    let whole = NamedFile::map_unlocked(memory, file.len)?;
    let settings = read_settings(&whole)?;
    // Opening a GPU takes long, so it comes before the lock that all of this process's channels share.
    let device = gpu.open(&name, &settings, device_of(file.key(0)))?;
    Lease::new(file.key(0), door, || {
        let pool = device.map(|device| get_pool(device, &settings)).transpose()?;
        Ok(Board::new(Home { file, offset: 0, whole, hold: None }, settings, pool, &name))
    })
}

/// A log that is not reserved gets its pages as it is used, which suits one that is meant to have no limit.
pub fn create(name: &OsStr, settings: &Settings, reserves_log: bool) -> Result<Descriptor> {
    let (plan, name) = (Plan::new(settings), name.as_bytes());
    let label = [LABEL.as_bytes(), &name[name.len().saturating_sub(LABEL_ROOM)..]].concat();
    let memory = MemoryFile::create_for_group(&label, plan.len, settings.group)?;
    let file = NamedFile::reopen(&memory)?;
    file.reserve_part(0, size_of::<Header>())?;
    if reserves_log {
        file.reserve_part(Plan::SLOTS, plan.extents(0) - Plan::SLOTS)?;
    }
    settings.write(&file.map(size_of::<Header>())?.view(0));
    Ok(memory)
}

/// A store's entry that holds a channel. Its count is its length, in parts.
struct InStore(Hold);

impl Handle for InStore {
    type Value = ();
    const KIND: Kind = Kind::Channel;

    fn data_len(part: Layout, count: usize) -> Option<usize> {
        count.checked_mul(part.size())
    }

    fn wrap(hold: Hold, _: Layout) -> Self {
        Self(hold)
    }
}

pub fn in_store(store: &Store, name: &str, deadline: Deadline, settings: &Settings) -> Result<Lease> {
    let (part, store) = (Type::new("channel", PART_ALIGN, PART_ALIGN)?, store.by(deadline).only_new());
    let InStore(hold) = loop {
        if let Some(found) = store.find_as(name, part, deadline)? {
            break found;
        }
        let fill = |new: &Hold| {
            settings.write(&new.data.view(0));
            Ok(())
        };
        match store.construct_as(name, part, Plan::new(settings).len / PART_ALIGN, fill) {
            Err(Error::Exists { .. }) => {}
            created => break created?,
        }
    };
    let (file, offset) = hold.file();
    Lease::new(file.key(offset), None, || {
        let (file, whole) = (hold.file().0.open_again()?, hold.data.clone());
        let settings = read_settings(&whole)?;
        GpuChoice::Host.open(name, &settings, None)?;
        Ok(Board::new(Home { file, offset, whole, hold: Some(hold) }, settings, None, name))
    })
}
