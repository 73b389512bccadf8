#![no_main]

use std::sync::Arc;

use diecast::internals::selector::{
    SelectorEvaluator, create_environ_object, create_os_module, evaluate_v0_platform_variable,
};
use diecast::internals::{File, format_error};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut selectors = SelectorEvaluator::new(Arc::new(|name| match name {
        "py" => Some(312.into()),
        "mpi" => Some("openmpi".into()),
        "os" => Some(create_os_module(create_environ_object(Arc::new(|_| None)))),
        _ => evaluate_v0_platform_variable(name, "linux-64".parse().unwrap()).map(minijinja::Value::from),
    }));
    let _ = selectors.evaluate_expression(text);
    let file = File::new("meta.yaml", text);
    match selectors.apply_to_file(&file) {
        Ok(selected) => assert_eq!(selected.matches('\n').count(), file.text.lines().count()),
        Err(error) => drop(format_error(&error, false)),
    }
});
