//! Opens a page in a real Chromium.

use std::path::Path;

use crate::tools;

/// Saves a picture of the page's top, and returns the document as the browser has built it.
pub fn open(page: &Path, picture: &Path, height: u32) -> String {
    let profile = tempfile::tempdir().unwrap();
    let browser = || {
        let mut browser = tools::command("chromium");
        browser.args(["--headless", "--disable-gpu", "--hide-scrollbars", "--no-first-run", "--disable-quic"]);
        browser.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
        // Chromium's sandbox does not start as root.
        let is_root = tools::must(std::process::Command::new("id").arg("-u")).trim() == "0";
        browser.args(is_root.then_some("--no-sandbox")).arg(format!("--user-data-dir={}", profile.path().display()));
        browser.arg(format!("--window-size=1180,{height}")).arg(format!("file://{}", page.display()));
        browser
    };
    tools::must(browser().arg(format!("--screenshot={}", picture.display())));
    tools::must(browser().arg("--dump-dom"))
}
