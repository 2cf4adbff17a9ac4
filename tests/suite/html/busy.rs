//! A run with more methods than a table shows, as a live page and as a saved one.

use jitstatd::grpc::proto::{Message, Sender};

use super::browser::Browser;
use crate::caller::{batch, message, record};
use crate::support::{Daemon, jitstat, run};

/// Client 1 compiles these, each with two queries or more.
pub const DEAR_METHODS: u64 = 1100;
/// Client 2 compiles these, each with one query.
pub const CHEAP_METHODS: u64 = 94;
/// Client 21 compiles it, with no query and the largest code.
pub const LARGEST_METHOD: &str = "java/util/TreeMap.put(I)V";
pub const QUERIES: [&str; 3] = ["VM_isInstanceOf", "VM_getSuperClass", "ClassEnv_iTableNext"];

pub struct BusyRun {
    pub daemon: Daemon,
}

impl BusyRun {
    pub fn start() -> Self {
        let mut messages = Vec::new();
        let mut time_us = 0;
        let mut compile = |client, method: &str, queries: u64, code_bytes| {
            let mut send = |sender: Sender, message| {
                time_us += 10 + (messages.len() as u64).pow(2) % 97;
                let (sender, time_us) = (sender.into(), Some(time_us));
                messages.push(Message { sender, client, connection: client, time_us, ..message });
            };
            let request = message("compilationRequest", 100 + code_bytes % 1000);
            send(Sender::Client, Message { method: method.to_owned(), ..request });
            for query in 0..queries {
                // Some are repeats within the compilation, and more are repeats of the client's.
                let name = QUERIES[(query % 3) as usize];
                let key = Some(vec![(query % 3 * query) as u8].into());
                send(Sender::Server, Message { key, ..message(name, 40) });
                send(Sender::Client, message(name, 30 + 100 * (query % 3)));
            }
            send(Sender::Server, message("compilationCode", code_bytes));
        };
        (0..DEAR_METHODS).for_each(|n| compile(1, &format!("a/Dear.m{n}()V"), 2 + n % 4, 500 + n));
        (0..CHEAP_METHODS).for_each(|n| compile(2, &format!("b/Cheap.m{n}()V"), 1, 500));
        (3..21).for_each(|client| compile(client, "c/Other.m()V", 0, 500));
        compile(21, LARGEST_METHOD, 0, 1 << 20);

        let daemon = Daemon::start(&["--inspect", "--metrics", "127.0.0.1:0"]);
        record(&daemon, batch(messages)).unwrap();
        Self { daemon }
    }

    pub(super) fn live_and_saved(&self, check: impl Fn(&mut Browser)) {
        let url = format!("http://{}/", self.daemon.address("metrics"));
        let saved = run(jitstat().args(["report", "--format", "html", &url])).success();
        let mut browser = Browser::start();
        browser.open(&saved);
        check(&mut browser);
        browser.visit(&url);
        browser.until_shown("th", "msg/s");
        check(&mut browser);
    }
}
