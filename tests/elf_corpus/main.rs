//! Grows the RPATH of generated and installed ELF files, and checks them with the loader, binutils, patchelf and
//! `eu-elflint`. The host must be x86-64 Debian or a derivative, with the packages of `.ci/setup`.

mod generated;
mod installed;
mod special_cases;
mod stages;
mod subject;
