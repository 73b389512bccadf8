#![no_main]

use diecast::internals::{DuplicateKeys, File, format_error, parse_yaml};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for duplicate_keys in [DuplicateKeys::Reject, DuplicateKeys::LastWins] {
        match parse_yaml(&File::new("fuzz.yaml", text), duplicate_keys) {
            Ok(node) => drop((node.to_json(true), node.span.to_string())),
            Err(error) => drop(format_error(&error, false)),
        }
    }
});
