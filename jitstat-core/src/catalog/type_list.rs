//! An enum of message types, as `MessageTypes.hpp` or a plain list declares it.

use std::collections::HashSet;

use super::{MAX_NAME_BYTES, MAX_TYPE_ID, Name, Role};
use crate::fmt::quoted;

/// A release has two numberings: that of Java 8 and 11, and that of 17 and later.
pub const OLD_JAVA: u16 = 8;
pub const NEW_JAVA: u16 = 17;

const OLD_METHOD_HANDLES: &str = "J9VM_OPT_METHOD_HANDLE";
const NEW_METHOD_HANDLES: &str = "J9VM_OPT_OPENJDK_METHODHANDLE";
const END_MARKER: &str = "MessageType_MAXTYPE";

#[derive(Clone, Debug, Default)]
pub struct TypeList {
    pub(super) entries: Vec<Entry>,
    /// The file that it was read from, for the report.
    pub file: Option<Name>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: Name,
    pub javas: Javas,
    /// Otherwise one more than the entry before.
    pub id: Option<u16>,
}

/// The Java versions that have a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Javas {
    All,
    /// Before 17, with OpenJ9's own method handles.
    Old,
    New,
}

impl TypeList {
    /// Numbers names by their position.
    pub(crate) fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let entry = |name: &str| Entry { name: name.into(), javas: Javas::All, id: None };
        Self { entries: names.into_iter().map(entry).collect(), file: None }
    }

    /// Reads a `MessageTypes.hpp`, or one name per line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let code = without_comments(text);
        let mut parser = Parser::default();
        let (first_line, body, is_header) = match enum_body(&code) {
            Some((start, body)) => (code[..start].matches('\n').count() + 1, body, true),
            None => (1, &*code, false),
        };
        for (line, text) in (first_line..).zip(body.lines()) {
            let text = text.trim();
            let parsed = if is_header { parser.header_line(text) } else { parser.list_line(text) };
            parsed.map_err(|problem| format!("line {line}: {problem}"))?;
        }
        if parser.list.entries.is_empty() {
            return Err(format!(
                "line {first_line}: no message types; give a MessageTypes.hpp, or one name per line"
            ));
        }
        Ok(parser.list)
    }

    /// The name of each id.
    pub fn names(&self, java: u16) -> Vec<Option<Name>> {
        let mut names = Vec::with_capacity(self.entries.len());
        for (id, name) in self.numbered(java).filter(|&(id, _)| id <= MAX_TYPE_ID as usize) {
            names.resize(names.len().max(id + 1), None);
            names[id] = Some(name.clone());
        }
        names
    }

    pub(super) fn request_id(&self) -> Option<u32> {
        let request = self.numbered(NEW_JAVA).find(|&(_, name)| &**name == Role::REQUEST_NAME);
        request.map(|(id, _)| id as u32)
    }

    pub(super) fn numbered(&self, java: u16) -> impl Iterator<Item = (usize, &Name)> {
        let absent = if java < NEW_JAVA { Javas::New } else { Javas::Old };
        self.entries.iter().filter(move |entry| entry.javas != absent).scan(0, |next, entry| {
            let id = entry.id.map_or(*next, usize::from);
            *next = id + 1;
            Some((id, &entry.name))
        })
    }
}

#[derive(Default)]
struct Parser {
    list: TypeList,
    seen: HashSet<(Name, Javas)>,
    /// Inside an `#if`.
    condition: Option<Javas>,
}

impl Parser {
    fn list_line(&mut self, line: &str) -> Result<(), String> {
        // A spreadsheet may have added quotes and empty cells.
        let name = line.trim_matches([',', ';', '\t', '"', ' ']);
        if name.is_empty() || name.starts_with('#') {
            return Ok(());
        }
        if name.contains(|c: char| c.is_whitespace() || c.is_control() || ",;{}=".contains(c)) {
            return Err(format!(
                "{} is not one name; give a MessageTypes.hpp with its whole `enum MessageType`, or one name per line",
                quoted(name)
            ));
        }
        self.add(name, None)
    }

    fn header_line(&mut self, line: &str) -> Result<(), String> {
        if let Some(directive) = line.strip_prefix('#') {
            return self.directive(directive.trim_start());
        }
        for item in line.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, id) = match item.split_once('=') {
                Some((name, value)) => (name.trim(), Some(enum_value(value.trim())?)),
                None => (item, None),
            };
            if name.is_empty() || !name.chars().all(is_identifier) {
                return Err(format!("{} is not an enum member; is a comma missing?", quoted(item)));
            }
            self.add(name, id)?;
        }
        Ok(())
    }

    fn directive(&mut self, directive: &str) -> Result<(), String> {
        let words: Vec<&str> =
            directive.split(|c| !is_identifier(c)).filter(|word| !word.is_empty()).collect();
        self.condition = match (&words[..], self.condition) {
            (["endif"], Some(_)) => None,
            (["else"], Some(Javas::New)) => Some(Javas::Old),
            (["else"], Some(_)) => Some(Javas::New),
            (["if", "defined", flag] | ["if" | "ifdef" | "ifndef", flag], None)
                if [OLD_METHOD_HANDLES, NEW_METHOD_HANDLES].contains(flag) =>
            {
                let is_negated = directive.contains('!') != (words[0] == "ifndef");
                let is_old = (*flag == OLD_METHOD_HANDLES) != is_negated;
                Some(if is_old { Javas::Old } else { Javas::New })
            }
            _ => {
                return Err(format!(
                    "cannot evaluate {}; only {OLD_METHOD_HANDLES} is understood, so run the file through `cpp -P` with your build's flags",
                    quoted(&format!("#{directive}"))
                ));
            }
        };
        Ok(())
    }

    fn add(&mut self, name: &str, id: Option<u16>) -> Result<(), String> {
        if name == END_MARKER {
            return Ok(());
        }
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("{} is longer than {MAX_NAME_BYTES} bytes", quoted(name)));
        }
        if self.list.entries.len() > MAX_TYPE_ID as usize {
            return Err("more types than the 65,536 that a frame can number".into());
        }
        let (name, javas) = (Name::from(name), self.condition.unwrap_or(Javas::All));
        for each in [Javas::Old, Javas::New] {
            if [Javas::All, each].contains(&javas) && !self.seen.insert((name.clone(), each)) {
                return Err(format!("{} is listed twice; remove one", quoted(&name)));
            }
        }
        self.list.entries.push(Entry { name, javas, id });
        Ok(())
    }
}

fn is_identifier(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn enum_value(text: &str) -> Result<u16, String> {
    let value = match text.strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.parse(),
    };
    value.map_err(|_| format!("{} is not an id from 0 to 65535", quoted(text)))
}

/// The offset and text of what stands between the braces of `enum MessageType`.
fn enum_body(code: &str) -> Option<(usize, &str)> {
    let (keyword, _) = code.match_indices("enum").find(|(at, _)| {
        // Bounded, so that a file full of `enum` is not searched to its end each time.
        let mut words = code[*at..].splitn(64, |c| !is_identifier(c)).take(63);
        words.next() == Some("enum")
            && words.find(|word| !["", "class"].contains(word)) == Some("MessageType")
    })?;
    let start = keyword + code[keyword..].find('{')? + 1;
    let length = code[start..].find('}')?;
    Some((start, &code[start..start + length]))
}

/// Keeps line breaks, so that errors name the right line.
fn without_comments(mut text: &str) -> String {
    let mut code = String::new();
    while let Some((before, after)) = text.split_once('/') {
        code.push_str(before);
        text = if after.starts_with('/') {
            &after[after.find('\n').unwrap_or(after.len())..]
        } else if let Some(inside) = after.strip_prefix('*') {
            let (comment, rest) = inside.split_once("*/").unwrap_or((inside, ""));
            code.push(' ');
            code.extend(comment.matches('\n'));
            rest
        } else {
            code.push('/');
            after
        };
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str, java: u16) -> String {
        let names = TypeList::parse(text).unwrap().names(java);
        names.iter().map(|name| name.as_deref().unwrap_or("-")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_header_is_numbered_as_a_compiler_would() {
        let header = "/* enum MessageType { no }\n */\n#ifndef GUARD\nenum Other { x };\n\
            enum MessageType : uint16_t\n{\n a = 0, // b, }\n /* c */ d,\n\
            #if defined(J9VM_OPT_METHOD_HANDLE)\n old,\n#else\n new1, new2,\n#endif /* x */\n\
            e, f = 0x6,\n MessageType_MAXTYPE\n};\n#endif";
        assert_eq!(names(header, 11), "a d old e - - f");
        assert_eq!(names(header, 17), "a d new1 new2 e - f");
    }

    #[test]
    fn a_list_has_one_name_per_line() {
        assert_eq!(names("# mine\nping\r\n\n\"pong\",\n", 8), "ping pong");
    }

    #[test]
    fn what_cannot_be_numbered_is_refused_with_its_line() {
        for (text, expected) in [
            (
                "enum MessageType {\na,\n#if FOO\nb,\n#endif\n}",
                "line 3: cannot evaluate \"#if FOO\"",
            ),
            ("\nenum MessageType {\na b\n}", "line 3: \"a b\" is not an enum member"),
            ("enum MessageType {\na = 70000\n}", "line 2: \"70000\" is not an id"),
            ("enum MessageType {\na,\n", "line 1: \"enum MessageType {\" is not one name"),
            ("a\nb\na", "line 3: \"a\" is listed twice"),
            ("// nothing", "line 1: no message types"),
        ] {
            let error = TypeList::parse(text).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
