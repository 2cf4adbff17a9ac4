//! What each key does.

use ratatui::crossterm::event::KeyCode;

use super::state::TopState;

/// In order of need, since a narrow screen shows only the first.
pub const KEY_HELP: [(&str, &str); 8] = [
    ("q", "quit"),
    ("←→", "table"),
    ("Enter", "open"),
    ("Esc", "back"),
    ("/", "filter"),
    ("s", "sort"),
    ("r", "reverse"),
    ("p", "pause"),
];

/// `page` is the number of rows in view. Returns whether to carry on.
pub fn press(state: &mut TopState, key: KeyCode, page: usize) -> bool {
    let (row, tab, tabs) = (state.place.row, state.tab(), state.tables.len());
    match key {
        KeyCode::Char(character) if state.typing_filter => state.place.filter.push(character),
        KeyCode::Backspace if state.typing_filter => drop(state.place.filter.pop()),
        KeyCode::Enter if state.typing_filter => state.typing_filter = false,
        KeyCode::Esc if state.typing_filter || !state.place.filter.is_empty() => {
            (state.place.filter, state.typing_filter) = (String::new(), false);
        }
        KeyCode::Char('/') => state.typing_filter = true,
        KeyCode::Char('q' | 'Q') => return false,
        KeyCode::Char('p' | ' ') => state.paused = !state.paused,

        KeyCode::Enter => state.open_row(),
        KeyCode::Esc | KeyCode::Backspace => state.close_row(),
        KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => choose_tab(state, (tab + 1) % tabs),
        KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
            choose_tab(state, (tab + tabs - 1) % tabs);
        }
        KeyCode::Char(digit @ '1'..='9') => choose_tab(state, digit as usize - '1' as usize),

        KeyCode::Down | KeyCode::Char('j') => state.move_to(row + 1),
        KeyCode::Up | KeyCode::Char('k') => state.move_to(row.saturating_sub(1)),
        KeyCode::PageDown => state.move_to(row + page),
        KeyCode::PageUp => state.move_to(row.saturating_sub(page)),
        KeyCode::Home | KeyCode::Char('g') => go_to_top(state),
        KeyCode::End | KeyCode::Char('G') => state.move_to(usize::MAX),

        KeyCode::Char('s' | '>') => sort(state, 1),
        KeyCode::Char('S' | '<') => sort(state, -1),
        KeyCode::Char('r') => sort(state, 0),
        _ => {}
    }
    true
}

fn choose_tab(state: &mut TopState, tab: usize) {
    if let Some(table) = state.tables.get(tab) {
        state.place.tab = Some(table.id);
        go_to_top(state);
    }
}

fn go_to_top(state: &mut TopState) {
    (state.place.row, state.place.followed) = (0, None);
}

/// By the column that is `step` further on. No step turns the order round.
fn sort(state: &mut TopState, step: isize) {
    let (id, grid) = (state.table().id, &state.table().grid);
    let columns = Vec::from_iter(grid.known_columns());
    let now = columns.iter().position(|&(index, _)| Some(index) == grid.sorted_by).unwrap_or(0);
    let next = (now as isize + step).checked_rem_euclid(columns.len() as isize);
    let Some(&(_, column)) = next.and_then(|next| columns.get(next as usize)) else { return };
    let descending = if step == 0 { !state.descends() } else { column.numeric };
    state.orders.insert(id, (column.heading, descending));
    go_to_top(state);
}
