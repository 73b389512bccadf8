//! Python's `datetime` and `time` modules for templates. The current time is the build epoch, in UTC.

use std::fmt;
use std::sync::Arc;

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use minijinja::value::{Object, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use crate::jinja::compat::create_template_error;
use crate::recipe::{TemplateQuery, TemplateQueryHandler};

/// Represents the modules, their classes, and the datetimes that they return.
pub struct Clock {
    query_handler: Arc<TemplateQueryHandler>,
    /// `None` for the current time, which is queried only when it is needed.
    datetime: Option<ZonedDateTime>,
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format("%Y-%m-%d %H:%M:%S").unwrap_or_default())
    }
}

impl Clock {
    pub fn new(query_handler: &Arc<TemplateQueryHandler>) -> Self {
        Self { query_handler: query_handler.clone(), datetime: None }
    }

    fn get_datetime(&self) -> Result<ZonedDateTime, Error> {
        if let Some(datetime) = &self.datetime {
            return Ok(datetime.clone());
        }
        let seconds =
            (self.query_handler)(TemplateQuery::Time).map_err(create_template_error)?.as_i64().unwrap_or_default();
        Ok(Timestamp::from_second(seconds).map_err(create_template_error)?.to_zoned_datetime(TimeZone::UTC))
    }

    fn with_datetime(&self, datetime: ZonedDateTime) -> Value {
        Value::from_object(Self { query_handler: self.query_handler.clone(), datetime: Some(datetime) })
    }

    fn format(&self, format: &str) -> Result<String, Error> {
        strtime::format(format, &self.get_datetime()?).map_err(create_template_error)
    }
}

impl Object for Clock {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let format = match key.as_str()? {
            "datetime" | "date" | "timezone" | "utc" | "UTC" => return Some(Value::from_dyn_object(self.clone())),
            "year" => "%Y",
            "month" => "%m",
            "day" => "%d",
            "hour" => "%H",
            "minute" => "%M",
            "second" => "%S",
            _ => return None,
        };
        self.format(format).ok()?.parse::<i64>().ok().map(Value::from)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn call_method(self: &Arc<Self>, _: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
        match (name, args.first().and_then(Value::as_str)) {
            ("now" | "utcnow" | "today" | "gmtime" | "localtime", _) => Ok(Value::from_dyn_object(self.clone())),
            ("time" | "timestamp", _) => Ok(self.get_datetime()?.timestamp().as_second().into()),
            ("strftime", Some(format)) => Ok(self.format(format)?.into()),
            ("isoformat", _) => Ok(self.format("%Y-%m-%dT%H:%M:%S")?.into()),
            ("strptime", _) => {
                let (text, format): (&str, &str) = from_args(args)?;
                let datetime = strtime::parse(format, text)
                    .and_then(|parts| parts.to_datetime())
                    .map_err(create_template_error)?;
                Ok(self.with_datetime(datetime.to_zoned_datetime(TimeZone::UTC).map_err(create_template_error)?))
            }
            ("fromtimestamp" | "utcfromtimestamp", _) => {
                let (seconds, _): (i64, Option<&Value>) = from_args(args)?;
                let timestamp = Timestamp::from_second(seconds).map_err(create_template_error)?;
                Ok(self.with_datetime(timestamp.to_zoned_datetime(TimeZone::UTC)))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
