//! How the templates write every value, as `templates/askama.toml` tells them.

use std::fmt;

use askama::filters::{Escaper, Html};

use crate::fmt::printable;

/// Makes control codes visible, and markup plain text.
#[derive(Clone, Copy)]
pub struct PrintableHtml;

impl Escaper for PrintableHtml {
    fn write_escaped_str<W: fmt::Write>(&self, output: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(output, &printable(text))
    }
}
