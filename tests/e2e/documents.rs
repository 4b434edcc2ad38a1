//! PDF, Word and Excel files that LibreOffice has saved, and worse ones.

use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn document(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/documents/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn world_that_reads(all: &[Value]) -> World {
    let world = World::scripted(vec![Reply::Call(
        all.iter().map(|it| ("read_file", it.clone())).collect(),
    )]);
    for name in [
        "terms.docx",
        "terms.odt",
        "book.ods",
        "report.pdf",
        "report.docx",
        "book.xlsx",
        "book.xls",
        "locked.pdf",
        "restricted.pdf",
        "blank.pdf",
    ] {
        world.write(name, document(name));
    }
    world
}

#[test]
fn they_are_read_by_page_and_by_sheet() {
    let whole = [
        "terms.docx",
        "book.ods",
        "report.pdf",
        "report.docx",
        "book.xlsx",
        "book.xls",
        "restricted.pdf",
    ]
    .map(|it| json!({ "path": it }));
    let parts = [
        ("report.pdf", json!(2)),
        ("book.xlsx", json!("Notes")),
        ("book.xlsx", json!("x")),
        ("report.docx", json!(3)),
    ];
    let parts = parts.map(|(path, page)| json!({ "path": path, "page": page }));
    let results = world_that_reads(&[&whole[..], &parts].concat()).results();
    let without_folder = |it: &String| match it.contains("cannot read") {
        true => it.rsplit('/').next().unwrap().to_owned(),
        false => it.clone(),
    };
    let results: Vec<_> = results.iter().map(without_folder).collect();
    insta::assert_snapshot!(results.join("\n"));
}

#[test]
fn one_that_cannot_be_read_says_why() {
    let cases = [
        ("locked.pdf", "locked with a password"),
        ("blank.pdf", "probably a scan"),
        ("cut.pdf", "damaged"),
        ("cut.docx", "damaged"),
        ("plain.zip", "ZIP archive"),
        ("terms.odt", "such as .odt"),
        ("sparse.xlsx", "too large"),
        ("bomb.docx", "over 32 MiB of text"),
    ];
    let world = world_that_reads(&cases.map(|(name, _)| json!({ "path": name })));
    world.write("cut.pdf", &document("report.pdf")[..900]);
    world.write("cut.docx", &document("report.docx")[..900]);
    let make = r#"
import zipfile
def save(name, files):
    with zipfile.ZipFile(name, 'w', zipfile.ZIP_DEFLATED) as it:
        for path, text in files.items(): it.writestr(path, text)
save('plain.zip', {'a': 'b'})
save('bomb.docx', {'word/document.xml': '<d>' + ('<t>' + 'a' * 2**20 + '</t>') * 40 + '</d>'})
book = zipfile.ZipFile('book.xlsx')
rows = '<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
sheet = {'xl/worksheets/sheet1.xml': f'<worksheet><sheetData>{rows}</sheetData></worksheet>'}
save('sparse.xlsx', {it: book.read(it) for it in book.namelist()} | sheet)"#;
    Process::start(world.command(&python()).args(["-c", make])).wait().exits(0);
    for (result, (_, why)) in world.results().iter().zip(cases) {
        assert_has(result, &["Error: cannot read", why]);
    }
}

#[test]
fn one_on_the_web_is_read_too() {
    let folder = format!("{}/tests/fixtures/documents", env!("CARGO_MANIFEST_DIR"));
    let site = Process::start(std::process::Command::new(python()).args([
        "-um",
        "http.server",
        "0",
        "-b",
        "127.0.0.1",
        "-d",
        &folder,
    ]));
    wait_until("it listens", || site.stdout().contains("/)"));
    let url = site.stdout().split(['(', ')']).nth(1).unwrap().to_owned();
    let world =
        World::scripted(vec![call("web_extract", json!({ "urls": [format!("{url}report.pdf")] }))]);
    world.configure(&format!(
        "web = {{ allow_private = ['*'], allow_hosts = ['{}'] }}",
        url.split('/').nth(2).unwrap()
    ));
    assert_has(&world.results()[0], &["[Page 2 of 2]", "以上です"]);
}

#[test]
fn text_is_not_written_over_one() {
    let world =
        World::scripted(vec![call("write_file", json!({ "path": "a.docx", "content": "oops" }))]);
    world.write("a.docx", document("report.docx"));
    assert_has(&world.results()[0], &["which text would destroy"]);
}
