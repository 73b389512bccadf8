//! Seeded random trees, edits to them, and the diffs that `diff` and git make of those edits.

use std::path::PathBuf;

use crate::tree::{Entry, Tree, run_script, write_tree};

/// SplitMix64, so that a seed gives the same case with any version of any library.
pub struct Random(pub u64);

impl Random {
    pub fn pick_index(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut value = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((value ^ value >> 31) % count as u64) as usize
    }

    pub fn is_one_in(&mut self, count: usize) -> bool {
        self.pick_index(count) == 0
    }

    pub fn pick_item<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.pick_index(items.len())].clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Git,
    Mail,
    Unified,
    Context,
    Normal,
}

pub struct Generator {
    pub random: Random,
    pub format: Format,
    /// A small count makes context ambiguous.
    distinct_line_count: usize,
    has_binary_files: bool,
    line_ending: &'static str,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        use Format::{Context, Git, Mail, Normal, Unified};
        let mut random = Random(seed);
        let format =
            random.pick_item(&[Git, Git, Git, Mail, Mail, Unified, Unified, Unified, Context, Context, Normal]);
        Self {
            format,
            distinct_line_count: random.pick_item(&[2, 4, 12, 1000, 1000]),
            has_binary_files: matches!(format, Git | Mail) && random.is_one_in(3),
            line_ending: if random.is_one_in(10) { "\r\n" } else { "\n" },
            random,
        }
    }

    fn has_git_format(&self) -> bool {
        matches!(self.format, Format::Git | Format::Mail)
    }

    fn generate_line(&mut self) -> Vec<u8> {
        let text = if self.random.is_one_in(8) {
            self.random
                .pick_item(&["", "", "", "\tindented", "-- a/x", "++ b/x", "- ", "@@ -1 +1 @@", "\\ x", "# x"])
                .into()
        } else {
            format!("line {}", self.random.pick_index(self.distinct_line_count))
        };
        (text + self.line_ending).into_bytes()
    }

    pub fn generate_entry(&mut self) -> Entry {
        if self.has_git_format() && self.random.is_one_in(10) {
            return Entry::Symlink(self.random.pick_item(&["one", "d", "../missing", "sp ace/x"]).into());
        }
        let line_count = self.random.pick_item(&[0, 1, 3, 8, 20, 20, 40, 60]);
        let mut contents: Vec<u8> = (0..line_count).flat_map(|_| self.generate_line()).collect();
        if self.random.is_one_in(8) {
            contents.pop();
        }
        if self.has_binary_files && self.random.is_one_in(2) {
            contents.insert(0, 0);
        }
        if self.random.is_one_in(6) { Entry::Executable(contents) } else { Entry::File(contents) }
    }

    /// Adds `entry` at a random path, unless that conflicts with another entry.
    fn insert_entry(&mut self, tree: &mut Tree, entry: Entry) {
        let directory = self.random.pick_item(&["", "", "d", "d", "d/e", "sp ace", "x"]);
        let name = self.random.pick_item(&["one", "two.c", "three", "x", "café", "two words", "q\"\\\t"]);
        let path = PathBuf::from(directory).join(name);
        // `diff` cannot compare a file with a directory.
        let is_directory_name = path.as_os_str() == "x" && !self.has_git_format();
        if !is_directory_name && !tree.keys().any(|other| other.starts_with(&path) || path.starts_with(other)) {
            tree.insert(path, entry);
        }
    }

    pub fn generate_tree(&mut self) -> Tree {
        let mut tree = Tree::new();
        for _ in 0..2 + self.random.pick_index(4) {
            let entry = self.generate_entry();
            self.insert_entry(&mut tree, entry);
        }
        tree
    }

    fn edit_entry(&mut self, entry: &mut Entry) {
        let (Entry::File(contents) | Entry::Executable(contents)) = entry else {
            *entry = Entry::Symlink(format!("target{}", self.random.pick_index(3)).into());
            return;
        };
        let mut lines: Vec<Vec<u8>> = contents.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
        for _ in 0..1 + self.random.pick_index(4) {
            let start = self.random.pick_index(lines.len() + 1);
            let end = lines.len().min(start + self.random.pick_index(3));
            let replacement: Vec<_> = if self.random.is_one_in(8) {
                lines.iter().skip(self.random.pick_index(lines.len() + 1)).take(9).cloned().collect()
            } else {
                (0..self.random.pick_index(4)).map(|_| self.generate_line()).collect()
            };
            lines.splice(start..end, replacement);
        }
        *contents = lines.concat();
        if self.random.is_one_in(15) {
            contents.pop();
        }
    }

    /// Edits, deletes, replaces, renames, copies and swaps files, and changes modes.
    pub fn edit_tree(&mut self, tree: &Tree) -> Tree {
        let mut tree = tree.clone();
        for _ in 0..1 + self.random.pick_index(4) {
            let paths: Vec<_> = tree.keys().cloned().collect();
            if paths.is_empty() || self.random.is_one_in(8) {
                let entry = self.generate_entry();
                self.insert_entry(&mut tree, entry);
                continue;
            }
            let path = self.random.pick_item(&paths);
            let mut entry = tree[&path].clone();
            match self.random.pick_index(14) {
                0 => drop(tree.remove(&path)),
                1 => drop(tree.insert(path, self.generate_entry())),
                choice @ 2..=4 => {
                    if choice != 2 {
                        tree.remove(&path);
                    }
                    if self.random.is_one_in(2) {
                        self.edit_entry(&mut entry);
                    }
                    self.insert_entry(&mut tree, entry);
                }
                5 => {
                    let other = tree.insert(self.random.pick_item(&paths), entry).unwrap();
                    tree.insert(path, other);
                }
                6 => match entry {
                    Entry::File(contents) => drop(tree.insert(path, Entry::Executable(contents))),
                    Entry::Executable(contents) => drop(tree.insert(path, Entry::File(contents))),
                    _ => {}
                },
                _ => self.edit_entry(tree.get_mut(&path).unwrap()),
            }
        }
        tree
    }

    /// A later upstream version of `tree`.
    pub fn drift_tree(&mut self, tree: &Tree) -> Tree {
        let mut tree = if self.random.is_one_in(4) { self.edit_tree(tree) } else { tree.clone() };
        for entry in tree.values_mut() {
            if self.random.is_one_in(2) {
                self.edit_entry(entry);
            }
        }
        tree
    }

    /// One diff for each two consecutive `versions`.
    pub fn create_diffs(&mut self, versions: &[Tree]) -> Vec<Vec<u8>> {
        let directory = tempfile::tempdir().unwrap();
        let names = ["a", "b", "c", "d"];
        for (name, version) in names.iter().zip(versions) {
            write_tree(&directory.path().join(name), version);
        }
        let context = self.random.pick_item(&[3, 3, 3, 3, 3, 0, 1, 2, 5]);
        let zone = self.random.pick_item(&["UTC", "EST5", "IST-5:30"]);
        let detection = self.random.pick_item(&["", "", "--find-copies-harder", "-B"]);
        let options = format!("-M -C --binary {detection} -U{context}");
        let script = match self.format {
            Format::Git => format!("git diff {options} HEAD~ HEAD"),
            Format::Mail => format!("git format-patch {options} --stdout -{}", versions.len() - 1),
            Format::Unified => format!("TZ={zone} diff -rN -U{context} a b || test $? = 1"),
            Format::Context => format!("TZ={zone} diff -rN -C{context} a b || test $? = 1"),
            Format::Normal => r#"cd a; find . -type f -printf '%P\n' | sort | while IFS= read -r name; do
                    if [ -f "../b/$name" ] && ! cmp -s "$name" "../b/$name"; then
                        echo "Index: b/$name"; diff "$name" "../b/$name" || test $? = 1
                    fi
                done"#
                .to_owned(),
        };
        if self.has_git_format() {
            let names = names[..versions.len()].join(" ");
            let commit = "git --work-tree=$name add -A; git --work-tree=$name commit -q --allow-empty -m $name";
            run_script(directory.path(), &format!("git init -q --template=; for name in {names}; do {commit}; done"));
        }
        let output = run_script(directory.path(), &script);
        let mut diffs: Vec<Vec<u8>> = vec![Vec::new()];
        for (index, line) in output.split_inclusive(|byte| *byte == b'\n').enumerate() {
            if index > 0 && line.starts_with(b"From ") {
                diffs.push(Vec::new());
            }
            diffs.last_mut().unwrap().extend(line);
        }
        diffs
    }
}
