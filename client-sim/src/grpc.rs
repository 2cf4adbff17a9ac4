//! Sends the load over gRPC: one connection and one stream for each copy.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use jitstat_core::formats::snapshot;
use jitstat_core::observation::{Level, Observation};
use jitstat_core::snapshot::Scope;
use jitstatd::cli;
use jitstatd::grpc::client::{self, GrpcClient};
use jitstatd::grpc::proto::message::{Size, Type};
use jitstatd::grpc::proto::{self, RecordRequest, header};
use tokio::sync::mpsc;

use crate::SimulatorOptions;
use crate::meter::{Delivered, Meter};
use crate::verify::SentSizes;
use crate::workload::{Workload, due};

/// Batches sent but not yet acknowledged.
const WINDOW: usize = 16;
/// A batch of payloads ends here, so that it stays far below the daemon's limit.
const BATCH_PAYLOAD_BYTES: u64 = 1 << 20;
const MAX_PAYLOAD_BYTES: u32 = 1 << 30;

pub fn run(options: &SimulatorOptions, workload: &Workload) -> anyhow::Result<ExitCode> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut clients = Vec::new();
        for _ in 0..options.clients {
            clients.push(client::connect(&options.server, &options.tls, options.wait).await?);
        }
        let meter = Meter::start(workload.len(), options.clients);
        let copies = clients
            .iter()
            .zip(0..)
            .map(|(client, copy)| send(client.clone(), copy, options, workload, &meter));
        let sent = try_join_all(copies).await;
        let closing_line = meter.finish("acknowledgement");
        let sent = sent?;
        cli::tell(&format!("client-sim: {closing_line}"));

        if !options.verify {
            return Ok(ExitCode::SUCCESS);
        }
        let client = clients.first().context("--clients is 0")?;
        let json = client::snapshot_json(client, &options.server, Scope::All, u64::MAX).await?;
        Ok(crate::verify::report(&sent, workload, &snapshot::read(json.as_bytes(), u64::MAX)?))
    })
}

struct SentBatch {
    at: Instant,
    messages: u64,
    bytes: u64,
}

async fn send(
    mut client: GrpcClient,
    copy: u32,
    options: &SimulatorOptions,
    workload: &Workload,
    meter: &Meter,
) -> anyhow::Result<SentSizes> {
    let explain = |status| client::explain(&options.server, &status);
    let (requests, mut outgoing) = mpsc::channel(WINDOW);
    let call = client.record(stream::poll_fn(move |context| outgoing.poll_recv(context)));
    let mut acknowledgements = call.await.map_err(explain)?.into_inner();

    let mut batches = Batches::new(workload.copy(copy), options, workload);
    let mut unacknowledged = VecDeque::<SentBatch>::new();
    let mut delivered = Delivered::default();
    while batches.next_due().is_some() || !unacknowledged.is_empty() {
        let due = if unacknowledged.len() < WINDOW { batches.next_due() } else { None };
        tokio::select! {
            biased;
            acknowledgement = acknowledgements.message() => {
                let acknowledgement = acknowledgement.map_err(explain)?;
                let (Some(_), Some(batch)) = (acknowledgement, unacknowledged.pop_front()) else {
                    bail!("{} ended the stream before it had acknowledged everything", options.server);
                };
                delivered.waited(batch.at.elapsed());
                meter.delivered(&mut delivered, batch.messages, batch.bytes);
            }
            () = wait_until(due), if due.is_some() => {
                let (request, bytes) = batches.next()?;
                let messages = request.messages.len() as u64;
                unacknowledged.push_back(SentBatch { at: Instant::now(), messages, bytes });
                // If the stream has ended, its status comes with the next acknowledgement.
                let _ = requests.send(request).await;
            }
        }
    }
    // Once the daemon has ended the stream too, it has closed the stream's connections.
    drop(requests);
    acknowledgements.message().await.map_err(explain)?;
    meter.add(delivered);
    Ok(batches.sent)
}

async fn wait_until(due: Option<Instant>) {
    if let Some(due) = due.filter(|&due| due > Instant::now()) {
        tokio::time::sleep_until(due.into()).await;
    }
}

struct Batches<'a, I: Iterator> {
    messages: Peekable<I>,
    options: &'a SimulatorOptions,
    workload: &'a Workload,
    header: Option<proto::Header>,
    start: Instant,
    /// Every payload is a slice of this.
    filler: Bytes,
    sent: SentSizes,
}

impl<'a, I: Iterator<Item = Observation>> Batches<'a, I> {
    fn new(messages: I, options: &'a SimulatorOptions, workload: &'a Workload) -> Self {
        Self {
            messages: messages.peekable(),
            options,
            workload,
            header: header(workload),
            start: Instant::now(),
            filler: Bytes::new(),
            sent: SentSizes::default(),
        }
    }

    /// When the next batch should go, or `None` at the end.
    fn next_due(&mut self) -> Option<Instant> {
        let due = due(self.messages.peek()?, self.options.paced);
        Some(self.start.checked_add(due).unwrap_or(self.start))
    }

    /// A request, and the bytes that it reports.
    fn next(&mut self) -> anyhow::Result<(RecordRequest, u64)> {
        let now = Instant::now();
        let mut messages = Vec::new();
        let mut bytes = 0;
        while messages.len() < self.options.batch as usize
            && !(self.options.payloads && bytes >= BATCH_PAYLOAD_BYTES)
            && self.next_due().is_some_and(|due| due <= now)
            && let Some(message) = self.messages.next()
        {
            bytes += u64::from(message.bytes);
            if self.options.verify {
                self.sent.add(&message);
            }
            messages.push(self.encode(&message)?);
        }
        Ok((RecordRequest { header: self.header.take(), messages }, bytes))
    }

    fn encode(&mut self, message: &Observation) -> anyhow::Result<proto::Message> {
        let size = if self.options.payloads {
            ensure!(
                message.bytes <= MAX_PAYLOAD_BYTES,
                "a message of {} bytes is too large for --payloads",
                message.bytes
            );
            let length = message.bytes as usize;
            if self.filler.len() < length {
                self.filler = vec![0; length.next_power_of_two()].into();
            }
            Size::Payload(self.filler.slice(..length))
        } else {
            Size::DeclaredSize(message.bytes.into())
        };
        let by_name =
            self.workload.extra_name(message.type_id).map(|name| Type::TypeName(name.to_string()));
        Ok(proto::Message {
            sender: proto::Sender::from(message.sender).into(),
            r#type: Some(by_name.unwrap_or(Type::TypeId(message.type_id))),
            size: Some(size),
            client: message.client.map_or(0, NonZeroU64::get),
            connection: message.connection.map_or(0, NonZeroU64::get),
            time_us: message.time.map(|time| time.0),
            level: message
                .level
                .filter(|&level| level != Level::Unknown)
                .map_or(0, |level| level as i32 + 1),
            status: message.status,
            ..Default::default()
        })
    }
}

fn header(workload: &Workload) -> Option<proto::Header> {
    let (numbering, edition) = (&workload.numbering, workload.numbering.edition());
    let numbering = if numbering.is_assumed() {
        let name = |id| numbering.name(id).map(ToString::to_string).unwrap_or_default();
        let names = (0..=numbering.last_id()).map(name).collect();
        header::Numbering::TypeNames(proto::TypeNames { names })
    } else {
        header::Numbering::Openj9(proto::OpenJ9 {
            protocol: edition.protocol?.to_string(),
            release: edition.release.clone().unwrap_or_default(),
            java: edition.java.unwrap_or(0).into(),
        })
    };
    let number =
        |role| proto::ROLES.iter().find(|(_, its)| its == role).map_or(0, |it| it.0 as i32);
    let roles = workload.roles.iter().map(|(name, role)| (name.to_string(), number(role)));
    Some(proto::Header { numbering: Some(numbering), roles: roles.collect() })
}
