use super::{instructions, kernel, module};

/// The frames of each instruction, innermost first.
fn frames(body: &str, files: &str) -> Vec<String> {
    let module = module(&(kernel(body) + files));
    let describe = |id| {
        let frames = module.frames(id);
        let frames =
            frames.map(|at| format!("{}:{}:{}", module.files[&at.file], at.line, at.column));
        frames.collect::<Vec<_>>().join(" in ")
    };
    let locations = instructions(&module).into_iter().map(|i| i.location);
    locations
        .map(|id| id.map_or("none".into(), describe))
        .collect()
}

#[test]
fn line_zero_keeps_the_line_before() {
    assert_eq!(
        frames(
            "ret;\n.loc 1 3 2\nret;\n.loc 1 0 0\nret;",
            ".file 1 \"a.cu\""
        ),
        ["none", "a.cu:3:2", "a.cu:3:2"]
    );
}

#[test]
fn inlined_at_means_the_latest_location_there() {
    let call = |line| {
        format!(
            ".loc 1 {line} 1\n.loc 2 5 1, function_name $S+2, inlined_at 1 {line} 1\n\
             .loc 2 9 1, function_name $T, inlined_at 2 5 1\nret;\n"
        )
    };
    assert_eq!(
        frames(&(call(10) + &call(20)), ".file 1 \"a.cu\" .file 2 \"b.h\""),
        [
            "b.h:9:1 in b.h:5:1 in a.cu:10:1",
            "b.h:9:1 in b.h:5:1 in a.cu:20:1"
        ]
    );
}

#[test]
fn llvm_names_callers_in_a_comment() {
    let body = ".loc 2 7 1 // s.py:7:1 @[ other.py:8 @[ k.py:13:22 ] ]\r\nret;";
    assert_eq!(
        frames(body, ".file 1 \"src/k.py\" .file 2 \"lib/s.py\""),
        ["lib/s.py:7:1 in other.py:8:0 in src/k.py:13:22"]
    );
}

#[test]
fn paths_lose_their_escapes() {
    let module = module(r#".file 1 "C:\\caf\303\251 \"x\".cu", 17, 5 .file 2 "src" "a.cu""#);
    assert_eq!(module.files[&1], "C:\\café \"x\".cu");
    assert_eq!(module.files[&2], "src/a.cu");
}

/// The frames of each instruction of a `-G` module, given the entries of its unit. Abbreviation 2
/// is an inlined call: its two labels, its file and its line, and then its children up to a 0.
fn debug_frames(entries: &str, length: usize) -> Vec<String> {
    let module = crate::parse(&format!(
        ".version 8.0\n.target sm_80, debug\n.address_size 64\n.entry k() {{\n\
         .loc 1 20 3\nret;\nA:\n.loc 1 10 5\nret;\nB:\n.loc 1 2 1\nret;\nC:\nret;\nD:\nret;\n}}\n\
         .file 1 \"a.cu\"\n\
         .section .debug_abbrev {{ .b8 1,17,1,0,0, 2,29,1,17,1,18,1,88,11,89,5,0,0, 0 }}\n\
         .section .debug_info {{ .b32 {length} .b8 2,0 .b32 .debug_abbrev .b8 8,1 {entries} }}"
    ))
    .unwrap();
    let describe = |id| {
        let frames = module
            .frames(id)
            .map(|at| format!("{}:{}", at.line, at.column));
        frames.collect::<Vec<_>>().join(" in ")
    };
    let locations = instructions(&module).into_iter().map(|i| i.location);
    locations.flatten().map(describe).collect()
}

#[test]
fn a_debug_build_names_callers_in_its_debug_section() {
    let call = |labels: &str, line: u32| format!(".b8 2 .b64 {labels} .b8 1 .b16 {line} ");
    let entries = [call("A,D", 20), call("B,C", 10), call("C,D", 300)];
    let entries = format!(
        "{}{} .b8 0 {} .b8 0,0,0",
        entries[0], entries[1], entries[2]
    );
    assert_eq!(
        debug_frames(&entries, 72),
        [
            "20:3",
            "10:5 in 20:3",
            "2:1 in 10:5 in 20:3",
            "2:1 in 300:0 in 20:3",
            "2:1"
        ]
    );
    // A section that is cut short, an unknown abbreviation, and labels that bound no code.
    for (entries, length) in [
        (entries, 500),
        (".b8 9".into(), 9),
        (call("X,D", 20), 28),
        (call("D,A", 20), 28),
    ] {
        let plain = ["20:3", "10:5", "2:1", "2:1", "2:1"];
        assert_eq!(debug_frames(&entries, length), plain, "{entries}");
    }
}
