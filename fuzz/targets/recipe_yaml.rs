#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| diecast_fuzz::render_recipe("recipe.yaml", "variants.yaml", text));
