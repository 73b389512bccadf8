//! Prints the `tracing` events of diecast and of the rattler crates, with secrets masked.

use std::fmt::Write;
use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

use super::reporter::Reporter;
use crate::pipeline::EVENT_TARGET;

struct ReporterLayer(Arc<Reporter>);

impl<S: tracing::Subscriber> Layer<S> for ReporterLayer {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let metadata = event.metadata();
        let mut line = format!("{} {}:", metadata.level().as_str().to_lowercase(), metadata.target());
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0.print_message(&line);
    }
}

pub fn install_subscriber(reporter: Arc<Reporter>) {
    let targets = Targets::new()
        .with_target("diecast", LevelFilter::DEBUG)
        .with_target("rattler", LevelFilter::DEBUG)
        // The reporter prints these itself.
        .with_target(EVENT_TARGET, LevelFilter::OFF);
    let subscriber = tracing_subscriber::registry().with(ReporterLayer(reporter).with_filter(targets));
    tracing::subscriber::set_global_default(subscriber).expect("no other subscriber is set");
}
