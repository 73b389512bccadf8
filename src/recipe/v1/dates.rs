//! `now()` and the filters that format a date. The current time is the build epoch, and times are in UTC.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, Value};

use crate::jinja::compat::create_template_error;
use crate::recipe::{TemplateQuery, TemplateQueryHandler};

const STYLES: [&str; 5] = ["short", "medium", "long", "full", "iso"];
const ISO_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%:z";

/// Each filter's format for each of the [`STYLES`].
const FILTERS: [(&str, [&str; 5]); 3] = [
    ("dateformat", ["%Y-%m-%d", "%b %-d %Y", "%B %-d %Y", "%A, %B %-d %Y", "%Y-%m-%d"]),
    ("timeformat", ["%H:%M", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", ISO_FORMAT]),
    (
        "datetimeformat",
        ["%Y-%m-%d %H:%M", "%b %-d %Y %H:%M", "%B %-d %Y %H:%M:%S", "%A, %B %-d %Y %H:%M:%S.%f", ISO_FORMAT],
    ),
];

pub fn add_date_functions(environment: &mut Environment<'static>, query_handler: &Arc<TemplateQueryHandler>) {
    let query_handler = query_handler.clone();
    environment.add_function("now", move || {
        query_handler(TemplateQuery::Time)
            .map(|seconds| seconds.as_i64().unwrap_or_default())
            .map_err(create_template_error)
    });
    for (name, formats) in FILTERS {
        environment.add_filter(name, move |value: Value, options: Kwargs| -> Result<String, Error> {
            let requested_format = options.get::<Option<&str>>("format")?.unwrap_or("medium");
            options.assert_all_used()?;
            let format = match STYLES.iter().position(|style| *style == requested_format) {
                Some(index) => formats[index],
                None if requested_format == "unix" => "%s",
                None => requested_format,
            };
            let timestamp = parse_timestamp(&value)
                .ok_or_else(|| create_template_error(format!("`{value}` is not a date or a timestamp")))?;
            strtime::format(format, &timestamp.to_zoned_datetime(TimeZone::UTC)).map_err(create_template_error)
        });
    }
}

/// Reads seconds since the epoch, or an ISO 8601 string, which is in UTC if it has no offset.
fn parse_timestamp(value: &Value) -> Option<Timestamp> {
    let Some(text) = value.as_str() else {
        return Timestamp::from_second(f64::try_from(value.clone()).ok()? as i64).ok();
    };
    if let Ok(timestamp) = text.parse() {
        return Some(timestamp);
    }
    let datetime: DateTime = text.parse().ok()?;
    Some(datetime.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
}
