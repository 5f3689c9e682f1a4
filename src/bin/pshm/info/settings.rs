//! The settings' part of the report.

use std::time::Duration;

use indicatif::HumanBytes;
use pshm::command::settings::{self, Setting, Value};
use serde_json::json;

use crate::logging;

/// The library's, and the command's own.
pub fn in_force() -> Vec<Setting> {
    let source = if logging::chosen().is_some() { logging::VARIABLE } else { settings::DEFAULT };
    let value = logging::filter().map(|_| Value::Text(logging::chosen().or(Some(logging::DEFAULT.into()))));
    settings::in_force().into_iter().chain([Setting { name: "log", value, source }]).collect()
}

pub fn json(setting: &Setting) -> serde_json::Value {
    let value = match &setting.value {
        Err(_) | Ok(Value::Text(None) | Value::Bytes(usize::MAX) | Value::Time(Duration::MAX)) => json!(null),
        Ok(Value::Text(Some(text))) => json!(text.to_string_lossy()),
        Ok(Value::Count(number) | Value::Bytes(number)) => json!(number),
        Ok(Value::Time(time)) => json!(time.as_secs_f64()),
        Ok(Value::Switch(is_on)) => json!(is_on),
    };
    json!({ "value": value, "source": setting.source, "error": setting.value.as_ref().err() })
}

pub fn text(setting: &Setting) -> String {
    let value = match &setting.value {
        Err(error) => return format!("error: {error}"),
        Ok(Value::Text(None)) => "none".into(),
        Ok(Value::Bytes(usize::MAX) | Value::Time(Duration::MAX)) => "infinity".into(),
        Ok(Value::Text(Some(text))) => text.to_string_lossy().into_owned(),
        Ok(Value::Count(count)) => count.to_string(),
        Ok(Value::Bytes(bytes)) => HumanBytes(*bytes as u64).to_string(),
        Ok(Value::Time(time)) => format!("{} s", time.as_secs_f64()),
        Ok(Value::Switch(is_on)) => if *is_on { "yes" } else { "no" }.into(),
    };
    format!("{value:12} ({})", setting.source)
}
