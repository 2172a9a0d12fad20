//! Sets up Chromium, where a root has it, so that programs which drive a browser need no settings of their own.

use std::io;

use super::tree::Tree;
use super::trust::Trust;

const CHROMIUM: &str = "/usr/bin/chromium";
/// Where Playwright and Puppeteer look for Google's own build.
const CHROME: &str = "/opt/google/chrome/chrome";
/// Debian's launcher reads this folder's files in order.
const FLAGS_FILE: &str = "/etc/chromium.d/zz-strongroom";
const POLICY_FOLDERS: [&str; 3] = ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"];

/// The browser's own sandbox needs user namespaces, and ours takes its place. The updater, which no policy
/// silences, is sent to a port that the browser refuses to connect to.
const FLAGS: &str = r#"unset GOOGLE_API_KEY GOOGLE_DEFAULT_CLIENT_ID GOOGLE_DEFAULT_CLIENT_SECRET
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --no-first-run --disable-background-networking"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --component-updater=url-source=http://127.0.0.1:1"
[ -n "$DISPLAY$WAYLAND_DISPLAY" ] || CHROMIUM_FLAGS="$CHROMIUM_FLAGS --headless"
"#;

/// These turn off the requests that no page has asked for.
const QUIET_POLICIES: &str = r#"
    "AutofillAddressEnabled": false,
    "AutofillCreditCardEnabled": false,
    "BrowserNetworkTimeQueriesEnabled": false,
    "BrowserSignin": 0,
    "ComponentUpdatesEnabled": false,
    "DefaultSearchProviderEnabled": false,
    "DNSInterceptionChecksEnabled": false,
    "DnsOverHttpsMode": "off",
    "DomainReliabilityAllowed": false,
    "MetricsReportingEnabled": false,
    "NetworkPredictionOptions": 2,
    "PasswordManagerEnabled": false,
    "QuicAllowed": false,
    "SafeBrowsingProtectionLevel": 0,
    "SpellcheckEnabled": false,
    "SyncDisabled": true,
    "TranslateEnabled": false
"#;

pub(super) fn set_up(tree: &mut Tree, trust: Option<&Trust>) -> io::Result<()> {
    // A browser among a program's own files reads its policies from the same places.
    let certificates = trust.map(|trust| format!("\"{}\"", trust.base64())).unwrap_or_default();
    let policies = format!("{{\n    \"CACertificates\": [{certificates}],{QUIET_POLICIES}}}\n");
    for folder in POLICY_FOLDERS {
        // A root that has no room for them has no browser either.
        let _ = tree.put(format!("{folder}/policies/managed/strongroom.json"), &policies);
    }
    if tree.has(CHROMIUM) {
        tree.put(FLAGS_FILE, FLAGS)?;
        tree.link(CHROME, CHROMIUM)?;
    }
    Ok(())
}
