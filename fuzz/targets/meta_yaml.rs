#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| diecast_fuzz::render_recipe("meta.yaml", "conda_build_config.yaml", text));
