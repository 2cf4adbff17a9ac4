//! The file around the panes: its style, its script and its security policy.

use askama::Template;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/page.js");

#[derive(Default, Template)]
#[template(path = "page.html", config = "templates/askama.toml")]
pub struct Page {
    /// The pane that shows first.
    pub main: String,
    /// The panes that links open, each after its address.
    pub drill_downs: Vec<(String, String)>,
    pub is_live: bool,
}

impl Page {
    pub fn finish(self) -> anyhow::Result<String> {
        Ok(self.render()? + "\n")
    }

    /// No style or script but these two takes effect, and only a live page loads anything: itself.
    fn policy(&self) -> String {
        // A browser hashes the text after it has made line ends uniform.
        let hash = |text: &str| STANDARD.encode(Sha256::digest(text.replace('\r', "").as_bytes()));
        format!(
            "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'{}",
            hash(STYLE),
            hash(SCRIPT),
            if self.is_live { "; connect-src 'self'" } else { "" }
        )
    }
}
