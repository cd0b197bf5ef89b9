//! Launches as users write them, and the errors that they get.

use std::fs;

use grace_ptx::Shape;
use tempfile::TempDir;

use crate::{Argument, Flags, Launch};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A kernel that takes parameters of these types, such as `.u32` or `.align 8 .b8[24]`.
fn entry(name: &str, params: &[&str], directives: &str) -> String {
    let declare = |(i, param): (usize, &&str)| {
        let (ty, extent) = param.split_at(param.find('[').unwrap_or(param.len()));
        format!(".param {ty} p{i}{extent}")
    };
    let params: Vec<_> = params.iter().enumerate().map(declare).collect();
    let params = params.join(", ");
    format!(".visible .entry {name}({params}) {directives}\n{{\nret;\n}}\n")
}

struct Folder(TempDir);

impl Folder {
    /// A folder whose `k.ptx` holds these kernels.
    fn with(entries: &str) -> Self {
        let folder = Self(TempDir::with_prefix("mes données ").unwrap());
        folder.write("k.ptx", format!("{HEADER}{entries}"));
        folder
    }

    fn taking(params: &[&str]) -> Self {
        Self::with(&entry("k", params, ""))
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// Loads a file. An error comes back with this folder's path taken out.
    fn load(&self, name: &str, flags: &Flags) -> Result<Launch, String> {
        let prefix = self.0.path().join("").display().to_string();
        Launch::load(self.0.path().join(name), flags)
            .map_err(|error| format!("{error:#}").replace(&prefix, ""))
    }

    /// Loads a launch file whose first line names `k.ptx`.
    fn launch(&self, rest: &str) -> Result<Launch, String> {
        self.write("l.toml", format!("ptx = 'k.ptx'\n{rest}"));
        self.load("l.toml", &Flags::default())
    }

    /// Loads a launch file with this one argument, on line 5.
    fn argument(&self, text: &str) -> Result<Argument, String> {
        let launch = self.launch(&format!("grid = 1\nblock = 1\nargs = [\n{text}\n]"))?;
        Ok(launch.arguments[0].clone())
    }

    fn flag(&self, text: &str) -> Result<Argument, String> {
        let flags = Flags {
            grid: Some("1".into()),
            block: Some("1".into()),
            args: vec![text.into()],
            ..Flags::default()
        };
        Ok(self.load("k.ptx", &flags)?.arguments[0].clone())
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, origin: &str, cause: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted: {cause}"));
    let is_right = message.starts_with(&format!("{origin}: ")) && message.contains(cause);
    assert!(
        is_right,
        "expected `{origin}: ... {cause}`, got `{message}`"
    );
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let header = format!("{header:117}\n");
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

#[test]
fn arguments_have_the_same_bytes_in_a_file_and_as_flags() {
    let value = |bytes: &[u8]| Argument::Value(bytes.to_vec());
    #[rustfmt::skip]
    let cases = [
        (".u32", "{ u32 = 1_024 }", "u32=1024", Argument::value(1024u32)),
        (".u32", "{ I32 = -2 }", "S32:-2", Argument::value(-2i32)),
        (".u32", "{ u32 = 1e6 }", "u32=1e6", Argument::value(1_000_000u32)),
        (".u64", "{ u64 = 0xffff_ffff_ffff_ffff }", "u64=0xFFFFFFFFFFFFFFFF", Argument::value(u64::MAX)),
        (".f32", "{ f32 = 1 }", "f32=1", Argument::value(1f32)),
        (".b32", "{ f32 = -inf }", "f32=-inf", Argument::value(f32::NEG_INFINITY)),
        (".u16", "{ f16 = 1.5 }", "f16=1.5", Argument::value(0x3e00u16)),
        (".u8", "{ u8 = true }", "u8=true", value(&[1])),
        (".b8[4]", "{ u16 = [1, 2] }", "u16=1,2", value(&[1, 0, 2, 0])),
        (".u64", "{ buffer = 'f32', len = 2 }", "f32[2]", Argument::buffer(&[0f32; 2])),
        (".u64", "{ buffer = 'F64', len = 3, fill = 'IOTA' }", "f64[3]=iota", Argument::buffer(&[0f64, 1., 2.])),
        (".u64", "{ buffer = 'i16', len = 2, fill = -1 }", "i16[2]=-1", Argument::buffer(&[-1i16; 2])),
        (".u64", "{ buffer = 'u8', values = [3, 4] }", "u8[]=3,4", Argument::buffer(&[3u8, 4])),
        (".u64", "{ buffer = 'u8', values = [3] }", "u8[]=3", Argument::buffer(&[3u8])),
        (".u64", "{ buffer = 'u8', len = 0 }", "u8[0]", Argument::Buffer(Vec::new())),
    ];
    for (param, long, short, expected) in cases {
        let folder = Folder::taking(&[param]);
        assert_eq!(folder.argument(long).as_ref(), Ok(&expected), "{long}");
        assert_eq!(folder.flag(long).as_ref(), Ok(&expected), "{long}");
        assert_eq!(folder.flag(short), Ok(expected), "{short}");
    }
}

#[test]
fn bad_arguments_name_their_line_and_cause() {
    #[rustfmt::skip]
    let cases = [
        (".u32", "{ u32 = -1 }", "out of range for u32 (0 to 4294967295)"),
        (".u8", "{ i8 = 128 }", "out of range for i8 (-128 to 127)"),
        (".u32", "{ u32 = 1.5 }", "not a whole number"),
        (".u32", "{ u32 = nan }", "not a whole number"),
        (".f32", "{ f32 = 1e39 }", "out of range for f32"),
        (".b16", "{ f16 = 70000 }", "out of range for f16"),
        (".u32", "{ f32 = 1 }", "f32 is a float, and it takes an integer"),
        (".f32", "{ i32 = 1 }", "i32 is an integer, and it takes f32"),
        (".u32", "{ u64 = 1 }", "has 8 bytes and the parameter 4"),
        (".u32", "{ buffer = 'u8', len = 1 }", "64-bit pointer"),
        (".f64", "{ buffer = 'u8', len = 1 }", "64-bit pointer"),
        (".u32", "{ int = 1 }", "unknown type `int`"),
        (".u32", "{ é = 1 }", "not valid TOML"),
        (".u32", "7", "expected { u32 = 1024 }"),
        (".u32", "{ u32 = 1, i32 = 1 }", "expected { u32 = 1024 }"),
        (".u64", "{ buffer = 'f32' }", "length"),
        (".u64", "{ buffer = 'f32', len = -1 }", "negative"),
        (".u64", "{ buffer = 'f32', size = 1 }", "unknown key `size`"),
        (".u64", "{ buffer = 'f32', len = 1, fill = 'ones' }", "unknown fill `ones`"),
        (".u64", "{ buffer = 'f32', fill = 'iota', file = 'six' }", "only one of"),
        (".u64", "{ buffer = 'f32', len = 1, values = [1, 2] }", "2 values"),
        (".u64", "{ buffer = 'f32', len = 2, file = 'six' }", "holds 6 bytes, but 2 elements of f32 take 8"),
        (".u64", "{ buffer = 'f32', file = 'six' }", "not a whole number of f32"),
        (".u64", "{ buffer = 'f32', file = 'none' }", "cannot read none"),
        (".u64", "{ buffer = 'f32', file = '.' }", "not a file"),
        (".u64", "{ file = 'six' }", "the buffer's type"),
        (".u64", "{ buffer = 'f64', len = 1e15 }", "too large"),
        (".u64", "{ buffer = 'f64', len = 0xffffffffffffffff }", "too large"),
        (".b8[12]", "{ struct = [{ u32 = 1 }] }", "has 4 bytes and the parameter 12"),
    ];
    for (param, text, cause) in cases {
        let folder = Folder::taking(&[param]);
        folder.write("six", [0; 6]);
        assert_refused(folder.argument(text), "l.toml:5", cause);
    }
    let folder = Folder::taking(&[".u64"]);
    for (text, cause) in [
        ("1024", "expected u32=1024"),
        ("u64=", "expected a number"),
        ("u64=x", "not a number"),
        ("é[1]", "unknown type"),
        ("f32[]", "length"),
        ("f32[4]=in.bin", "@in.bin"),
        ("{ u64 = ", "not valid TOML"),
    ] {
        assert_refused(folder.flag(text), &format!("--arg {text}"), cause);
    }
}

#[test]
fn random_fills_are_seeded_distinct_and_in_range() {
    let folder = Folder::taking(&[".u64"; 4]);
    let args = ["u8", "u8", "f16", "f32"]
        .map(|ty| format!("{{ buffer = '{ty}', len = 20000, fill = 'random' }}"));
    let text = format!("grid = 1\nblock = 1\nargs = [{}]", args.join(","));
    let arguments = folder.launch(&text).unwrap().arguments;
    assert_eq!(arguments, folder.launch(&text).unwrap().arguments);
    assert_ne!(arguments[0], arguments[1]);
    let bytes = |index: usize| match &arguments[index] {
        Argument::Buffer(bytes) => bytes,
        other => panic!("{other:?}"),
    };
    assert!((0..=255).all(|value| bytes(0).contains(&value)));
    let halves = bytes(2).as_chunks().0.iter();
    let halves = halves.map(|&b| half::f16::from_le_bytes(b).to_f32());
    let singles = bytes(3).as_chunks().0.iter();
    let singles = singles.map(|&b| f32::from_le_bytes(b));
    for values in [halves.collect::<Vec<_>>(), singles.collect()] {
        assert!(values.iter().all(|x| (0.0..1.0).contains(x)));
        assert!((values.iter().sum::<f32>() / 20000.0 - 0.5).abs() < 0.02);
    }
}

#[test]
fn structs_are_laid_out_as_in_c() {
    let folder = Folder::taking(&[".align 8 .b8[32]"]);
    let inner = "{ struct = [{ u32 = 2 }, { u8 = 3 }] }";
    let pointer = "{ buffer = 'u8', values = [9] }";
    let text =
        format!("{{ struct = [{{ u8 = 1 }}, {inner}, {{ u8 = 4 }}, {pointer}, {{ u16 = 5 }}] }}");
    let bound = folder.argument(&text).unwrap().bind(|contents| {
        assert_eq!(contents, [9]);
        Ok::<_, ()>(0x7_0000_0006)
    });
    let expected = [1u32, 2, 3, 4, 6, 7, 5, 0].map(u32::to_le_bytes);
    assert_eq!(bound.unwrap(), expected.as_flattened());
}

#[test]
fn npy_files_bring_their_type_and_length() {
    let folder = Folder::taking(&[".u64"]);
    let read = |file: Vec<u8>, keys: &str| {
        folder.write("a.npy", file);
        folder.argument(&format!("{{ file = 'a.npy' {keys} }}"))
    };
    let expected = Ok(Argument::buffer(&[1u16, 2]));
    let little = npy("<u2", "False", "(1, 2)", &[1, 0, 2, 0]);
    assert_eq!(read(little.clone(), ""), expected);
    assert_eq!(read(little.clone(), ", buffer = 'u16', len = 2"), expected);
    assert_eq!(
        read(npy(">u2", "True", "(2,)", &[0, 1, 0, 2]), ""),
        expected
    );
    for (file, keys, cause) in [
        (little.clone(), ", buffer = 'f16'", "holds u16"),
        (little, ", len = 3", "3 elements"),
        (npy("<u2", "False", "(3,)", &[0; 4]), "", "shape [3]"),
        (npy("|u1", "True", "(2, 2)", &[0; 4]), "", "Fortran"),
        (npy("<c8", "False", "(1,)", &[0; 8]), "", "is not one of"),
        (
            npy("|u1", "False", "(4294967296, 4294967296)", &[]),
            "",
            "shape",
        ),
        (b"1,2,3".to_vec(), "", "not a .npy file"),
    ] {
        assert_refused(read(file, keys), "l.toml:5", cause);
    }
}

#[test]
fn impossible_launches_are_refused() {
    let shared =
        ".visible .entry big()\n{\n.shared .b8 s[40000];\n.reg .b32 %r;\nmov.u32 %r, s;\nret;\n}";
    let folder = Folder::with(
        &(entry("k", &[], "")
            + &entry("exact", &[], ".reqntid 128")
            + &entry("bounded", &[], ".maxntid 16, 16")
            + &entry("paired", &[], ".reqnctapercluster 2")
            + shared),
    );
    #[rustfmt::skip]
    let cases = [
        ("k", "block = 1\ngrid = 0", "x must be from 1 to 2147483647"),
        ("k", "block = 1\ngrid = [1, 65536]", "y must be from 1 to 65535"),
        ("k", "block = 1\ngrid = [1, 1, 1, 1]", "one to three"),
        ("k", "block = 1\ngrid = []", "one to three"),
        ("k", "block = 1\ngrid = 5000000000", "too large"),
        ("k", "grid = 1\nblock = [1, 1, 65]", "z must be from 1 to 64"),
        ("k", "grid = 1\nblock = [64, 32]", "2048 threads"),
        ("k", "grid = 1\nblocks = 1", "unknown key `blocks`"),
        ("k", "grid = 1\nGRID = 1", "given twice"),
        ("k", "grid = 1\nargs = [{ u8 = 1 }]\nblock = 1", "takes 0 arguments (), but 1 is given"),
        ("k", "grid = 1\narch = 'sm_90'", "this kernel is PTX"),
        ("exact", "grid = 1\nblock = 64", ".reqntid"),
        ("bounded", "grid = 1\nblock = 257", ".maxntid"),
        ("paired", "block = 1\ngrid = 3", ".reqnctapercluster"),
        ("big", "grid = 1\nshared_bytes = 200000\nblock = 1", "40000 static and 200000 dynamic"),
    ];
    for (kernel, rest, cause) in cases {
        let result = folder.launch(&format!("kernel = '{kernel}'\n{rest}"));
        assert_refused(result, "l.toml:4", cause);
    }
    assert_refused(folder.launch("kernel = 'k'"), "l.toml", "grid is missing");
    let exact = folder.launch("kernel = 'exact'\ngrid = 1").unwrap();
    assert_eq!(exact.shape.block, [128, 1, 1]);
}

#[test]
fn kernels_answer_to_their_source_names() {
    let names = [
        "_ZN2ns3sumIfEEvv",
        "_ZN2ns3sumIiEEvv",
        "_ZN2ns4scanEv",
        "_Z1gi",
        "_Z1gf",
    ];
    let folder = Folder::with(&names.map(|name| entry(name, &[], "")).concat());
    let find = |name: &str| {
        let launch = folder.launch(&format!("kernel = '{name}'\ngrid = 1\nblock = 1"))?;
        Ok::<_, String>(launch.kernel().name.to_string())
    };
    for (name, index) in [
        (names[0], 0),
        ("ns::sum<int>", 1),
        ("sum<float>", 0),
        ("scan", 2),
        ("g(float)", 4),
    ] {
        assert_eq!(find(name).as_deref(), Ok(names[index]));
    }
    assert_refused(find("sum"), "l.toml:2", "could be any");
    assert_refused(find("nope"), "l.toml:2", "ns::scan()  (_ZN2ns4scanEv)");
    assert_refused(folder.launch("grid = 1"), "l.toml:1", "holds 5 kernels");
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    let folder = Folder::taking(&[".f32"]);
    let rest = "grid = [4, 2, 1]\nblock = [8, 1, 1]\nshared_bytes = 4\nargs = [{ f32 = 1.0 }]\n";
    let clean = folder.launch(rest).unwrap();
    let loose = "ptx = 'k.ptx'\nGrid = '4x2'\nblock = 8\nshared-bytes = 4\n[[args]]\nF32 = 1";
    let forms: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for save in forms {
        folder.write("k.ptx", save(&format!("{}\0", clean.ptx)));
        folder.write("l.toml", save(loose));
        let saved = folder.load("l.toml", &Flags::default()).unwrap();
        assert_eq!(saved.ptx, clean.ptx);
        assert_eq!(saved.shape, clean.shape);
        assert_eq!(saved.arguments, clean.arguments);
    }
}

#[test]
fn flags_override_a_launch_file() {
    let folder = Folder::taking(&[]);
    folder.launch("grid = 2\nblock = 32").unwrap();
    for (text, expected) in [
        ("16,16", [16, 16, 1]),
        ("4x2x3", [4, 2, 3]),
        ("0x10", [16, 1, 1]),
        ("(8, 2)", [8, 2, 1]),
    ] {
        let flags = Flags {
            block: Some(text.into()),
            ..Flags::default()
        };
        let shape = folder.load("l.toml", &flags).unwrap().shape;
        assert_eq!((shape.grid, shape.block), ([2, 1, 1], expected));
    }
}

#[test]
fn launches_built_in_code_are_checked_too() {
    let ptx = format!("{HEADER}{}", entry("k", &[".u32"], ""));
    let new = |ptx: &str, threads, argument| {
        let shape = Shape {
            grid: [1; 3],
            block: [threads, 1, 1],
            shared_bytes: 0,
        };
        Launch::new("k.ptx", ptx, "k", shape, vec![argument]).map_err(|error| format!("{error:#}"))
    };
    let word = || Argument::value(1u32);
    assert_eq!(new(&ptx, 32, word()).unwrap().arguments, [word()]);
    assert_refused(new(&ptx, 0, word()), "k.ptx:4", "impossible");
    assert_refused(new(&ptx, 1, Argument::value(1u8)), "k.ptx:4", "argument 0");
    assert_refused(
        new(&ptx.replace("ret;", "ret ?;"), 1, word()),
        "k.ptx:6",
        "",
    );
}

#[test]
fn a_tensor_map_goes_by_value_or_behind_a_pointer() {
    let text = "{ buffer = 'u16', len = 1024, \
                tensor_map = { dims = [64, 8, 2], box = [64, 4, 1], swizzle = 128, type = 'BF16' } }";
    for (param, by_value) in [(".align 64 .b8[128]", true), (".u64", false)] {
        let Ok(Argument::Tensor(tensor)) = Folder::taking(&[param]).argument(text) else {
            panic!("{param} takes no tensor map");
        };
        assert_eq!((tensor.by_value, tensor.contents.len()), (by_value, 2048));
        let map = tensor.map_at(256);
        assert_eq!(
            (map.address, map.box_bytes(), map.swizzle.span()),
            (256, 512, 128)
        );
        assert_eq!(
            (map.element, map.strides),
            (grace_emulate::Element::Bf16, vec![128, 1024])
        );
    }
    assert_refused(
        Folder::taking(&[".u32"]).argument(text),
        "l.toml:5",
        "its 128 bytes",
    );
}

#[test]
fn a_tensor_map_must_be_valid_and_lie_in_its_buffer() {
    let folder = Folder::taking(&[".u64"]);
    for (keys, cause) in [
        (
            "dims = [8, 9], box = [4, 1]",
            "spans 288 bytes, and its buffer has 256",
        ),
        (
            "dims = [8, 2], box = [4, 1], strides = 240",
            "spans 272 bytes",
        ),
        (
            "dims = [4294967296, 4294967296, 4], box = [4, 1, 1]",
            "below 2^40",
        ),
        ("dims = [8, 8], box = [3, 1]", "a multiple of 16 bytes"),
        ("dims = [8, 8], box = 4", "every dimension needs"),
        ("dims = [], box = []", "1 to 5 dimensions"),
        ("dims = 0, box = 4", "1 to 2^32"),
        ("dims = 64, box = 16, swizzle = 32", "fit in the swizzle"),
        ("dims = 64, box = 4, swizzle = 16", "0, 32, 64 or 128"),
        (
            "dims = 64, box = 4, oob_fill = 'nan'",
            "integers cannot be NaN",
        ),
        ("dims = 64, box = 4, type = 'fp8'", "bf16"),
        ("dims = 64", "needs `box`"),
        ("shape = 64", "unknown key `shape`"),
    ] {
        let text = format!("{{ buffer = 'i32', len = 64, tensor_map = {{ {keys} }} }}");
        assert_refused(folder.argument(&text), "l.toml:5", cause);
    }
}

#[test]
fn a_cluster_goes_into_the_text_of_its_own_kernel_only() {
    let folder = Folder::with("");
    let ptx = HEADER.replace("sm_80", "sm_90")
        + ".entry first() { ret; } .entry k() // {\n.explicitcluster\n{\nret;\n}\n"
        + &entry("fixed", &[], ".reqnctapercluster 2");
    folder.write("k.ptx", &ptx);
    let launch = |kernel, rest| folder.launch(&format!("kernel = '{kernel}'\nblock = 1\n{rest}"));

    let clustered = launch("k", "grid = [4, 3]\ncluster = [2, 3]").unwrap();
    let text = grace_ptx::parse(&clustered.ptx).unwrap();
    let clusters: Vec<_> = text.entries().map(|(_, f)| f.cluster()).collect();
    assert_eq!(clusters, [[1, 1, 1], [2, 3, 1], [2, 1, 1]]);
    assert_eq!(clustered.kernel().cluster(), [2, 3, 1]);
    assert_eq!(clustered.ptx.lines().count(), ptx.lines().count());

    assert!(launch("fixed", "grid = 2\ncluster = 2").is_ok());
    assert_refused(
        launch("k", "grid = 3\ncluster = 2"),
        "l.toml:4",
        "not a multiple",
    );
    assert_refused(launch("k", "grid = 2"), "l.toml:4", "launched in clusters");
    assert_refused(
        launch("k", "grid = 2\ncluster = 0"),
        "l.toml:5",
        "1 to 16 blocks",
    );
    assert_refused(
        launch("fixed", "grid = 4\ncluster = 4"),
        "l.toml:5",
        "requires",
    );
    let old = Folder::taking(&[]).launch("grid = 2\nblock = 1\ncluster = 2");
    assert_refused(old, "l.toml:4", "sm_90");
}

#[test]
fn a_default_ptx_yields_to_the_launch_files_own() {
    let folder = Folder::taking(&[]);
    folder.write("other.ptx", format!("{HEADER}{}", entry("other", &[], "")));
    let other = folder.0.path().join("other.ptx");
    for (key, kernel) in [("", "other"), ("ptx = 'k.ptx'", "k")] {
        folder.write("l.toml", format!("grid = 1\nblock = 1\n{key}"));
        let launch =
            Launch::load_with_ptx(folder.0.path().join("l.toml"), &other, &Flags::default());
        assert_eq!(&*launch.unwrap().kernel().name, kernel);
    }
    let (name, text) = crate::read_kernels_for(&other, None).unwrap();
    assert!(name == other && text.contains(".entry other"));
}
