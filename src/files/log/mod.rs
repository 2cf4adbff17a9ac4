//! Reads the tables in OpenJ9's logs.
