//! Any settings are refused or within the limits, and two names never lead to one job.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use arbitrary::Arbitrary;
use pshm::fuzzing::{Choices, Geometry, QUEUE_DEPTH_LIMITS, QUEUE_MEMORY_LIMITS, Venue, Visit};
use pshm::{Deadline, MAX_RANKS};
use pshm_fuzz::job_name;

#[allow(dead_code, reason = "the rest reads this process's environment")]
#[path = "../../capi/src/gasnet/environment.rs"]
mod gasnet;

mod fatal {
    pub fn fatal(message: impl std::fmt::Display) -> ! {
        panic!("{message}")
    }
}

#[derive(Debug, Arbitrary)]
enum Input<'a> {
    /// Each variable gets the next value when it is first read, so that new ones need no change here.
    Settings {
        chosen: [Option<usize>; 4],
        page_shift: u8,
        values: Vec<Option<Value<'a>>>,
    },
    Names {
        shared: &'a [u8],
        ends: [&'a [u8]; 2],
        groups: [Option<u32>; 2],
    },
    Gasnet {
        unit: u64,
        text: &'a str,
    },
}

/// Any bytes seldom make the numbers and lists that launchers set.
#[derive(Debug, Arbitrary)]
enum Value<'a> {
    Any(&'a [u8]),
    Digit(u8),
    Phrase([Option<u8>; 6]),
}

impl Value<'_> {
    fn bytes(&self) -> Vec<u8> {
        const PARTS: [&str; 8] = ["0", "1", "2", "(x2)", "(x", ",", "/", "/attempt_0/1/"];
        match *self {
            Self::Any(bytes) => bytes.into(),
            Self::Digit(digit) => vec![b'0' + digit % 4],
            Self::Phrase(parts) => {
                parts.iter().flatten().flat_map(|&part| PARTS[usize::from(part % 8)].bytes()).collect()
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| match input {
    Input::Settings { chosen, page_shift, values } => check_settings(chosen, 4096 << (page_shift % 5), &values),
    Input::Names { shared, ends, groups } => {
        check_names(ends.map(|end| [job_name().as_bytes(), shared, end].concat()), groups)
    }
    Input::Gasnet { unit, text } => check_gasnet(text, unit),
});

/// What is accepted means the same when it is written plainly.
fn check_gasnet(text: &str, unit: u64) {
    for number in [0, 1, unit].into_iter().filter_map(|unit| gasnet::parse_integer(text, unit)) {
        assert_eq!(gasnet::parse_integer(&number.to_string(), 0), Some(number));
    }
    assert!(gasnet::parse_fraction(text).is_none_or(|number| !number.is_nan()));
    if let Some((bytes, is_for_all)) = gasnet::parse_maximum(text, unit) {
        let plain = format!("{bytes}b/{}", if is_for_all { 'H' } else { 'P' });
        assert!(bytes > i64::MAX as usize || gasnet::parse_maximum(&plain, 0) == Some((bytes, is_for_all)));
    }
}

fn check_settings(chosen: [Option<usize>; 4], page_size: usize, values: &[Option<Value<'_>>]) {
    let [rank, size, queue_depth, queue_memory] = chosen;
    let environment = std::cell::RefCell::new(std::collections::BTreeMap::new());
    let read = |name: &str| {
        let mut environment = environment.borrow_mut();
        let next = values.get(environment.len()).and_then(Option::as_ref);
        environment.entry(name.to_owned()).or_insert(next).map(|value| OsString::from_vec(value.bytes()))
    };
    let choices = Choices { rank, size, queue_depth, queue_memory, ..Choices::default() };
    let settings = match choices.resolve(page_size, read) {
        Ok(settings) => settings,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let shape = settings.shape;
    assert!(settings.rank < shape.ranks && shape.ranks <= MAX_RANKS);
    assert!(rank.is_none_or(|rank| rank == settings.rank) && size.is_none_or(|size| size == shape.ranks));
    for (chosen, used, (least, most)) in
        [(queue_depth, shape.queue_depth, QUEUE_DEPTH_LIMITS), (queue_memory, shape.queue_memory, QUEUE_MEMORY_LIMITS)]
    {
        assert_eq!(used, chosen.unwrap_or(used).clamp(least, most));
    }
    assert!(Geometry::new(shape, 8 << 20).len() < 1 << 47, "larger than an address space");
    match settings.job {
        Some(name) => assert!(!name.is_empty() && !name.as_bytes().contains(&0)),
        None => assert_eq!(shape.ranks, 1),
    }
}

/// Both names are claimed at once. Paths are left out, since they could lead anywhere.
fn check_names(names: [Vec<u8>; 2], groups: [Option<u32>; 2]) {
    if (&names[0], groups[0]) == (&names[1], groups[1]) {
        return;
    }
    let claim = |(name, group): (Vec<u8>, Option<u32>)| {
        let choices = Choices { job: Some(OsString::from_vec(name)), ..Choices::default() };
        let name = choices.resolve(4096, |_| None).ok()?.job.filter(|name| !name.as_bytes().contains(&b'/'))?;
        let place = Venue::named(name.as_bytes(), group).expect("an accepted name fits an address");
        let Ok(Visit::Host(listener)) = place.visit(&mut { Deadline::NOW }) else { panic!("{name:?} is taken") };
        Some(listener)
    };
    let _listeners: Vec<_> = names.into_iter().zip(groups).map(claim).collect();
}
