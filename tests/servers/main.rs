//! Real MCP servers, imported from the configuration in their READMEs, locked, and called.
//!
//! Each test prints its row of the table in docs/import.md. Most download much, and run in `scripts/test --full`.

mod case;
mod image;
mod mock;
mod trial;

use strongroom_test_support::repository;

const HEAD: &str = "| Server | Called against | Where its credential arrived | Result |\n|---|---|---|---|\n";

macro_rules! servers {
    (quick: $($quick:ident)*; slow: $($slow:ident)*) => {
        const TESTED: &[&str] = &[$(stringify!($quick),)* $(stringify!($slow),)*];
        $(#[test] fn $quick() { trial::run(stringify!($quick)) })*
        $(#[test] #[ignore = "downloads a server and its runtime"] fn $slow() { trial::run(stringify!($slow)) })*
    };
}

servers! {
    quick: brave context7_remote mongodb stripe tavily_remote;
    slow: antv atlassian aws_api aws_bedrock_kb aws_documentation aws_location azure_devops brightdata
        chrome_devtools circleci context7 datadog duckdb excel fetch figma filesystem firecrawl git github
        github_docker gitlab gmail google_maps hubspot kagi launchdarkly memory n8n netlify notion pdf_tools
        pinecone playwright playwright_executeautomation postgres puppeteer sentry sequential_thinking slack sqlite
        supabase tavily trello word
}

#[test]
fn the_manual_has_each_tested_server() {
    let cases = case::all("{FOLDER}");
    assert!(cases.len() == TESTED.len() && TESTED.iter().all(|name| cases.contains_key(*name)));
    let table = format!("{HEAD}{}", String::from_iter(cases.values().map(case::Case::row)));
    print!("{table}");
    let path = repository().join("docs/import.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let expected = format!("{}{table}", page.split_once(HEAD).expect("the page ends with the table").0);
    if std::env::var_os("STRONGROOM_UPDATE_MANUAL").is_some() {
        return std::fs::write(&path, expected).unwrap();
    }
    assert!(page == expected, "docs/import.md is out of date; run this test with STRONGROOM_UPDATE_MANUAL=1");
}
