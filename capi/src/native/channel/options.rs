//! A channel's settings and types.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use pshm::Channel;
use pshm::gpu::{Device, Devices};

use super::loan::Step;
use crate::native::boundary::{PSHM_FOREVER, boundary, create, given, release};
use crate::native::error::{Failure, Result};
use crate::native::store::pshm_type;

/// The settings of a channel, for `pshm_channel_options_set`. docs/channels/using.md gives their meanings and defaults.
pub const PSHM_CHANNEL_CAPACITY: c_int = 1;
pub const PSHM_CHANNEL_MEMORY: c_int = 2;
pub const PSHM_CHANNEL_ALIGN: c_int = 3;
pub const PSHM_CHANNEL_HISTORY: c_int = 4;
/// 0 or 1.
pub const PSHM_CHANNEL_DROP_OLDEST: c_int = 5;
pub const PSHM_CHANNEL_RETRIES: c_int = 6;
/// The id of a Unix group whose users may join.
pub const PSHM_CHANNEL_GROUP: c_int = 7;
/// Nanoseconds, or PSHM_FOREVER.
pub const PSHM_CHANNEL_OPEN_TIMEOUT: c_int = 8;

type Setter = fn(Channel, usize) -> Channel;

/// Settings and types for any number of ends. Where a call takes it, NULL means bytes, with nothing set.
#[derive(Default)]
pub struct pshm_channel_options {
    numbers: Vec<(Setter, usize)>,
    /// Of samples or calls, and of answers.
    types: [Option<Shape>; 2],
    pub(super) gpu: Option<Gpu>,
}

pub(super) enum Gpu {
    This(Device),
    Any(Devices),
}

struct Shape {
    name: String,
    size: usize,
    alignment: usize,
    is_slice: bool,
}

impl pshm_channel_options {
    pub(super) fn apply(&self, channel: Channel) -> pshm::Result<Channel> {
        let channel = match &self.gpu {
            Some(Gpu::This(device)) => channel.on_gpu(device),
            Some(Gpu::Any(devices)) => channel.on_any_gpu(devices),
            None => channel,
        };
        let channel = self.numbers.iter().fold(channel, |channel, &(set, value)| set(channel, value));
        self.types.iter().enumerate().try_fold(channel, |channel, (which, shape)| match shape {
            Some(Shape { name, size, alignment, is_slice }) => {
                channel.of_type(which, name, *size, *alignment, *is_slice)
            }
            None => Ok(channel),
        })
    }

    pub(super) fn has_answer_type(&self) -> bool {
        self.types[1].is_some()
    }

    /// Of samples or calls, and of answers.
    pub(super) fn steps(&self) -> [Step; 2] {
        let step = |shape: &Shape| if shape.is_slice { Step::of_slice(shape.size) } else { Step::OF_VALUE };
        self.types.each_ref().map(|shape| shape.as_ref().map_or(Step::of_slice(1), step))
    }
}

impl Shape {
    /// # Safety
    /// As for [`pshm_type::name`].
    unsafe fn new(of: Option<&pshm_type>, is_slice: bool) -> Result<Self> {
        let of = given(of, "value_type")?;
        // SAFETY: the caller's promise.
        Ok(Self { name: unsafe { of.name() }?.to_owned(), size: of.size, alignment: of.alignment, is_slice })
    }
}

/// Makes options with nothing set.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_options_new(options: Option<&mut MaybeUninit<*mut pshm_channel_options>>) -> c_int {
    boundary(|| create(options, "options", || Ok(pshm_channel_options::default())))
}

/// Frees options, or does nothing for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_options_free(options: Option<Box<pshm_channel_options>>) {
    release(options);
}

/// Sets one of PSHM_CHANNEL_*. Opening checks its range, and that it suits the kind of channel.
#[unsafe(no_mangle)]
pub extern "C" fn pshm_channel_options_set(
    options: Option<&mut pshm_channel_options>,
    setting: c_int,
    value: i64,
) -> c_int {
    boundary(|| {
        given(options, "options")?.numbers.push((setter(setting, value)?, value as usize));
        Ok(())
    })
}

fn setter(setting: c_int, value: i64) -> Result<Setter> {
    let invalid = |expected| Err(Failure::Argument { name: "value", expected });
    Ok(match setting {
        PSHM_CHANNEL_OPEN_TIMEOUT if value == PSHM_FOREVER => |channel, _| channel.open_timeout(Duration::MAX),
        _ if value < 0 => return invalid("a number that is not negative"),
        PSHM_CHANNEL_CAPACITY => Channel::capacity,
        PSHM_CHANNEL_MEMORY => Channel::memory,
        PSHM_CHANNEL_ALIGN => Channel::align,
        PSHM_CHANNEL_HISTORY => Channel::history,
        PSHM_CHANNEL_DROP_OLDEST if value > 1 => return invalid("0 or 1"),
        PSHM_CHANNEL_DROP_OLDEST => |channel, drops| channel.drop_oldest(drops == 1),
        PSHM_CHANNEL_RETRIES | PSHM_CHANNEL_GROUP if value > u32::MAX.into() => return invalid("a number of 32 bits"),
        PSHM_CHANNEL_RETRIES => |channel, retries| channel.retries(retries as u32),
        PSHM_CHANNEL_GROUP => |channel, group| channel.group(group as u32),
        PSHM_CHANNEL_OPEN_TIMEOUT => |channel, timeout| channel.open_timeout(Duration::from_nanos(timeout as u64)),
        _ => return Err(Failure::Argument { name: "setting", expected: "one of PSHM_CHANNEL_*" }),
    })
}

/// Says that each sample, or each call of a service, is one value of a type, or with `is_slice` any number of them.
/// The default is a slice of "u8". The type is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_options_set_type(
    options: Option<&mut pshm_channel_options>,
    value_type: Option<&pshm_type>,
    is_slice: bool,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        given(options, "options")?.types[0] = Some(unsafe { Shape::new(value_type, is_slice) }?);
        Ok(())
    })
}

/// As `pshm_channel_options_set_type`, for a service's answers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pshm_channel_options_set_answer_type(
    options: Option<&mut pshm_channel_options>,
    value_type: Option<&pshm_type>,
    is_slice: bool,
) -> c_int {
    boundary(|| {
        // SAFETY: the header asks for a valid pointer.
        given(options, "options")?.types[1] = Some(unsafe { Shape::new(value_type, is_slice) }?);
        Ok(())
    })
}
