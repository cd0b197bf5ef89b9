//! Makes the machine code (SASS) of a PTX module, and reads the listing that `nvdisasm` prints.

use std::process::Command;

use rustc_hash::FxHashMap;

/// One line of a listing, such as `@!P0 BRA.DIV UR4, label`.
pub struct Instruction {
    /// Its offset in the section, as the listing has it.
    pub offset: String,
    /// Whether it has a guard, so that some lanes may skip it.
    pub is_conditional: bool,
    /// That guard, such as `!P0`; or nothing.
    pub guard: String,
    /// The mnemonic with its modifiers.
    pub opcode: String,
    /// The operands, but for a label.
    pub operands: Vec<String>,
    pub label: Option<String>,
    /// The labels in a jump's table.
    pub table: Vec<String>,
}

impl Instruction {
    fn parse(offset: &str, text: &str) -> Self {
        let (text, table) = text.split_once("(*\"BRANCH_TARGETS").unwrap_or((text, ""));
        let table = table.split([' ', ',', '"']).filter(|w| w.starts_with(".L"));
        let mut words = text.split([' ', '\t', ',', ';']).filter(|w| !w.is_empty());
        let first = words.next().expect("an instruction has a mnemonic");
        let is_conditional = first.starts_with('@');
        let opcode = if is_conditional {
            words.next().expect("a mnemonic follows a guard")
        } else {
            first
        };
        let (labels, operands): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('`'));
        let operand = |word: &str| word.trim_end_matches(".reuse").to_owned();
        Self {
            offset: offset.into(),
            table: table.map(Into::into).collect(),
            is_conditional,
            guard: first.strip_prefix('@').unwrap_or_default().into(),
            opcode: opcode.into(),
            operands: operands.into_iter().map(operand).collect(),
            label: labels
                .first()
                .map(|l| l.trim_matches(['`', '(', ')']).into()),
        }
    }

    /// The mnemonic without its modifiers.
    pub fn name(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// Whether this is a `CALL` to a label of its own function, which `ptxas` writes to leave a loop.
    pub fn is_far_branch(&self) -> bool {
        self.name() == "CALL" && self.label.as_ref().is_some_and(|l| l.starts_with(".L"))
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.opcode.split('.').skip(1).any(|m| m == modifier)
    }
}

/// The code of a kernel and of every function that it calls.
#[derive(Default)]
pub struct Listing {
    pub code: Vec<Instruction>,
    /// The position in `code` of each label and function.
    pub labels: FxHashMap<String, usize>,
    /// Where each kernel starts.
    pub kernels: Vec<usize>,
}

impl Listing {
    /// Assembles `ptx` for `architecture`, and reads the result.
    pub fn assemble(ptx: &str, architecture: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("in.ptx"), ptx).unwrap();
        let run = |tool: &str, arguments: &[&str]| {
            let mut command = Command::new(tool);
            let output = command.current_dir(&folder).args(arguments).output();
            let output = output.unwrap();
            let messages = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{tool}: {messages}");
            String::from_utf8(output.stdout).unwrap()
        };
        run("ptxas", &["-arch", architecture, "in.ptx", "-o", "out"]);
        let mut text = run("nvdisasm", &["--print-code", "--no-dataflow", "out"]);
        if text.contains(" BRX ") {
            // Only the slower analysis lists the labels in a jump's table.
            text = run("nvdisasm", &["--print-code", "out"]);
        }
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Self {
        let mut listing = Self::default();
        for line in text.lines().map(str::trim) {
            let position = listing.code.len();
            if let Some((offset, rest)) = line.strip_prefix("/*").and_then(|l| l.split_once("*/")) {
                listing.code.push(Instruction::parse(offset, rest));
            } else if let Some(label) = line.strip_suffix(':') {
                listing.labels.insert(label.into(), position);
            } else if line.contains("STO_CUDA_ENTRY") {
                listing.kernels.push(position);
            }
        }
        assert!(!listing.kernels.is_empty(), "the listing has no kernel");
        listing
    }
}
