//! The architectures that conda has a Linux subdir for, and their identification in an ELF header.

use anyhow::{Context, Result};
use goblin::elf::header::{
    ELFCLASS32, ELFCLASS64, ELFDATA2LSB, ELFDATA2MSB, EM_386, EM_AARCH64, EM_ARM, EM_LOONGARCH, EM_PPC64, EM_RISCV,
    EM_S390, EM_X86_64, ET_EXEC, EV_CURRENT,
};
use rattler_conda_types::Subdir;

use super::MAGIC;

pub struct Architecture {
    subdir: Subdir,
    /// As in `uname -m`, the names of qemu's executables, and wheel tags.
    pub name: &'static str,
    /// `e_machine`.
    machine: u16,
    /// `e_ident[EI_CLASS]`.
    class: u8,
    /// `e_ident[EI_DATA]`.
    byte_order: u8,
}

const ARCHITECTURES: [Architecture; 8] = [
    Architecture::new(Subdir::Linux64, "x86_64", EM_X86_64, ELFCLASS64, ELFDATA2LSB),
    Architecture::new(Subdir::LinuxAarch64, "aarch64", EM_AARCH64, ELFCLASS64, ELFDATA2LSB),
    Architecture::new(Subdir::LinuxPpc64le, "ppc64le", EM_PPC64, ELFCLASS64, ELFDATA2LSB),
    Architecture::new(Subdir::LinuxS390X, "s390x", EM_S390, ELFCLASS64, ELFDATA2MSB),
    Architecture::new(Subdir::LinuxRiscv64, "riscv64", EM_RISCV, ELFCLASS64, ELFDATA2LSB),
    Architecture::new(Subdir::LinuxLoongArch64, "loongarch64", EM_LOONGARCH, ELFCLASS64, ELFDATA2LSB),
    Architecture::new(Subdir::Linux32, "i686", EM_386, ELFCLASS32, ELFDATA2LSB),
    Architecture::new(Subdir::LinuxArmV7l, "armv7l", EM_ARM, ELFCLASS32, ELFDATA2LSB),
];

impl Architecture {
    const fn new(subdir: Subdir, name: &'static str, machine: u16, class: u8, byte_order: u8) -> Self {
        Self { subdir, name, machine, class, byte_order }
    }

    pub fn from_subdir(subdir: Subdir) -> Result<&'static Self> {
        ARCHITECTURES
            .iter()
            .find(|architecture| architecture.subdir == subdir)
            .with_context(|| format!("`{subdir}` is not supported"))
    }

    pub(super) fn from_elf_machine(machine: u16) -> Option<&'static Self> {
        ARCHITECTURES.iter().find(|architecture| architecture.machine == machine)
    }

    /// The first bytes of an executable for this architecture: `e_ident`, `e_type` and `e_machine`.
    pub fn executable_magic(&self) -> Vec<u8> {
        let encode_u16 = if self.byte_order == ELFDATA2MSB { u16::to_be_bytes } else { u16::to_le_bytes };
        let identification = [self.class, self.byte_order, EV_CURRENT];
        [MAGIC, &identification, &[0; 9], &encode_u16(ET_EXEC), &encode_u16(self.machine)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_magic_is_that_of_binfmt_misc() {
        for (subdir, expected) in [
            (Subdir::LinuxAarch64, b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0"),
            (Subdir::LinuxS390X, b"\x7fELF\x02\x02\x01\0\0\0\0\0\0\0\0\0\0\x02\0\x16"),
            (Subdir::LinuxArmV7l, b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x28\0"),
        ] {
            assert_eq!(Architecture::from_subdir(subdir).unwrap().executable_magic(), expected, "{subdir}");
        }
    }
}
