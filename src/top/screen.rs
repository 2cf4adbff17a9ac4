//! Draws one screen: findings and alerts, rates, a table and the keys.

use jitstat_core::fmt;
use jitstat_core::fmt::printable;
use jitstat_core::report::layout;
use jitstat_core::report::rates::{Throughput, read_at};
use jitstat_core::report::view::{Finding, RowKind, Section, SectionId, Tone};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{List, ListState, Paragraph, RenderDirection, Sparkline};

use super::state::{KEY_HELP, TopState, tab_label};

/// Of a rate's label, its value and its total.
const FIGURES_WIDTH: u16 = 38;
/// Below this height the rates share one line, to leave room for the table.
const FULL_HEIGHT: u16 = 18;

pub struct Screen {
    /// What is watched, as the user called it.
    name: String,
    color: bool,
    scroll: ListState,
    /// The rows of a table that are in view.
    pub page: usize,
}

impl Screen {
    pub fn new(name: &str, color: bool) -> Self {
        Self { name: name.to_owned(), color, scroll: ListState::default(), page: 1 }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>, state: &TopState) {
        let area = frame.area();
        let alerts = alert_lines(&state.alerts, area);
        let rates = if area.height < FULL_HEIGHT { 1 } else { 1 + Throughput::ALL.len() as u16 };
        let round_trip = state.encrypted_round_trip();
        let [title, alert_area, rates, round_trip_area, tabs, heading, body, keys] =
            area.layout(&Layout::vertical([
                Length(1),
                Length(alerts.len() as u16),
                Length(rates),
                Length(round_trip.is_some().into()),
                Length(1),
                Length(1),
                Fill(1),
                Length(1),
            ]));
        self.draw_title(frame, title, state);
        draw_rates(frame, rates, state);
        frame.render_widget(round_trip.unwrap_or_default(), round_trip_area);
        frame.render_widget(Paragraph::new(alerts), alert_area);
        frame.render_widget(tab_line(state, tabs.width.into()), tabs);
        let heading_line = heading_line(state);
        frame.render_widget(&heading_line, heading);
        if heading_line.width() > heading.width.into() {
            frame.render_widget(Line::from("…").right_aligned(), heading);
        }
        self.draw_table(frame, body, state);
        frame.render_widget(key_line(state), keys);
        if !self.color {
            frame.buffer_mut().set_style(area, Color::Reset);
        }
    }

    fn draw_title(&self, frame: &mut Frame<'_>, area: Rect, state: &TopState) {
        let time = read_at(state.history.latest()).map(fmt::moment).unwrap_or_default();
        let time = time.get(11..19).map(|time| format!(" {time}Z")).unwrap_or_default();
        let time = if state.paused { " PAUSED".bold().reversed() } else { time.into() };
        let [left, right] =
            area.layout(&Layout::horizontal([Fill(1), Length(time.width() as u16)]));
        let name = printable(&self.name).into_owned().bold();
        frame.render_widget(name + Span::from("  ") + Span::from(state.connected()), left);
        frame.render_widget(time, right);
    }

    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect, state: &TopState) {
        let (section, width) = (state.table(), usize::from(area.width));
        let sentences = state.sentences();
        if section.id == SectionId::Notes {
            let lines = sentences.iter().skip(state.place.row).flat_map(|it| wrapped(it, width));
            return frame.render_widget(Paragraph::new(Vec::from_iter(lines)), area);
        }
        let grid = &section.grid;
        let mut lines =
            layout::fitted(grid, width, if state.descends() { "▼" } else { "▲" }).into_iter();
        let [headings, rows, below] = area.layout(&Layout::vertical([
            Length(1),
            Length((grid.rows.len() + 1).min(area.height.saturating_sub(1).into()) as u16),
            Fill(1),
        ]));
        frame.render_widget(lines.next().unwrap_or_default().bold().underlined(), headings);
        let lines = lines.zip(&grid.rows).map(|(line, row)| match row.kind {
            RowKind::Total => Line::from(line).bold(),
            _ => Line::styled(line, style(row.tone)),
        });
        self.page = rows.height.into();
        self.scroll.select(Some(state.place.row));
        // A list that has become shorter would keep its offset, and show only its last rows.
        *self.scroll.offset_mut() =
            self.scroll.offset().min(grid.rows.len().saturating_sub(self.page));
        let list = List::new(lines).highlight_style(Style::new().reversed());
        frame.render_stateful_widget(list, rows, &mut self.scroll);
        unreverse_charts(frame, rows);
        let sentences = sentences.iter().flat_map(|sentence| wrapped(sentence, width));
        frame.render_widget(Paragraph::new(Vec::from_iter(sentences)), below);
    }
}

/// Ends the cursor where its row's chart starts: reversed, a bar would vanish and a histogram hang.
fn unreverse_charts(frame: &mut Frame<'_>, area: Rect) {
    let buffer = frame.buffer_mut();
    for row in area.rows() {
        let is_chart = |symbol: char| matches!(symbol, '·' | '▁'..='▏');
        if let Some(start) = row.positions().find(|&at| buffer[at].symbol().contains(is_chart)) {
            let chart = Rect { x: start.x, width: row.right() - start.x, ..row };
            buffer.set_style(chart, Style::new().not_reversed());
        }
    }
}

fn draw_rates(frame: &mut Frame<'_>, area: Rect, state: &TopState) {
    if area.height == 1 {
        let rate = |it: Throughput| {
            format!("{} {}", state.history.cells(it)[0].text(), it.column().heading)
        };
        return frame.render_widget(Throughput::ALL.map(rate).join("  "), area);
    }
    let figures = |label: &str, rate: &str, total: &str| {
        [format!("{label:<12}"), format!("{rate:>11}"), format!("{total:>13}")]
    };
    let mut rows = area.rows();
    let room = usize::from(area.width.saturating_sub(FIGURES_WIDTH - 2));
    let history = format!("{:>room$}", "  history, newest on the right");
    let headings = figures("", "per second", "total").concat() + &history;
    frame.render_widget(headings.dim(), rows.next().unwrap_or_default());
    for (counter, row) in Throughput::ALL.into_iter().zip(rows) {
        let [left, right] = row.layout(&Layout::horizontal([Length(FIGURES_WIDTH), Fill(1)]));
        let [rate, total] = state.history.cells(counter);
        let failing = counter == Throughput::Failures && rate.number().is_some_and(|it| it > 0.0);
        let [label, rate, total] = figures(counter.label(), &rate.text(), &total.text());
        let rate = Span::styled(rate, style(if failing { Tone::Bad } else { Tone::Plain })).bold();
        frame.render_widget(Span::from(label) + rate + Span::from(total), left);

        let history = state.history.of(counter).take(right.width.into());
        let highest = history.clone().flatten().fold(f64::MIN_POSITIVE, f64::max);
        // In sevenths of a line, so that rows stay apart and any traffic shows.
        let bars = history.map(|rate| rate.map(|rate| (rate / highest * 7.0).ceil() as u64));
        let sparkline =
            Sparkline::default().data(Vec::from_iter(bars)).max(8).absent_value_symbol("·");
        let color = if counter == Throughput::Failures { Color::Red } else { Color::Cyan };
        frame.render_widget(sparkline.direction(RenderDirection::RightToLeft).fg(color), right);
    }
}

/// Up to a quarter of the screen. When they need more, each gets one line.
fn alert_lines(alerts: &[Finding], area: Rect) -> Vec<Line<'static>> {
    let (width, most) = (usize::from(area.width), usize::from(area.height / 4).max(2));
    let lines = Vec::from_iter(alerts.iter().flat_map(|alert| wrapped(alert, width)));
    if lines.len() <= most {
        return lines;
    }
    let first_lines = alerts.iter().filter_map(|alert| wrapped(alert, width).into_iter().next());
    let mut lines = Vec::from_iter(first_lines.take(most - 1));
    let all = fmt::count(alerts.len() as u64);
    lines.push(Line::styled(format!("… `notes` has all {all} in full"), style(Tone::Caution)));
    lines
}

/// Starts further on where the chosen table would be out of view.
fn tab_line(state: &TopState, width: usize) -> Line<'static> {
    let label = |(index, table): (usize, &Section)| {
        let label = Span::from(format!(" {} ", tab_label(table.id))).cyan();
        if index == state.tab() { label.bold().reversed() } else { label }
    };
    let labels = Vec::from_iter(state.tables.iter().enumerate().map(label));
    let in_view = (state.tab() + 2).min(labels.len());
    let fits =
        |&first: &usize| labels[first..in_view].iter().map(Span::width).sum::<usize>() < width;
    let first = (0..state.tab()).find(fits).unwrap_or(state.tab());
    let more = Span::from(if first > 0 { "…" } else { "" });
    [more].into_iter().chain(labels.into_iter().skip(first)).collect()
}

fn heading_line(state: &TopState) -> Line<'static> {
    let client = state.place.client.map(|number| format!("Client {number}"));
    let opened = client.iter().chain(&state.place.type_name);
    let path = opened.map(|name| format!("{} › ", printable(name)).bold());
    path.chain([printable(&state.table().heading()).into_owned().into()]).collect()
}

fn key_line(state: &TopState) -> Line<'static> {
    let filter = format!("Filter: {}", printable(&state.place.filter));
    if state.typing_filter {
        return filter.bold() + " ".reversed() + "  Enter keeps it, Esc clears it".dim();
    }
    let filter = (!state.place.filter.is_empty()).then(|| (filter + "  ").bold().yellow());
    let keys = KEY_HELP.iter().flat_map(|(key, does)| [key.bold(), format!(" {does}  ").dim()]);
    filter.into_iter().chain(keys).collect()
}

/// Lines after the first are indented.
fn wrapped(finding: &Finding, width: usize) -> Vec<Line<'static>> {
    let lines = fmt::wrapped(&finding.text, "", width);
    lines.into_iter().map(|line| Line::styled(line, style(finding.tone))).collect()
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Good => Style::new().green(),
        Tone::Caution => Style::new().yellow(),
        Tone::Bad => Style::new().red().bold(),
    }
}
