//! The HTML report, as headless Chromium shows it.

use grace_needs::needs;
use serde_json::{Value, json};

use crate::{Folder, RACY, Run};

/// Shows `report.html` in a frame, and writes down what can be seen there.
const INSPECTOR: &str = r#"<!doctype html>
<meta charset="utf-8">
<pre id="seen"></pre>
<script>
function inspect(frame) {
  const page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const shown = selector => all(selector).filter(e => e.getBoundingClientRect().width > 0);
  const texts = selector => shown(selector).map(e => e.textContent.trim());
  const fill = selector => frame.contentWindow.getComputedStyle(all(selector)[0]).backgroundColor;
  document.getElementById("seen").textContent = encodeURIComponent(JSON.stringify({
    verdict: texts(".verdict"),
    title: texts("h2"),
    marked: texts(".listing tr.read td > code, .listing tr.write td > code"),
    witness: shown(".cell.witness").map(e => [e.textContent.slice(-1), e.cellIndex, e.title]),
    drawn: shown("svg path:not(.calm)").map(e => e.getAttribute("class")),
    collisionsStandOut: fill(".cell.collision") != fill(".cell:not(.collision)"),
    foreign: all("script, img, iframe, link, a, [src], [href], [onerror]").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > frame.contentWindow.innerWidth,
  }));
}
</script>
<iframe src="report.html" width="420" height="900" onload="inspect(this)"></iframe>
"#;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --user-data-dir=profile \
    --allow-file-access-from-files --dump-dom";

fn inspect(folder: &Folder) -> Value {
    folder.write("inspector.html", INSPECTOR);
    let mut chromium = folder.tool("chromium", FLAGS);
    // Chromium does not start as root otherwise.
    if Run::of(&mut folder.tool("id", "-u")).stdout.trim() == "0" {
        chromium.arg("--no-sandbox");
    }
    let dom = Run::of(chromium.arg(folder.path("inspector.html")))
        .exits(0)
        .stdout;
    let seen = dom.split_once("<pre id=\"seen\">").unwrap().1;
    let seen = percent_encoding::percent_decode_str(seen.split('<').next().unwrap());
    serde_json::from_str(&seen.decode_utf8_lossy()).unwrap_or_else(|_| panic!("{dom}"))
}

#[needs(chromium)]
#[test]
fn the_page_shows_the_source_as_text_and_marks_the_collisions() {
    const MARKUP: &str = "</code><img src=x onerror='alert(1)'>&lt;";
    let folder = Folder::case(RACY);
    folder.edit("kernel.cu", |source| {
        source.replace("v[t] = sum;", &format!("v[t] = sum; {MARKUP}"))
    });
    std::fs::rename(folder.path("kernel.cu"), folder.path("<a>&amp;.cu")).unwrap();
    folder.edit("kernel.ptx", |ptx| {
        let ptx = ptx.replace("_ZZ6reduceE4part", "_Z4partI1aE");
        ptx.replace("\"kernel.cu\"", "\"<a>&amp;.cu\"")
    });
    folder
        .grace("run launch.toml --format html -o report.html")
        .exits(1);
    let seen = inspect(&folder);
    assert_eq!(seen["verdict"], json!(["race"]));
    assert_eq!(
        seen["title"],
        json!(["error[read-write] data race on part<a> in kernel reduce"])
    );
    assert_eq!(seen["marked"][0], "sum += v[t + s];");
    assert!(
        seen["marked"][1].as_str().unwrap().contains(MARKUP),
        "{seen:#}"
    );
    let [first, second] = [0, 1].map(|index| &seen["witness"][index]);
    assert_eq!(
        first[1], second[1],
        "both sides are in one column: {seen:#}"
    );
    let witness = seen["witness"].to_string();
    assert!(
        witness.contains("writes at <a>&amp;.cu:16") && witness.contains("reads at <a>&amp;.cu:15")
    );
    assert_eq!(seen["drawn"], json!(["collision", "read", "write"]));
    assert_eq!(seen["collisionsStandOut"], true);
    assert_eq!((&seen["foreign"], &seen["fetched"]), (&json!(0), &json!(0)));
    assert_eq!(seen["overflows"], false);
}
