//! Numbers with units, as people type them. Values past a type's range stop at its end.

use std::time::Duration;

/// Splits " 1.5 MiB " into 1.5 and "mib".
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim().to_lowercase().replace('_', "");
    if let Some(digits) = text.strip_prefix("0x") {
        return Some((u64::from_str_radix(digits, 16).ok()? as f64, String::new()));
    }
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || c == '.')? + 1);
    Some((number.parse().ok().filter(|number: &f64| !number.is_nan())?, unit.trim().to_owned()))
}

fn is_endless(text: &str) -> bool {
    ["inf", "infinity", "never", "unlimited"].contains(&text.trim().to_lowercase().as_str())
}

/// As in GASNet, `k`, `kB` and `KiB` all mean 1,024.
fn binary_scale(prefix: &str) -> Option<f64> {
    let power = ["k", "m", "g", "t"].iter().position(|name| prefix.strip_suffix('i').unwrap_or(prefix) == *name)?;
    Some(1024f64.powi(power as i32 + 1))
}

/// A count, such as `1000` or `1e6`.
pub fn parse_count(text: &str) -> Option<usize> {
    if is_endless(text) {
        return Some(usize::MAX);
    }
    let (number, unit) = split(text)?;
    let count = number * if unit.is_empty() { 1.0 } else { binary_scale(&unit)? };
    (count.trunc() == count).then_some(count as usize)
}

/// A number without a unit counts in `bare` bytes.
pub fn parse_bytes(text: &str, bare: usize) -> Option<usize> {
    if is_endless(text) {
        return Some(usize::MAX);
    }
    let (number, unit) = split(text)?;
    let scale = match unit.as_str() {
        "" => bare as f64,
        "b" | "byte" | "bytes" => 1.0,
        _ => binary_scale(unit.strip_suffix('b').unwrap_or(&unit))?,
    };
    Some((number * scale) as usize)
}

/// People mean both "none" and "no limit" by -1, so a limit refuses it.
pub fn unless_negative(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.trim_start().starts_with('-'))
}

/// A time with a unit, or else in seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    if is_endless(text) {
        return Some(Duration::MAX);
    }
    let (number, unit) = split(text)?;
    let scale = match unit.as_str() {
        "us" | "µs" | "μs" => 1e-6,
        "ms" | "msec" => 1e-3,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    // People mean both "at once" and "never" by -1, so it is refused.
    (number >= 0.0).then(|| Duration::try_from_secs_f64(number * scale).unwrap_or(Duration::MAX))
}

pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Some(true),
        "0" | "n" | "no" | "off" | "false" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_mean_what_people_think() {
        let cases = [("64k", 64 << 10), (" 2 MiB ", 2 << 20), ("1.5GB", 3 << 29), ("4096", 4096), ("1e6", 1_000_000)];
        let edges = [("0x100", 256), ("1_024 bytes", 1024), ("16Mi", 16 << 20), ("-1", 0), ("1e99", usize::MAX)];
        for (text, bytes) in cases.into_iter().chain(edges) {
            assert_eq!(parse_bytes(text, 1), Some(bytes), "{text}");
        }
        assert_eq!([parse_bytes("3", 1 << 20), parse_bytes("3k", 1 << 20)], [Some(3 << 20), Some(3 << 10)]);
        for text in ["", "lots", "1,5M", "2 apples", "k", "1k2", "nan", "1 ib", "."] {
            assert_eq!(parse_bytes(text, 1), None, "{text}");
        }
    }

    #[test]
    fn counts_are_whole() {
        assert_eq!(
            ["32", " 4K", "1.5k", "1.5", "4MB"].map(parse_count),
            [Some(32), Some(4096), Some(1536), None, None]
        );
    }

    #[test]
    fn times_mean_what_people_think() {
        for (text, millis) in [("2", 2000), ("0.25", 250), ("500ms", 500), (" 2 Min ", 120_000), ("0", 0)] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(["inf", "1e300"].map(parse_duration), [Some(Duration::MAX); 2]);
        assert_eq!(["-1", "soon", "5 kg"].map(parse_duration), [None; 3]);
    }
}
