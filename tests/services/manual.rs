//! The manual's table of services is the data's.

use strongroom_image::services::{self, Service};
use strongroom_test_support::repository;

const HEAD: &str =
    "| Service | What it is | Needs | Credential | Variable | Placeholder | Labels |\n|---|---|---|---|---|---|---|\n";

fn row(service: &Service) -> String {
    let code = |words: Vec<String>| Vec::from_iter(words.iter().map(|word| format!("`{word}`"))).join(", ");
    let url = service.url.is_none().then_some("url");
    let needs = url.into_iter().chain(service.needs(url.is_some()).into_iter().map(|setting| setting.option()));
    let shape = service.shape_in(&[]).map(|shape| match shape.fill("").replace("strongroom-placeholder-", "*") {
        marked if marked.contains('*') => marked,
        letters => format!("{{{}}}", letters.len()),
    });
    let cells = [
        code(vec![service.name.clone()]),
        service.title.clone(),
        code(needs.map(|option| format!("--{option}")).collect()),
        service.forms().join(", "),
        code(service.variables.iter().take(1).cloned().collect()),
        code(shape.into_iter().collect()),
        Vec::from_iter(service.labels.iter().map(|label| label.name())).join(", "),
    ];
    format!("| {} |\n", cells.join(" | ")).replace("|  ", "| ")
}

#[test]
fn the_manual_lists_every_service() {
    let path = repository().join("docs/services.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (before, _) = page.split_once(HEAD).expect("the page ends with the table");
    let expected = format!("{before}{HEAD}{}", String::from_iter(services::all().iter().map(row)));
    if std::env::var_os("STRONGROOM_UPDATE_MANUAL").is_some() {
        return std::fs::write(&path, expected).unwrap();
    }
    assert!(page == expected, "docs/services.md is out of date; run this test with STRONGROOM_UPDATE_MANUAL=1");
}
