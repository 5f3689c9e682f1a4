//! Settings in GASNet's notation, for this layer and for `gasnet_tools.h`.
//!
//! The exported functions take strings that are NULL or valid.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use super::fatal::fatal;

/// A variable that is set to nothing counts as not set.
pub fn setting<T>(
    name: &(impl AsRef<OsStr> + ?Sized),
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let name = name.as_ref();
    let Some(value) = std::env::var_os(name).filter(|value| !value.as_bytes().trim_ascii().is_empty()) else {
        return Ok(None);
    };
    let parsed = value.to_str().map(str::trim).and_then(parse);
    parsed.map(Some).ok_or_else(|| format!("{} is {value:?}; expected {expected}", name.display()))
}

/// With a `unit` that is not 0, it is a size: a bare number counts in that unit, and may have a fraction.
pub fn parse_integer(text: &str, unit: u64) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (sign, digits) = text.strip_prefix('-').map_or((1, &*text), |digits| (-1, digits));
    let (number, scale) =
        if unit == 0 || digits.starts_with("0x") { (digits, unit.max(1)) } else { split(digits, unit)? };
    let whole = number.strip_prefix("0x").map_or_else(|| number.parse(), |hex| u64::from_str_radix(hex, 16));
    let magnitude = match whole {
        Ok(whole) => i128::from(whole.checked_mul(scale)?),
        Err(_) => {
            let is_valid = |number: &f64| number.is_finite() && *number >= 0.0 && (unit != 0 || number.fract() == 0.0);
            (number.parse().ok().filter(is_valid)? * scale as f64) as i128
        }
    };
    (sign * magnitude).try_into().ok()
}

/// Splits "1.5 gb" into "1.5" and 2^30.
fn split(size: &str, unit: u64) -> Option<(&str, u64)> {
    let number = size.trim_end_matches(char::is_alphabetic);
    let scale = match &size[number.len()..] {
        "" => unit,
        "b" | "bytes" => 1,
        suffix => {
            let (prefix, _) = suffix.split_at_checked(1).filter(|(_, rest)| ["", "b", "i", "ib"].contains(rest))?;
            1024 << (10 * "kmgt".find(prefix)?)
        }
    };
    Some((number.trim_end(), scale))
}

/// A number such as 1.5, -1e4 or 3/8.
pub fn parse_fraction(text: &str) -> Option<f64> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    Some(above.trim().parse::<f64>().ok()? / below.trim().parse::<f64>().ok()?).filter(|number| !number.is_nan())
}

/// A size or a fraction of the machine's memory, and whether it is for the whole host or for each process.
pub fn parse_maximum(text: &str, memory: u64) -> Option<(usize, bool)> {
    let (size, scope) = text.split_once('/').unwrap_or((text, "P"));
    let is_for_all = ["P", "H"].iter().position(|name| scope.trim().eq_ignore_ascii_case(name))? == 1;
    let bytes = match size.trim().parse::<f64>() {
        Ok(fraction) if fraction > 0.0 && fraction <= 1.0 => (fraction * memory as f64) as usize,
        _ => usize::try_from(parse_integer(size, 1)?).ok()?,
    };
    Some((bytes, is_for_all))
}

fn parse_switch(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "1" | "y" | "yes" | "on" | "true" => Some(true),
        "0" | "n" | "no" | "off" | "false" => Some(false),
        _ => None,
    }
}

/// # Safety
/// As the module says.
unsafe fn string<'a>(pointer: *const c_char) -> &'a OsStr {
    if pointer.is_null() {
        fatal("a setting's name or value is NULL");
    }
    // SAFETY: by the caller's promise.
    OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As the module says.
unsafe fn look_up<T>(name: *const c_char, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    // SAFETY: by the caller's promise.
    setting(unsafe { string(name) }, expected, parse).unwrap_or_else(|problem| fatal(problem))
}

fn expected_integer(unit: u64) -> &'static str {
    if unit == 0 { "a whole number" } else { "a size such as 4096, 64KB or 1.5GB" }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_parse_integer(text: *const c_char, unit: u64) -> i64 {
    // SAFETY: as the module says.
    let text = unsafe { string(text) };
    let parsed = text.to_str().and_then(|text| parse_integer(text, unit));
    parsed.unwrap_or_else(|| fatal(format_args!("cannot read {text:?}; expected {}", expected_integer(unit))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_integer_setting(name: *const c_char, default: i64, unit: u64) -> i64 {
    // SAFETY: as the module says.
    unsafe { look_up(name, expected_integer(unit), |text| parse_integer(text, unit)) }.unwrap_or(default)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_fraction_setting(name: *const c_char, default: f64) -> f64 {
    // SAFETY: as the module says.
    unsafe { look_up(name, "a number such as 1.5 or 3/8", parse_fraction) }.unwrap_or(default)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pshm_gasnet_switch_setting(name: *const c_char, default: c_int) -> c_int {
    // SAFETY: as the module says.
    unsafe { look_up(name, "yes or no", parse_switch) }.unwrap_or(default != 0).into()
}
