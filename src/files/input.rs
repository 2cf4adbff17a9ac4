//! Opens any input, told apart by its content.
