//! Recognizes a missing command or library in a script's output, and names the conda package that has it.

use regex::regex;

/// Each requirement, with the commands and libraries that it has under other names. A library is named without `.so`.
const PROVIDERS: [(&str, &str); 27] = [
    ("compiler('c')", "cc gcc cpp"),
    ("compiler('cxx')", "c++ g++"),
    ("compiler('fortran')", "gfortran f77 f95"),
    ("compiler('rust')", "cargo rustc"),
    ("binutils", "ar as ld nm objcopy objdump ranlib readelf strings strip"),
    ("python", "python3"),
    ("pip", "pip3"),
    ("nodejs", "node npm npx"),
    ("openjdk", "java javac jar"),
    ("r-base", "R Rscript"),
    ("autoconf", "autoreconf autoheader autom4te"),
    ("automake", "aclocal"),
    ("libtool", "libtoolize"),
    ("bison", "yacc"),
    ("flex", "lex"),
    ("gettext", "autopoint msgfmt xgettext"),
    ("texinfo", "makeinfo"),
    ("util-linux", "column flock getopt hexdump lscpu rev taskset"),
    ("ncurses", "clear tput libtinfo libncurses libncursesw"),
    ("openssh", "ssh scp ssh-keygen"),
    ("libstdcxx", "libstdc++"),
    ("libzlib", "libz"),
    ("libxcrypt", "libcrypt"),
    ("openssl", "libssl libcrypto"),
    ("bzip2", "libbz2"),
    ("libglib", "libglib-2.0 libgobject-2.0 libgthread-2.0"),
    ("libgcc", "libatomic libquadmath"),
];

/// A command or a shared library that a script did not find.
pub struct MissingFile {
    name: String,
}

impl MissingFile {
    /// The last one that a shell, env, make, Python or the loader reports in `output`.
    pub fn find(output: &str) -> Option<Self> {
        let pattern = regex!(
            r"(?x) ([\w+.-]+):\ command\ not\ found | :\ \d+:\ ([\w+.-]+):\ not\ found
            | ([\w+.-]+\.so[\d.]*):\ cannot\ open\ shared\ object\ file
            | (?:\bmake(?:\[\d+\])?:\ |\benv:\ [^\w\n]{0,3})([\w+.-]+)[^\w\n]{0,3}:\ No\ such\ file
            | /bin/([\w+.-]+):\ bad\ interpreter
            | FileNotFoundError:\ .Errno\ 2.\ No\ such\ file\ or\ directory:\ '([a-z][a-z+-]*)'"
        );
        let name = pattern.captures_iter(output).last()?.iter().skip(1).flatten().next()?.as_str().to_owned();
        Some(Self { name })
    }

    fn guess_requirement(&self) -> String {
        let stem = self.name.split(".so").next().unwrap_or_default();
        if let Some((requirement, _)) = PROVIDERS.iter().find(|(_, names)| names.split(' ').any(|name| name == stem)) {
            return (*requirement).to_owned();
        }
        let is_xorg = regex!(r"^lib(X|ICE$|SM$)").is_match(stem);
        format!("{}{}", if is_xorg { "xorg-" } else { "" }, stem.to_lowercase())
    }

    pub fn format_hint(&self) -> String {
        format!(
            "`{}` was not found: add its package, probably `{}`, to the requirements",
            self.name,
            self.guess_requirement()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_report_of_a_missing_file_gives_its_package() {
        let cases = [
            ("/diecast/scripts/script.sh: line 1: cmake: command not found", Some("cmake")),
            ("make[2]: cc: No such file or directory", Some("compiler('c')")),
            ("/usr/bin/env: ‘python3’: No such file or directory", Some("python")),
            ("./run: /usr/bin/python3: bad interpreter: No such file or directory", Some("python")),
            (
                "ImportError: libX11.so.6: cannot open shared object file: No such file or directory",
                Some("xorg-libx11"),
            ),
            (
                "a: error while loading shared libraries: libstdc++.so.6: cannot open shared object file",
                Some("libstdcxx"),
            ),
            ("FileNotFoundError: [Errno 2] No such file or directory: 'pkg-config'", Some("pkg-config")),
            ("cat: data.txt: No such file or directory", None),
            ("FileNotFoundError: [Errno 2] No such file or directory: 'README.md'", None),
        ];
        for (output, expected) in cases {
            assert_eq!(MissingFile::find(output).map(|file| file.guess_requirement()).as_deref(), expected, "{output}");
        }
    }
}
